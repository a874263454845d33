package kueueimport_test

import (
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/gpugate/gpugate/admission/command/internal/kueueimport"
	"github.com/gpugate/gpugate/admission/internal/objectfile"
	"github.com/gpugate/gpugate/admission/internal/quota"
	"github.com/gpugate/gpugate/api/v1alpha1"
)

var update = flag.Bool("update", false, "write the expected output again")

func convert(text string) (*kueueimport.Result, error) {
	objects, err := objectfile.Parse("kueue.yaml", []byte(text))
	if err != nil {
		return nil, err
	}
	return kueueimport.Import(objects)
}

func setup(t *testing.T, name string) string {
	t.Helper()
	data, err := os.ReadFile(filepath.Join("testdata", name+".yaml"))
	if err != nil {
		t.Fatal(err)
	}
	return string(data)
}

// treeOf fails the test for a Queue that the controller would not find Valid.
func treeOf(t *testing.T, text string) (*quota.Tree, *kueueimport.Result) {
	t.Helper()
	result, err := convert(text)
	if err != nil {
		t.Fatal(err)
	}
	queues := map[string]*v1alpha1.Queue{}
	for _, queue := range result.Queues {
		queues[queue.Name] = &queue.Queue
	}
	tree := quota.NewTree(queues, nil)
	for _, queue := range tree.Queues() {
		if queue.Fault != nil {
			t.Errorf("queue %s: %s", queue.Name, queue.Fault.Message)
		}
	}
	return tree, result
}

func TestOutputAndNotes(t *testing.T) {
	for _, name := range []string{"single", "borrowing", "hierarchy", "flavors", "checks"} {
		t.Run(name, func(t *testing.T) {
			_, result := treeOf(t, setup(t, name))
			var got strings.Builder
			for _, note := range result.Notes {
				fmt.Fprintln(&got, "# Warning:", note)
			}
			if err := result.Write(&got); err != nil {
				t.Fatal(err)
			}
			path := filepath.Join("testdata", name+".out")
			if *update {
				if err := os.WriteFile(path, []byte(got.String()), 0o644); err != nil {
					t.Fatal(err)
				}
			}
			want, _ := os.ReadFile(path)
			if diff := cmp.Diff(string(want), got.String()); diff != "" {
				t.Errorf("(-want +got):\n%s", diff)
			}
		})
	}
}

// Each figure follows from Kueue's rules for nominalQuota, borrowingLimit and lendingLimit.
func TestAQueueGetsAsManyGPUsAsInKueue(t *testing.T) {
	h100, spot, l4 := map[string]string{"accelerator": "h100"}, map[string]string{"accelerator": "h100", "spot": "true"}, map[string]string{"accelerator": "l4"}
	for _, c := range []struct {
		setup, queue string
		node         map[string]string
		want         int64
	}{
		{"single", "lab", nil, 8},
		{"borrowing", "vision", nil, 8 + 4},
		{"borrowing", "speech", nil, 16 + 8},
		{"borrowing", "scavenger", nil, 8 + 6},
		{"borrowing", "etl", nil, 0},
		{"hierarchy", "research", nil, 12 + 4 + 2},
		{"hierarchy", "production", nil, 16 + 8},
		{"flavors", "training", h100, 16 + 8},
		{"flavors", "training", spot, 8},
		{"flavors", "training", l4, 0},
		{"flavors", "notebooks", l4, 4},
		{"flavors", "notebooks", h100, 0},
	} {
		tree, _ := treeOf(t, setup(t, c.setup))
		fits := func(gpus int64) bool {
			usage := v1alpha1.Usage{Resources: corev1.ResourceList{"nvidia.com/gpu": *resource.NewQuantity(gpus, resource.DecimalSI)}}
			return len(quota.NewLedger().Exceeded(&quota.Charge{Path: tree.Queue(c.queue).Path, Items: []quota.Item{{Pods: 1, Usage: usage, NodeLabels: c.node}}})) == 0
		}
		if !fits(c.want) || fits(c.want+1) {
			t.Errorf("in %s, the most that %s gets on a node with %v is not %d", c.setup, c.queue, c.node, c.want)
		}
	}
}

func TestBorrowedGPUsCanBeReclaimedDespiteAQuotaOfCPU(t *testing.T) {
	tree, _ := treeOf(t, setup(t, "borrowing"))
	usage := v1alpha1.Usage{Resources: corev1.ResourceList{"nvidia.com/gpu": resource.MustParse("8"), "cpu": resource.MustParse("1")}}
	wanted := &quota.Charge{Path: tree.Queue("vision").Path, Items: []quota.Item{{Pods: 1, Usage: usage}}}
	held := &quota.Charge{Path: tree.Queue("scavenger").Path, Items: wanted.Items}
	ledger := quota.NewLedger()
	ledger.Add(held)
	if !ledger.MayReclaim(wanted, held) || !ledger.Borrows(wanted, held) {
		t.Error("vision cannot take its guarantee back from scavenger")
	}
}

func TestManyFlavorsKeepTheirGPUQuotas(t *testing.T) {
	withFlavors := func(count int) string {
		var flavors, quotas string
		for i := range count {
			flavors += fmt.Sprintf("{apiVersion: kueue.x-k8s.io/v1beta2, kind: ResourceFlavor, metadata: {name: f%d}, spec: {nodeLabels: {type: f%[1]d}}}\n---\n", i)
			quotas += fmt.Sprintf("{name: f%d, resources: [{name: cpu, nominalQuota: 1}, {name: memory, nominalQuota: 1Gi}, {name: nvidia.com/gpu, nominalQuota: 1}]},", i)
		}
		return flavors + "apiVersion: kueue.x-k8s.io/v1beta2\nkind: ClusterQueue\nmetadata: {name: q}\nspec: {resourceGroups: [{flavors: [" + quotas + "]}]}"
	}
	_, result := treeOf(t, withFlavors(20))
	if quotas := result.Queues[0].Spec.Quotas; len(quotas) != 23 || quotas[0].Max.Value() != 20 || !strings.Contains(fmt.Sprint(result.Notes), "at most 32") {
		t.Errorf("quotas: %v; notes: %v", quotas, result.Notes)
	}
	if _, err := convert(withFlavors(40)); err == nil || !strings.Contains(err.Error(), "at most 32") {
		t.Errorf("with 40 flavors: %v", err)
	}
}

func TestMistakesAreNamed(t *testing.T) {
	for _, c := range []struct{ setup, from, to, want string }{
		{"single", "nominalQuota: 8", "nominalQuota: eight", `nominalQuota`},
		{"single", "nominalQuota: 8", `nominalQuota: "1e999999999"`, `nominalQuota`},
		{"single", "nominalQuota: 8", "nominalQuota: -8", "is negative"},
		{"single", "nominalQuota: 8", "nominalquota: 8", "has no nominalQuota"},
		{"single", "name: pods,", "name: cpu,", "given twice"},
		{"single", "StrictFIFO", "strict", `queueingStrategy is "strict"`},
		{"single", "queueingStrategy", "queuingStrategy", `unknown field "spec.queuingStrategy"`},
		{"single", "kind: ClusterQueue", "kind: Clusterqueue", "no such kind"},
		{"single", "kueue.x-k8s.io/v1beta2\nkind: ClusterQueue", "kueue.k8s.io/v1beta2\nkind: ClusterQueue", "Kueue's is kueue.x-k8s.io/v1beta2"},
		{"single", "kind: ClusterQueue", "kind: Workload", "no ClusterQueue"},
		{"single", "{name: lab}", `{name: "lab\nkind: Secret"}`, "no valid name"},
		{"single", "{name: any}", "{name: other}", "ResourceFlavor any: it is not given"},
		{"single", "{name: lab}", "{name: " + strings.Repeat("x", 70) + "}", "too long"},
		{"checks", "kind: ConfigMap", "kind: Configmap", "no such kind"},
		{"hierarchy", "{name: company}\nspec:", "{name: company}\nspec:\n  parentName: research", "its own ancestor"},
	} {
		result, err := convert(strings.Replace(setup(t, c.setup), c.from, c.to, 1))
		got := fmt.Sprint(err)
		if err == nil {
			got = strings.Join(result.Notes, "\n")
		}
		if !strings.Contains(got, c.want) {
			t.Errorf("with %q, want %q in: %s", c.to, c.want, got)
		}
	}
}
