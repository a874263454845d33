package engine_test

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/types"

	"github.com/gpugate/gpugate/admission/internal/engine"
	"github.com/gpugate/gpugate/admission/internal/jobs"
	"github.com/gpugate/gpugate/admission/internal/pinning"
	"github.com/gpugate/gpugate/api/v1alpha1"
	"github.com/gpugate/gpugate/internal/fixture"
)

// outsider is a pod in no queue that takes nearly all of a node's CPU.
func outsider(node string) *corev1.Pod {
	pod := fixture.Pod("outsider", fixture.Limit(corev1.ResourceCPU, "60"))
	pod.Spec.NodeName = node
	return pod
}

func (w *world) podOn(node string) *modelPod {
	return w.pods[slices.IndexFunc(w.pods, func(pod *modelPod) bool { return pod.Spec.NodeName == node })]
}

// endPod plays a kubelet that ends a pod, and the controller that then replaces it.
func (w *world) endPod(pod *modelPod, phase corev1.PodPhase, reason string) {
	pod.Status.Phase = phase
	pod.Status.Reason = reason
	w.engine.Set(pod.DeepCopy())
	w.removePod(pod)
}

func replicaOf(controller string) jobOption {
	return func(j *modelJob) { j.Controller = types.UID(controller) }
}

func TestAReplacementGoesWhereThereIsRoomNow(t *testing.T) {
	for name, disturb := range map[string]func(*world){
		"a pod in no queue has bound": func(w *world) { w.set(outsider("a")) },
		"a pod in no queue is nominated": func(w *world) {
			pod := outsider("")
			pod.Status.NominatedNodeName = "a"
			w.set(pod)
		},
		"a GPU is gone": func(w *world) { w.addNodes(7, nil, "a") },
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t, queue("default", atMost(16)))
			w.addNodes(8, nil, "a", "b", "c")
			w.submit("gang", 8, pods(2), withCPU(8000))
			w.settle()
			disturb(w)
			w.removePod(w.podOn("a"))
			w.settle()
			equal(t, "nodes", w.nodesOf("gang"), []string{"b", "c"})
			equal(t, "evictions", w.evictions(), 0)
		})
	}
}

func TestAGangThatLostItsRoomWaitsForTheBindTimeout(t *testing.T) {
	for leaves, evictions := range map[bool]int{true: 0, false: 1} {
		w := newWorld(t, queue("default"))
		w.addNodes(8, nil, "a", "b")
		w.submit("gang", 8, pods(2), withCPU(8000))
		w.settle()
		w.set(outsider("a"))
		w.removePod(w.podOn("a"))
		w.pass(time.Minute)
		equal(t, "nodes meanwhile", w.nodesOf("gang"), []string{"b"})
		if leaves {
			w.unset(outsider("a"))
		}
		w.pass(2 * time.Minute)
		equal(t, "evictions", w.evictions(), evictions)
		equal(t, "pods", len(w.nodesOf("gang")), 2-2*evictions)
	}
}

func TestARestartLosesNoCordonedNodeThatTheJobTolerates(t *testing.T) {
	w := newWorld(t, queue("default"))
	w.addNodes(8, nil, "a", "b")
	w.changeHealth("a", func(node *corev1.Node) { node.Spec.Unschedulable = true })
	w.submit("gang", 8, pods(2), withCPU(8000), withPod("/tolerant", func(spec *corev1.PodSpec) {
		spec.Tolerations = []corev1.Toleration{{Operator: corev1.TolerationOpExists}}
	}))
	w.settle()
	w.set(outsider("a"))
	w.removePod(w.podOn("a"))
	w.createPod(w.jobs["gang"])
	w.restart()
	w.pass(time.Minute)
	equal(t, "nodes", w.nodesOf("gang"), []string{"b"})
}

func TestAPodUnlikeItsDryRunIsPlannedAsItIs(t *testing.T) {
	start := func(t *testing.T, cpu string) *world {
		w := newWorld(t, queue("default"))
		w.addNodes(8, nil, "a")
		w.set(fixture.Node{Name: "large", GPUs: 8, CPU: "128"}.Objects()...)
		w.submit("job", 8, func(j *modelJob) {
			j.mutate = func(pod *corev1.Pod) {
				pod.Spec.Containers[0].Resources.Requests = corev1.ResourceList{corev1.ResourceCPU: resource.MustParse(cpu)}
			}
		})
		w.settle()
		return w
	}
	w := start(t, "100")
	equal(t, "nodes", w.nodesOf("job"), []string{"large"})
	equal(t, "evictions", w.evictions(), 0)

	w = start(t, "200")
	w.expectMessage("job", "is not what a dry run of its template showed")
	equal(t, "evictions of a pod that fits nowhere", w.evictions(), 1)
}

func TestAPodThatAKubeletRefusedIsReplacedElsewhere(t *testing.T) {
	w := newWorld(t, queue("default", atMost(8)))
	w.addNodes(8, nil, "a")
	w.submit("job", 8)
	w.settle()
	w.endPod(w.podOn("a"), corev1.PodFailed, "UnexpectedAdmissionError")
	w.settle()
	equal(t, "nodes with no other to try", w.nodesOf("job"), []string{"a"})

	w.addNodes(8, nil, "b")
	w.endPod(w.podOn("a"), corev1.PodFailed, "UnexpectedAdmissionError")
	w.settle()
	equal(t, "nodes", w.nodesOf("job"), []string{"b"})
	equal(t, "evictions", w.evictions(), 0)
}

func TestANodeThatFailsSeveralJobsIsTriedLast(t *testing.T) {
	w := newWorld(t, queue("default"))
	w.addNodes(8, nil, "a", "b")
	run := func(phase corev1.PodPhase) string {
		name := fmt.Sprint("job-", w.serial)
		w.submit(name, 1)
		w.settle()
		node := w.nodesOf(name)[0]
		w.endPod(w.podOn(node), phase, "")
		w.edit(name, finished)
		w.settle()
		return node
	}
	for _, phase := range []corev1.PodPhase{corev1.PodFailed, corev1.PodFailed, corev1.PodSucceeded, corev1.PodFailed, corev1.PodFailed, corev1.PodFailed} {
		equal(t, "node", run(phase), "a")
	}
	stored := queue("default")
	stored.Status = w.status("default")
	equal(t, "reported", stored.Status.AvoidedNodes[0].Name, "a")

	w.set(stored)
	w.restart()
	equal(t, "node after a restart", run(corev1.PodSucceeded), "b")
	w.pass(31 * time.Minute)
	equal(t, "reported later", w.status("default").AvoidedNodes, nil)
	equal(t, "node later", run(corev1.PodSucceeded), "a")
}

func TestAFailingNodeThatMaxUnhealthySparesIsTriedLast(t *testing.T) {
	w := newWorld(t, queue("default"))
	w.addNodes(8, map[string]string{"rack": "1"}, "a", "b")
	w.addNodes(8, map[string]string{"rack": "2"}, "c", "d")
	failing := fixture.Node{Name: "b", GPUs: 8, Labels: map[string]string{"rack": "1"}}.Node()
	failing.Annotations = map[string]string{v1alpha1.AnnotationHeldBack: "default"}
	w.set(failing)
	for _, name := range []string{"first", "second"} {
		w.submit(name, 8, pods(2), annotated(v1alpha1.AnnotationRequireSame, "rack"))
	}
	w.settle()
	equal(t, "nodes of the first", w.nodesOf("first"), []string{"c", "d"})
	equal(t, "nodes of the second", w.nodesOf("second"), []string{"a", "b"})
}

func TestReplicasThatNeverBindBackOffAndEvictOnce(t *testing.T) {
	w := newWorld(t, queue("default", withinQueue))
	w.addNodes(8, nil, "a")
	w.submit("victim", 8)
	w.settle()
	w.submit("replica-1", 8, priority(9), replicaOf("set"), func(j *modelJob) { j.noClaims = true })
	w.pass(3 * time.Minute)
	w.expect(v1alpha1.ReasonBindTimeout, "replica-1")
	w.deleteJob("replica-1")
	w.submit("replica-2", 8, priority(9), replicaOf("set"))
	w.expect(v1alpha1.ReasonBindTimeout, "replica-2")
	w.pass(10 * time.Minute)
	equal(t, "the victim's evictions", w.ticket("victim").Status.Evictions.Count, 1)
	w.pass(2 * time.Minute)
	equal(t, "nodes after the pause", w.nodesOf("replica-2"), []string{"a"})
}

func TestAJobThatAnotherControllerHoldsIsNotCharged(t *testing.T) {
	w := newWorld(t, queue("default"))
	w.addNodes(8, nil, "a")
	w.submit("pod", 8, func(j *modelJob) { j.Blocker = "it has another gate" })
	w.pass(time.Hour)
	w.expect(blocked, "pod")
	equal(t, "used", w.used("default"), 0)
	w.edit("pod", func(j *modelJob) { j.Blocker = "" })
	w.expect(admitted, "pod")
}

func TestARefusedWriteIsQuotedOnTheJob(t *testing.T) {
	w := newWorld(t, queue("default"))
	w.addNodes(8, nil, "a")
	w.submit("job", 8, func(j *modelJob) { j.podLimit = new(0) })
	w.settle()
	for range 3 {
		w.engine.WriteRefused(w.jobs["job"].Ref.UID, errors.New("a policy says no"), w.now)
		w.settle()
	}
	equal(t, "events", w.eventsOf("job"), []string{admitted, v1alpha1.ReasonWriteRefused})
	w.pass(2 * time.Minute)
	w.expectMessage("job", "a policy says no")
}

func TestAJobThatAnApplySuspendedResumes(t *testing.T) {
	w := newWorld(t, queue("default"))
	w.addNodes(8, nil, "a")
	w.submit("job", 8)
	w.submit("next", 8, priority(9))
	w.settle()
	w.edit("next", func(j *modelJob) { j.Suspended, j.SuspendedByApply = true, true })
	w.settle()
	equal(t, "nodes", w.nodesOf("next"), []string{"a"})
	equal(t, "events", w.eventsOf("next"), []string{admitted, v1alpha1.ReasonResumed})
}

func TestAPodOfATemplateThatLostItsAnnotationsIsKnownByItsLabels(t *testing.T) {
	w := newWorld(t, queue("default"))
	w.addNodes(8, nil, "a")
	w.submit("cluster", 8, func(j *modelJob) {
		j.PodSets[0].Labels = map[string]string{"group": "workers"}
		j.mutate = func(pod *corev1.Pod) {
			pod.Labels = map[string]string{"group": "workers", "other": "label"}
			pod.OwnerReferences[0].Kind = "RayCluster"
		}
	})
	w.settle()
	equal(t, "nodes", w.nodesOf("cluster"), []string{"a"})
}

func asReplica(revision string) jobOption {
	return func(j *modelJob) {
		j.Endless = true
		j.Replica = true
		j.Controller = types.UID(revision)
		j.Service = jobs.Service{Kind: jobs.Deployment, Name: "serve"}
		j.Revision = revision
	}
}

func TestAReplicaIsNominatedAndItsChargeFollowsIt(t *testing.T) {
	q := queue("default")
	q.Spec.Quotas = append(q.Spec.Quotas, gpuQuota("h100"), gpuQuota("spot"))
	q.Spec.Quotas[1].NodeSelector = map[string]string{"model": "h100"}
	q.Spec.Quotas[2].NodeSelector = map[string]string{"spot": "true"}
	w := newWorld(t, q)
	w.addNodes(8, map[string]string{"model": "h100", "other": "label"}, "a", "b")
	var pins []pinning.Pin
	w.onDecision = func(intents []engine.Intent) {
		for _, intent := range intents {
			pins = append(pins, intent.Pins...)
		}
	}
	w.stuck["a"] = true
	w.submit("replica", 8, asReplica("1"))
	w.settle()
	equal(t, "nominated", pins[0].Nominate, true)
	equal(t, "required", pins[0].Required, []corev1.NodeSelectorRequirement{
		{Key: "model", Operator: corev1.NodeSelectorOpIn, Values: []string{"h100"}}, {Key: "spot", Operator: corev1.NodeSelectorOpDoesNotExist},
	})

	w.bindTo(w.pods[0], "b")
	w.stuck["a"] = false
	w.submit("job", 8)
	w.pass(time.Hour)
	equal(t, "the replica's node", assignmentsOf(w.ticket("replica"))[0].Node, "b")
	equal(t, "the job's nodes", w.nodesOf("job"), []string{"a"})
	equal(t, "used", w.used("default"), 16)
	equal(t, "evictions", w.evictions(), 0)
}

func TestAServiceIsToldOnceThatItsRolloutWaits(t *testing.T) {
	w := newWorld(t, queue("default", atMost(8)))
	w.addNodes(8, nil, "a", "b")
	w.submit("old", 8, asReplica("1"))
	w.settle()
	w.submit("new-1", 8, asReplica("2"))
	w.submit("new-2", 8, asReplica("2"))
	w.settle()
	told := slices.DeleteFunc(slices.Concat(w.events["new-1"], w.events["new-2"]), func(event engine.Event) bool { return !event.OnService })
	if len(told) != 1 || !strings.Contains(told[0].Message, "maxUnavailable 1") {
		t.Errorf("the service was told: %+v", told)
	}
}
