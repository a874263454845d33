package engine

import (
	"context"
	"fmt"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/gpugate/gpugate/admission/internal/jobs"
	"github.com/gpugate/gpugate/admission/internal/pinning"
	"github.com/gpugate/gpugate/admission/internal/placement"
	"github.com/gpugate/gpugate/admission/internal/quota"
	"github.com/gpugate/gpugate/api/v1alpha1"
)

// VerdictFits is the verdict that has no Ticket reason of the same name.
const VerdictFits = "Fits"

// Explanation says whether a job's pods fit.
type Explanation struct {
	// Verdict is Fits, WaitingForNodes, NoFit or Invalid. It is about nodes alone,
	// and empty if they are a worker's.
	Verdict string
	Message string
	// PodSets says where the pods would go.
	PodSets []v1alpha1.PodSetAdmission
	// Notes say what else stands in the way, and which nodes would be asked for.
	Notes []string
}

// Explain judges a job that is not queued against the objects that were set, as a
// cycle would. realPods are dry-run pods by pod set; without them the templates are
// judged. It is for an engine that knows no jobs and on which Decide is never called.
func (e *Engine) Explain(ctx context.Context, job *jobs.Job, realPods map[string]*corev1.Pod) Explanation {
	if _, err := termsOf(job); err != nil {
		return Explanation{Verdict: v1alpha1.ReasonInvalid, Message: err.Error()}
	}
	e.refreshTree()
	e.refreshPools()
	e.accountForTickets()

	var notes []string
	queue := e.tree.Queue(job.Queue)
	if queue == nil {
		queue = unlimitedQueue(nil)
		if len(e.queues) > 0 && job.Queue != "" {
			notes = append(notes, fmt.Sprintf("queue %q does not exist", job.Queue))
		}
	} else if _, message := e.screenQueue(queue, job.Namespace); message != "" {
		notes = append(notes, message)
	}
	if message := e.screenDispatch(job, queue); message != "" {
		return Explanation{Verdict: v1alpha1.ReasonInvalid, Message: message, Notes: notes}
	} else if workers := queue.Spec.Workers; len(workers) > 0 {
		return Explanation{Message: fmt.Sprintf("queue %s dispatches to the workers %v, whose nodes cannot be seen from here: create the job with the annotation %s for their answers",
			queue.Name, workers, v1alpha1.AnnotationEvaluateOnly), Notes: notes}
	}
	for i := range job.PodSets {
		if set := &job.PodSets[i]; realPods[set.Name] != nil {
			e.shapeOf(job.Namespace, set).pod = placement.NewPod(realPods[set.Name])
		}
	}

	d := e.demandOf(&entry{namespace: job.Namespace, job: job, ticket: &v1alpha1.Ticket{}}, queue)
	explanation := e.newCycle(ctx).explainFit(d)
	explanation.Notes = append(notes, explanation.Notes...)
	return explanation
}

func unlimitedQueue(pools []string) *quota.Queue {
	return quota.NewTree(map[string]*v1alpha1.Queue{"": {Spec: v1alpha1.QueueSpec{Pools: pools}}}, nil).Queue("")
}

// accountForTickets books the admissions that were set. Their jobs are not known, so
// a seat with no settled pod is reserved for what its Ticket says that it is charged.
func (e *Engine) accountForTickets() {
	for _, en := range inOrder(e.untended) {
		live := e.livePods(en)
		if e.account(en, live); !en.isAdmitted() {
			continue
		}
		var slots []placement.Assignment
		seating := seatPods(en.plan.seats, live)
		e.settle(seating)
		for _, seat := range seating {
			if seat.pod == nil || !seat.pod.settled {
				slots = append(slots, placement.Assignment{PodSet: seat.PodSet, Node: seat.Node, Pod: e.podUsing(en.namespace, seat.Usage)})
			}
		}
		e.cluster.Reserve(en.uid, slots)
	}
}

func (c *cycle) explainFit(d *demand) Explanation {
	if d.invalid != nil {
		return Explanation{Verdict: v1alpha1.ReasonInvalid, Message: d.invalid.Error()}
	}
	if len(d.podSets) == 0 {
		return Explanation{Verdict: VerdictFits, Message: "the job wants no pods"}
	}
	c.assumeBootingNodes()
	scopes := c.scopesOf(d)
	if len(scopes) > 1 && len(d.queue.Spec.Pools) == 0 {
		scopes = append(scopes, scope{})
	}

	// The plan within the quota is the one that would run. The verdict is about nodes alone.
	var notes []string
	slots, m := c.fit(d, search{room: c.present}, scopes)
	if m == nil {
		return planned(VerdictFits, slots, nil)
	}
	if m.overQuota {
		notes = append(notes, m.text())
	}
	unlimited := *d
	unlimited.queue = unlimitedQueue(d.queue.Spec.Pools)
	now := c.place(c.ctx, &unlimited, search{room: c.present}, scopes)
	if now.Fits {
		return planned(VerdictFits, now.Assignments, notes)
	}
	soon := c.place(c.ctx, &unlimited, search{room: c.future, upTo: placement.Starting}, scopes)
	switch {
	case now.Invalid != nil:
		return Explanation{Verdict: v1alpha1.ReasonInvalid, Message: now.Invalid.Error()}
	case soon.Fits:
		return planned(v1alpha1.ReasonWaitingForNodes, soon.Assignments, notes)
	case soon.Invalid != nil && len(c.assumed) == 0:
		return Explanation{Verdict: v1alpha1.ReasonInvalid, Message: soon.Invalid.Error()}
	}

	message := now.Message()
	if !m.beyondQuota {
		if p := c.bestPurchase(d, scopes, m); p != nil {
			m.remarks = []string{fmt.Sprintf("once queued, it would ask for %s of pool %s", plural(len(p.added), "node"), p.scope.pool.Name)}
		}
	}
	return Explanation{Verdict: v1alpha1.ReasonNoFit, Message: message, Notes: append(notes, m.remarks...)}
}

func planned(verdict string, slots []placement.Assignment, notes []string) Explanation {
	seats := make([]pinning.StoredAssignment, len(slots))
	for i, slot := range slots {
		seats[i] = pinning.StoredAssignment{PodSet: slot.PodSet, Node: slot.Node, Usage: slot.Usage}
	}
	message := "there is room for " + describeSlots(slots)
	if starting := countNodes(slots, placement.Starting); starting > 0 {
		message += ", but it has to wait for " + plural(starting, "starting node") + " to be ready"
	}
	return Explanation{Verdict: verdict, Message: message, PodSets: pinning.PodSets(seats), Notes: notes}
}

// podUsing makes up a pod that takes as much as a Ticket says.
func (e *Engine) podUsing(namespace string, usage v1alpha1.Usage) *placement.Pod {
	pod := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: namespace}}
	pod.Spec.Containers = []corev1.Container{{Resources: corev1.ResourceRequirements{Requests: usage.Resources}}}
	pod.Spec.Tolerations = []corev1.Toleration{{Operator: corev1.TolerationOpExists}}
	for _, class := range slices.Sorted(maps.Keys(usage.Devices)) {
		count := usage.Devices[class]
		template := &resourcev1.ResourceClaimTemplate{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: fmt.Sprint("planned_", class, "_", count.Value())}}
		template.Spec.Spec.Devices.Requests = []resourcev1.DeviceRequest{{
			Name:    "devices",
			Exactly: &resourcev1.ExactDeviceRequest{DeviceClassName: class, Count: count.Value()},
		}}
		e.cluster.Set(template)
		pod.Spec.ResourceClaims = append(pod.Spec.ResourceClaims, corev1.PodResourceClaim{Name: class, ResourceClaimTemplateName: &template.Name})
	}
	for _, claim := range usage.Claims {
		pod.Spec.ResourceClaims = append(pod.Spec.ResourceClaims, corev1.PodResourceClaim{Name: claim.Name, ResourceClaimName: &claim.Name})
	}
	return placement.NewPod(pod)
}
