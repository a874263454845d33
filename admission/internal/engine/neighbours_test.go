package engine_test

import (
	"errors"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	schedulingv1 "k8s.io/api/scheduling/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/gpugate/gpugate/api/v1alpha1"
	"github.com/gpugate/gpugate/internal/fixture"
)

func minPods(count string) jobOption { return annotated(v1alpha1.AnnotationMinPods, count) }

func gpuResourceQuota(gpus int) *corev1.ResourceQuota {
	return &corev1.ResourceQuota{
		ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: "team"},
		Spec:       corev1.ResourceQuotaSpec{Hard: corev1.ResourceList{fixture.GPUClass + corev1.ResourceName(corev1.ResourceClaimsPerClass): *amount(gpus)}},
	}
}

func TestMaxPriorityCapsTheAnnotationAndNotTheClass(t *testing.T) {
	w := newWorld(t, queue("default", withinQueue, func(s *v1alpha1.QueueSpec) { s.MaxPriority = new(int32(100)) }),
		&schedulingv1.PriorityClass{ObjectMeta: metav1.ObjectMeta{Name: "urgent"}, Value: 1000})
	w.addNodes(8, nil, "a")
	w.submit("urgent", 8, func(j *modelJob) { j.PriorityClass = "urgent" })
	w.settle()
	w.submit("greedy", 8, priority(2_000_000_000))
	w.expect(noFit, "greedy")
	equal(t, "priorities", []int32{w.ticket("urgent").Spec.Priority, w.ticket("greedy").Spec.Priority}, []int32{1000, 100})
}

func TestAJobWithMinPodsGivesUpOnlyWhatIsNeededAndGrowsBack(t *testing.T) {
	for name, crash := range map[string]bool{"calmly": false, "with a crash": true} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t, queue("a"), queue("b", guaranteed(1), reclaiming))
			w.addNodes(8, nil, "node")
			w.submit("sweep", 1, pods(8), minPods("1"), inQueue("a"), stopAfter(30*time.Second))
			w.settle()
			w.submit("owner", 1, inQueue("b"))
			w.pass(10 * time.Second)
			if crash {
				w.restart()
			}
			w.expect(noFit, "owner")
			w.pass(time.Minute)
			w.expect(admitted, "sweep", "owner")
			equal(t, "pods of the sweep", len(w.nodesOf("sweep")), 7)
			w.edit("owner", finished)
			w.settle()
			equal(t, "pods of the sweep", len(w.nodesOf("sweep")), 8)
			equal(t, "evictions", w.evictions(), 0)
		})
	}
}

func TestAJobThatWouldFallBelowMinPodsIsEvicted(t *testing.T) {
	w := newWorld(t, queue("default", withinQueue))
	w.addNodes(8, nil, "node")
	w.submit("sweep", 1, pods(8), minPods("7"))
	w.settle()
	w.submit("urgent", 2, priority(1))
	w.expect(admitted, "urgent")
	equal(t, "evictions", w.evictions(), 1)
}

func TestOnlyJobsThatMaySpanPoolsDoSo(t *testing.T) {
	for name, c := range map[string]struct {
		span bool
		job  []jobOption
		want int
	}{"a gang": {}, "spanPools": {span: true, want: 2}, "min-pods": {job: []jobOption{minPods("1")}, want: 2}} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t, queue("default", func(s *v1alpha1.QueueSpec) {
				s.Pools = []string{"reserved", "spot"}
				s.SpanPools = c.span
			}))
			for _, name := range []string{"reserved", "spot", "other"} {
				w.set(gpuPool(name, 1).GPUPool())
				w.set(gpuPool(name, 1).NodeNamed(name).Objects()...)
			}
			w.submit("job", 8, append(c.job, pods(2+len(c.job)))...)
			w.settle()
			equal(t, "pods", len(w.nodesOf("job")), c.want)
		})
	}
}

func TestADisruptionBudgetChoosesTheVictimButPreventsNothing(t *testing.T) {
	guarded := map[string]string{v1alpha1.LabelQueue: "guarded"}
	w := newWorld(t, queue("guarded"), queue("other"), queue("default", guaranteed(16), reclaiming), &policyv1.PodDisruptionBudget{
		ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: "budget"},
		Spec:       policyv1.PodDisruptionBudgetSpec{Selector: &metav1.LabelSelector{MatchLabels: guarded}},
	})
	w.addNodes(8, nil, "a", "b")
	w.submit("older", 8, inQueue("other"))
	w.pass(time.Minute)
	w.submit("protected", 8, inQueue("guarded"))
	w.settle()
	w.submit("first", 8)
	w.expect(admitted, "first", "protected")
	w.submit("second", 8)
	w.expect(admitted, "first", "second")
}

func TestAGangThatItsResourceQuotaCannotHoldStartsAndBuysNothing(t *testing.T) {
	w := newWorld(t, queue("default", scalingUp), gpuResourceQuota(16))
	w.addPool("pool", 4)
	w.submit("gang", 8, pods(4))
	w.pass(time.Hour)
	w.expect(quotaExceeded, "gang")
	w.expectMessage("gang", "ResourceQuota team of the namespace has no room: 0 of 16")
	equal(t, "signals", w.signals, 0)

	w.set(gpuResourceQuota(32))
	w.pass(time.Hour)
	w.expect(admitted, "gang")
}

func TestJobsAreAdmittedOnlyAsFarAsTheirResourceQuotaGoes(t *testing.T) {
	w := newWorld(t, queue("default"), gpuResourceQuota(12))
	w.addNodes(8, nil, "a", "b", "c")
	w.submit("first", 8)
	w.submit("second", 8)
	w.submit("sweep", 1, pods(8), minPods("1"), func(j *modelJob) { j.podLimit = new(4) })
	w.expect(quotaExceeded, "second")
	equal(t, "GPUs", w.used("default"), 12)
	w.edit("first", finished)
	w.expect(admitted, "second")
}

func TestAJobPreemptsForRoomInItsResourceQuota(t *testing.T) {
	w := newWorld(t, queue("default", withinQueue), gpuResourceQuota(16))
	w.addNodes(8, nil, "a", "b", "c")
	w.submitMany("low", 2, 8)
	w.pass(time.Hour)
	w.refusal = errors.New(`pods "gpugate-dry-run" is forbidden: exceeded quota: team`)
	w.submit("urgent", 8, priority(1))
	// The quota's status takes a moment to catch up.
	w.pass(2 * time.Second)
	w.refusal = nil
	w.pass(10 * time.Second)
	w.expect(admitted, "urgent", "low-000")
	equal(t, "evictions", w.evictions(), 1)
}

func TestAPodOfNegativePriorityIsRoomForJobsThatCouldEvictIt(t *testing.T) {
	w := newWorld(t, queue("default"), &schedulingv1.PriorityClass{ObjectMeta: metav1.ObjectMeta{Name: "lowest"}, Value: -5})
	w.addNodes(8, nil, "a", "b")
	pause := fixture.Pod("pause")
	pause.UID = "pause"
	pause.Spec.NodeName = "a"
	pause.Spec.Priority = new(int32(-5))
	cpus := w.objects["*v1.Node/a"].(*corev1.Node).Status.Allocatable[corev1.ResourceCPU]
	pause.Spec.Containers[0].Resources.Requests = corev1.ResourceList{corev1.ResourceCPU: cpus}
	w.set(pause)

	w.submit("first", 8, withCPU(1000))
	w.submit("lowest", 8, withCPU(1000), func(j *modelJob) { j.PriorityClass = "lowest" })
	w.expect(noFit, "lowest")
	w.submit("second", 8, withCPU(1000))
	w.settle()
	equal(t, "nodes", [][]string{w.nodesOf("first"), w.nodesOf("second")}, [][]string{{"b"}, {"a"}})
}

func TestAJobWithMinPodsGivesUpOnlyWhatTheResourceQuotaLacks(t *testing.T) {
	w := newWorld(t, queue("default", withinQueue), gpuResourceQuota(8))
	w.addNodes(8, nil, "a", "b")
	w.submit("sweep", 1, pods(8), minPods("1"))
	w.settle()
	w.jobs["sweep"].podLimit = new(7)
	w.submit("urgent", 1, priority(1))
	w.expect(admitted, "urgent", "sweep")
	equal(t, "pods and evictions", []int{len(w.nodesOf("sweep")), w.evictions()}, []int{7, 0})
}

func TestTheMessageOfAJobThatGrowsCountsAllItsPods(t *testing.T) {
	w := newWorld(t, queue("default"))
	w.addNodes(8, nil, "a")
	w.submit("sweep", 8, pods(2), minPods("1"))
	w.expectMessage("sweep", "1 pod on node a")
	w.addNodes(8, nil, "b")
	w.expectMessage("sweep", "2 pods on 2 nodes")
}
