package placement

import (
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"pgregory.net/rapid"

	"github.com/gpugate/gpugate/internal/fixture"
)

func TestFreedGoesUpOnlyWithChangesThatCanHelp(t *testing.T) {
	node := gpuNode("a", 4, "zone=1")
	pod, claim := running("x", "job", "a", 0, 1)
	reserved := NewPod(cpuPod("1"))
	sets := func(object runtime.Object) func(*Cluster) { return func(c *Cluster) { set(c, object) } }
	deletes := func(object runtime.Object) func(*Cluster) { return func(c *Cluster) { c.Delete(object) } }
	reserves := func(nodes ...string) func(*Cluster) {
		return func(c *Cluster) { c.Reserve("planned", assignmentsOn(reserved, nodes...)) }
	}
	db := edit(bound("db", "a", podOf("")), "metadata: {labels: {app: db}}")
	for name, c := range map[string]struct {
		waiting *corev1.Pod
		change  func(*Cluster)
		want    bool
	}{
		"a heartbeat":                {change: sets(node.Node())},
		"a new pod":                  {change: sets(db)},
		"a pod grows":                {change: sets(bound("y", "a", cpuPod("3")))},
		"a pending pod goes":         {change: deletes(cpuPod("1"))},
		"a claim is allocated":       {change: sets(allocated("other", "a", 2))},
		"a claim gains a pod":        {change: sets(edit(claim.DeepCopy(), "status: {reservedFor: [{resource: pods, name: x}, {resource: pods, name: z}]}"))},
		"a reservation grows":        {change: reserves("a", "a", "a")},
		"a pod that nobody awaits":   {change: sets(bound("z", "a", podOf(""))), waiting: podOf(rule("podAffinity", "db", "zone", ""))},
		"a pod that affinity awaits": {change: sets(db), waiting: podOf(rule("podAffinity", "db", "zone", "")), want: true},
		"a pod that evens a spread":  {change: sets(bound("z", "a", podOf(""))), waiting: podOf(spreadOver("zone", ""), fixture.GPUs(8)), want: true},
		"a claim that a pod names":   {change: sets(allocated("other", "a", 2)), waiting: fixture.Pod("pod", fixture.NamedClaim("other")), want: true},
		"a pod goes":                 {change: deletes(pod), want: true},
		"a pod shrinks":              {change: sets(bound("y", "a", cpuPod("1"))), want: true},
		"a claim goes":               {change: deletes(claim), want: true},
		"a reservation shrinks":      {change: reserves("a"), want: true},
		"a new node":                 {change: sets(gpuNode("b", 0).Node()), want: true},
		"a slice changes":            {change: sets(gpuNode("a", 8).Slices()[0]), want: true},
		"a template":                 {change: sets(exactly("")), want: true},
		"a namespace's labels":       {change: sets(edit(&corev1.Namespace{}, "metadata: {name: ns, labels: {a: b}}")), want: true},
	} {
		cluster := newTestCluster(basics(), node, pod, claim, bound("y", "a", cpuPod("2")), cpuPod("1"))
		reserves("a", "a")(cluster)
		if c.waiting != nil {
			cluster.View().Place(t.Context(), gang(1, c.waiting))
		}
		before := cluster.Freed()
		c.change(cluster)
		if got := cluster.Freed() > before; got != c.want {
			t.Errorf("%s: went up %t, want %t", name, got, c.want)
		}
	}
}

func TestNothingComesToFitUnlessFreedGoesUp(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		w := newWorld(t)
		fits := func() (result []bool) {
			for _, pod := range w.pods {
				result = append(result, w.cluster.View().Place(t.Context(), Request{PodSets: []PodSet{{Pod: pod, Count: 1, Min: 1}}}).Fits)
			}
			return result
		}
		for range 30 {
			before, freed := fits(), w.cluster.Freed()
			w.change(t)
			if w.cluster.Freed() != freed {
				continue
			}
			for i, now := range fits() {
				if now && !before[i] {
					t.Fatalf("pod %d has come to fit", i)
				}
			}
		}
	})
}
