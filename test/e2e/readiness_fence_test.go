package e2e

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/gpugate/gpugate/api/v1alpha1"
	"github.com/gpugate/gpugate/internal/atomicfile"
	"github.com/gpugate/gpugate/internal/fixture"
	"github.com/gpugate/gpugate/internal/nodestate"
	"github.com/gpugate/gpugate/internal/standin"
	"github.com/gpugate/gpugate/internal/testenv"
)

// fencedNode is a DRA node with eight GPUs and the real probe, under a rule with TaintDevice.
type fencedNode struct {
	*readinessFleet
	node  *corev1.Node
	slice *resourcev1.ResourceSlice
	// lose makes these GPUs lost, and the others healthy.
	lose func(indexes ...int)
}

// nvml prepares a library in a directory. It returns its path, its environment and a fencedNode's lose.
type nvml func(t *testing.T, dir string) (library string, env []string, lose func(...int) error)

func standInNVML(t *testing.T, dir string) (string, []string, func(...int) error) {
	library, err := standin.Build(t.Context(), dir)
	if err != nil {
		t.Fatal(err)
	}
	file := filepath.Join(dir, "state")
	return library, []string{standin.StateEnv + "=" + file}, func(indexes ...int) error {
		state := standin.Healthy(8)
		for _, i := range indexes {
			state.GPUs[i].Lost = true
		}
		return state.Write(file)
	}
}

func mockNVML(t *testing.T, dir string) (string, []string, func(...int) error) {
	mock := os.Getenv("NVML_MOCK_DIR")
	if mock == "" {
		t.Skip("NVML_MOCK_DIR does not name a directory with NVIDIA's mock libnvidia-ml.so.1 and its configs/")
	}
	file := filepath.Join(dir, "overrides.yaml")
	env := []string{"MOCK_NVML_CONFIG=" + filepath.Join(mock, "configs", "mock-nvml-config-h100.yaml"), "MOCK_NVML_OVERRIDES=" + file}
	return filepath.Join(mock, "libnvidia-ml.so.1"), env, func(indexes ...int) error {
		var devices []string
		for _, i := range indexes {
			devices = append(devices, fmt.Sprintf(`"%d": {failure: {mode: lost}}`, i))
		}
		return atomicfile.Write(file, []byte("devices: {"+strings.Join(devices, ", ")+"}"))
	}
}

func servesTaintRules(c *testenv.Cluster) bool {
	_, err := c.Client.RESTMapper().RESTMapping(resourcev1.SchemeGroupVersion.WithKind("DeviceTaintRule").GroupKind(), "v1")
	return err == nil
}

func newFencedNode(t *testing.T, wantServed bool, prepare nvml) *fencedNode {
	dir := t.TempDir()
	library, env, lose := prepare(t, dir)
	c := testenv.Shared(t)
	if servesTaintRules(c) != wantServed {
		t.Skipf("needs a cluster for which serving DeviceTaintRules is %t; K8S picks the version", wantServed)
	}
	f := &fencedNode{readinessFleet: newReadinessFleet(t, c, func(s *v1alpha1.ReadinessRuleSpec) {
		s.EnforcementMode = v1alpha1.EnforcementContinuous
		s.OnGPUFailure = v1alpha1.GPUFailureTaintDevice
		s.MaxUnhealthy = new(intstr.FromInt32(1))
	})}
	f.lose = func(indexes ...int) {
		if err := lose(indexes...); err != nil {
			t.Fatal(err)
		}
	}
	f.lose()
	f.node = f.add("a", "", fixture.StartupTaint)
	f.publish(8)
	probe := exec.Command(testenv.Binary(t, "gpugate-probe"), "run", "--node-name=a", "--kubeconfig="+f.Kubeconfig(), "--nvml-library="+library,
		"--state-dir="+dir, "--interval=500ms", "--metrics-bind-address=0", "--health-probe-bind-address=0")
	probe.Env = append(os.Environ(), env...)
	testenv.Run(t, probe)
	return f
}

// publish replaces the slice. Its devices have the stand-in's PCI addresses and the mock's
// UUIDs. They are numbered down from the one below end, so that no name follows from an index.
func (f *fencedNode) publish(end int) {
	if f.slice != nil {
		f.Delete(f.slice)
	}
	f.slice = fixture.Node{Name: "a", GPUs: 8}.Slices()[0]
	for i := range f.slice.Spec.Devices {
		device := &f.slice.Spec.Devices[i]
		device.Name = fmt.Sprint("gpu-", end-1-i)
		device.Attributes["uuid"] = resourcev1.DeviceAttribute{StringValue: new(fmt.Sprintf("GPU-01000100-0000-0000-0000-%012d", i))}
	}
	f.Create(f.slice)
}

func (f *fencedNode) waitForFences(devices ...string) {
	f.t.Helper()
	testenv.Eventually(f.t, func() error {
		var rules resourcev1.DeviceTaintRuleList
		f.List(&rules, client.MatchingLabels{v1alpha1.LabelFence: "true"})
		var got []string
		for _, rule := range rules.Items {
			got = append(got, *rule.Spec.DeviceSelector.Device)
		}
		slices.Sort(got)
		return testenv.Equal("fenced devices", got, devices)
	})
}

func (f *fencedNode) waitForCanFence(reason string) {
	f.t.Helper()
	testenv.Eventually(f.t, func() error {
		f.Get(f.rule)
		if got := meta.FindStatusCondition(f.rule.Status.Conditions, v1alpha1.ConditionCanFence); got == nil || got.Reason != reason {
			return fmt.Errorf("CanFence is %v, want %s", got, reason)
		}
		return nil
	})
}

// queueOfFixedSize asks for no nodes.
func queueOfFixedSize() *v1alpha1.Queue {
	queue := fixture.Queue("default")
	queue.Spec.ScaleUp.Method = v1alpha1.ScaleUpNone
	return queue
}

func TestFencingKeepsSevenGPUsInService(t *testing.T) {
	for name, library := range map[string]nvml{"stand-in": standInNVML, "NVIDIAMock": mockNVML} {
		t.Run(name, func(t *testing.T) {
			f := newFencedNode(t, true, library)
			f.Create(fixture.DeviceClass(fixture.GPUClass), fixture.GPUTemplate(7), fixture.GPUTemplate(1), queueOfFixedSize())
			f.StartController()
			f.waitForTaints(f.node)

			f.lose(2)
			f.waitForFences("gpu-5")
			f.WaitForEvent(f.node, "GPUFenced", "000000000002")
			f.waitForStatus(v1alpha1.ReadinessRuleStatus{Nodes: 1, Failing: 1, Fenced: 1})
			seven, eighth := fixture.Job("seven", fixture.GPUs(7)), fixture.Job("eighth", fixture.GPUs(1))
			f.Create(seven)
			f.WaitForRunning(seven, 1)
			var claims resourcev1.ResourceClaimList
			f.List(&claims)
			if results := claims.Items[0].Status.Allocation.Devices.Results; slices.ContainsFunc(results,
				func(r resourcev1.DeviceRequestAllocationResult) bool { return r.Device == "gpu-5" }) {
				t.Errorf("the job has the lost GPU: %v", results)
			}
			f.Create(eighth)
			f.WaitForReason(eighth, v1alpha1.ReasonNoFit)

			f.lose(2, 3, 4)
			f.waitForTaints(f.node, nodestate.DefaultUnhealthyTaintKey)
			f.waitForCanFence(v1alpha1.ReasonTooManyGPUs)
			f.lose(2)
			f.waitForTaints(f.node)

			f.lose()
			f.waitForFences()
			f.WaitForRunning(eighth, 1)
			f.WaitForRunning(seven, 1)
		})
	}
}

func TestAJobMovesOffItsFencedGPU(t *testing.T) {
	f := newFencedNode(t, true, standInNVML)
	queue, job := queueOfFixedSize(), fixture.Job("train", fixture.GPUs(8))
	queue.Spec.MoveOffUnhealthy = true
	f.Create(fixture.DeviceClass(fixture.GPUClass), fixture.GPUTemplate(8), queue, job)
	f.StartController()
	pod := f.WaitForRunning(job, 1)[0]

	f.lose(2)
	f.WaitForEvent(job, v1alpha1.ReasonGPUFailed, "000000000002 at 0000:1c:00.0 on node a has failed (GPULost), and pod "+pod.Name+" has it as device gpu-5")
	f.WaitForEvent(job, v1alpha1.ReasonUnhealthy, "moveOffUnhealthy")
	f.WaitForReason(job, v1alpha1.ReasonNoFit)
	f.lose()
	f.WaitForRunning(job, 1)
	f.Get(job)
	if job.Status.Failed != 0 {
		t.Errorf("the move counted %d failures", job.Status.Failed)
	}
}

func TestFencesFollowTheSlicesAndLeaveNothingBehind(t *testing.T) {
	f := newFencedNode(t, true, standInNVML)
	f.start()
	f.waitForTaints(f.node)
	f.lose(2)
	f.waitForFences("gpu-5")
	f.publish(10)
	f.waitForFences("gpu-7")

	f.controller.Kill()
	runCLI(t, f.Cluster, "release", "--all").expect(0, "devicetaintrule gpugate-")
	f.waitForFences()
	f.start()
	f.waitForFences("gpu-7")

	f.Delete(f.rule)
	f.waitForFences()
	f.rule.ResourceVersion = ""
	f.Create(f.rule)
	f.waitForFences("gpu-7")

	// The garbage collector does this alone.
	f.controller.Kill()
	f.Delete(f.node)
	f.waitForFences()
}

func TestFencingFallsBackWhenItsRuleIsRefused(t *testing.T) {
	f := newFencedNode(t, true, standInNVML)
	f.Apply([]byte(`
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: no-fences}
spec:
  matchConstraints:
    resourceRules: [{apiGroups: [resource.k8s.io], apiVersions: [v1], operations: [CREATE], resources: [devicetaintrules]}]
  validations: [{expression: "false"}]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: no-fences}
spec: {policyName: no-fences, validationActions: [Deny]}
`))
	testenv.Eventually(t, func() error {
		rule := &resourcev1.DeviceTaintRule{Spec: resourcev1.DeviceTaintRuleSpec{Taint: resourcev1.DeviceTaint{Key: "a", Effect: "None"}}}
		rule.Name = "trial"
		return testenv.Equal("refused", strings.Contains(fmt.Sprint(f.Client.Create(t.Context(), rule, client.DryRunAll)), "no-fences"), true)
	})
	f.start()
	f.waitForTaints(f.node)
	f.lose(2)
	f.waitForTaints(f.node, nodestate.DefaultUnhealthyTaintKey)
	f.waitForCanFence(v1alpha1.ReasonFenceRefused)

	f.Delete(&admissionv1.ValidatingAdmissionPolicyBinding{ObjectMeta: metav1.ObjectMeta{Name: "no-fences"}})
	f.waitForFences("gpu-5")
	f.waitForTaints(f.node)
}

func TestFencingFallsBackWhereTaintRulesAreNotServed(t *testing.T) {
	f := newFencedNode(t, false, standInNVML)
	f.start()
	f.waitForTaints(f.node)
	f.lose(2)
	f.waitForTaints(f.node, nodestate.DefaultUnhealthyTaintKey)
	f.waitForCanFence(v1alpha1.ReasonRulesNotServed)
	f.lose()
	f.waitForTaints(f.node)
}
