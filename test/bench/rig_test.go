package bench

import (
	"encoding/json"
	"errors"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/prometheus/procfs"
	"golang.org/x/sync/errgroup"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/gpugate/gpugate/internal/fixture"
	"github.com/gpugate/gpugate/internal/process"
	"github.com/gpugate/gpugate/internal/testenv"
	"github.com/gpugate/gpugate/sandbox"
)

// patience only bounds how long a failure takes.
const patience = 20 * time.Minute

// Only the program under test runs as a ServiceAccount, so the audit log holds its writes alone.
const auditPolicy = `
apiVersion: audit.k8s.io/v1
kind: Policy
omitStages: [RequestReceived]
rules:
- level: Metadata
  userGroups: [system:serviceaccounts]
  verbs: [create, update, patch, delete, deletecollection]
`

// apiServerOnly has no Job controller, so no pod is ever created.
var apiServerOnly = sandbox.Options{NoScheduler: true, NoControllerManager: true, NoKubelet: true}

// rig is a fresh control plane for one contender, and the instruments on it.
type rig struct {
	*testenv.Cluster
	b        *testing.B
	auditLog string
	version  string
	// running is the contender's controller.
	running *process.Process
}

func newRig(b *testing.B, options sandbox.Options) *rig {
	dir := b.TempDir()
	r, policy := &rig{b: b, auditLog: filepath.Join(dir, "audit.log")}, filepath.Join(dir, "policy.yaml")
	check(b, os.WriteFile(policy, []byte(auditPolicy), 0o600))
	options.Flags = map[string][]string{"kube-apiserver": {"--audit-policy-file=" + policy, "--audit-log-path=" + r.auditLog, "--audit-log-maxsize=1000"}}
	r.Cluster = testenv.Start(b, options)
	version, err := r.Clientset.Discovery().ServerVersion()
	check(b, err)
	r.version, report.kubernetes = version.GitVersion, "Kubernetes "+strings.TrimPrefix(version.GitVersion, "v")
	r.Create(fixture.DeviceClass(fixture.GPUClass), fixture.GPUTemplate(1), fixture.GPUTemplate(4))
	return r
}

// inParallel calls do for each number in [from, to), several at a time.
func (r *rig) inParallel(from, to int, do func(i int) error) {
	r.b.Helper()
	var group errgroup.Group
	group.SetLimit(16)
	for i := from; i < to; i++ {
		group.Go(func() error { return do(i) })
	}
	check(r.b, group.Wait())
}

func (r *rig) create(objects ...client.Object) error {
	for _, object := range objects {
		if err := r.Client.Create(r.b.Context(), object); err != nil {
			return err
		}
	}
	return nil
}

func (r *rig) addNodes(from, to int) {
	r.inParallel(from, to, func(i int) error { return r.create(nodeObjects(i)...) })
}

// usage returns the controller's CPU-seconds and its peak resident memory in MiB.
func (r *rig) usage() (cpu, memory float64) {
	r.b.Helper()
	check(r.b, r.running.Exited())
	proc, err := procfs.NewProc(r.running.PID())
	check(r.b, err)
	stat, err := proc.Stat()
	check(r.b, err)
	status, err := proc.NewStatus()
	check(r.b, err)
	return stat.CPUTime(), float64(status.VmHWM) / (1 << 20)
}

// waitUntilIdle returns once the controller has used next to no CPU for two seconds.
func (r *rig) waitUntilIdle() {
	r.b.Helper()
	for before, deadline := -1.0, time.Now().Add(patience); time.Now().Before(deadline); time.Sleep(2 * time.Second) {
		cpu, _ := r.usage()
		if cpu-before < 0.035 {
			return
		}
		before = cpu
	}
	r.b.Fatal("the controller never came to rest")
}

// writes are the controller's write requests, failed ones included. Dry runs are counted apart.
type writes struct {
	byResource map[string]int
	total      int
	dryRuns    int
	last       time.Time
}

func (r *rig) writes() writes {
	file, err := os.Open(r.auditLog)
	check(r.b, err)
	defer file.Close()
	w := writes{byResource: map[string]int{}}
	for decoder := json.NewDecoder(file); ; {
		var event struct {
			RequestURI     string
			ObjectRef      struct{ Resource string }
			StageTimestamp time.Time
		}
		if err := decoder.Decode(&event); errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
			return w
		} else if err != nil {
			r.b.Fatal(err)
		}
		if strings.Contains(event.RequestURI, "dryRun=") {
			w.dryRuns++
			continue
		}
		w.byResource[event.ObjectRef.Resource]++
		w.total++
		w.last = event.StageTimestamp
	}
}
