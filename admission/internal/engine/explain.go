package engine

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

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

// EvaluateAndExplain is the value of the annotation evaluate-only that asks for an explanation too.
const EvaluateAndExplain = "explain"

// Explanation says whether a job would start, and whether its pods fit.
type Explanation struct {
	// Outlook considers quota and the queue too. Obstacle says why the job would not
	// start at once, and Reason is the one that its Ticket would have.
	Outlook          Outlook
	Reason, Obstacle string
	// Verdict is Fits, WaitingForNodes, NoFit or Invalid. It is about nodes alone,
	// and empty if they are a worker's.
	Verdict string
	Message string
	// PodSets says where the pods would go.
	PodSets []v1alpha1.PodSetAdmission
	// Notes say what else stands in the way, and what would be done for the job.
	Notes []string
}

// Explain plans a job that is not queued against the objects that were set, and commits
// nothing. realPods are dry-run pods by pod set; without them the templates are judged.
// now is when the objects were read, or zero if that is not known.
// It is for an engine that knows no jobs and on which Decide is never called.
func (e *Engine) Explain(ctx context.Context, now time.Time, object *jobs.Job, realPods map[string]*corev1.Pod) Explanation {
	if _, err := termsOf(object); err != nil {
		return explainInvalid(err.Error())
	}
	s := e.state
	s.now = now
	s.pools.canRequest = true
	e.refreshDerived()
	e.accountForTickets()

	var refused *refusal
	queue := s.tree.Queue(object.Queue)
	if queue == nil {
		queue = withoutQuota(&v1alpha1.QueueSpec{})
		if len(s.observed.queues) > 0 && object.Queue != "" {
			refused = queueNotFound(object.Queue)
		}
	} else {
		refused = s.validateQueue(queue, object.Namespace)
	}
	refused = cmp.Or(refused, holdOn(object))
	job := &jobState{namespace: object.Namespace, object: object, mode: e.local, ticket: s.tickets.New(object.Namespace, object.Ref, object.Created)}
	job.ticket.SetQueue(object.Queue)
	s.syncPriority(job)

	explanation := e.explainIn(ctx, job, queue, realPods)
	if refused == nil && explanation.Outlook != NeverStarts {
		refused = s.blockedInLine(job, queue)
	}
	if refused != nil {
		explanation.Outlook = OutlookOfReason(refused.reason)
		explanation.Reason = refused.reason
		explanation.Obstacle = refused.message
		explanation.Notes = append([]string{refused.message}, explanation.Notes...)
	}
	return explanation
}

func (e *Engine) explainIn(ctx context.Context, job *jobState, queue *quota.Queue, realPods map[string]*corev1.Pod) Explanation {
	s, object := e.state, job.object
	if e.remote.owns(job) {
		if refused := e.remote.validate(job, queue); refused != nil {
			return Explanation{Outlook: NeverStarts, Reason: refused.reason, Obstacle: refused.message, Verdict: refused.reason, Message: refused.message}
		}
		message := fmt.Sprintf("queue %s dispatches to the workers %v, whose nodes cannot be seen from here: create the job with the annotation %s for their answers",
			queue.Name, queue.Spec.Workers, v1alpha1.AnnotationEvaluateOnly)
		return Explanation{Outlook: CannotTell, Obstacle: message, Message: message}
	}
	for i := range object.PodSets {
		set := &object.PodSets[i]
		shape := s.shapes.get(object.Namespace, set, s.now)
		shape.isReal = true
		if pod := realPods[set.Name]; pod != nil {
			shape.pod = placement.NewPod(pod)
		}
	}

	return s.explain(ctx, s.newRequest(job, queue))
}

func explainInvalid(message string) Explanation {
	return Explanation{Outlook: NeverStarts, Reason: v1alpha1.ReasonInvalid, Obstacle: message, Verdict: v1alpha1.ReasonInvalid, Message: message}
}

// withoutQuota returns a queue that has the same nodes, and neither limits nor evicts.
func withoutQuota(spec *v1alpha1.QueueSpec) *quota.Queue {
	unlimited := &v1alpha1.Queue{Spec: v1alpha1.QueueSpec{Pools: spec.Pools, ScaleUp: spec.ScaleUp}}
	return quota.NewTree(map[string]*v1alpha1.Queue{"": unlimited}, nil).Queue("")
}

// accountForTickets books the admissions that were set. Their jobs are not known, so an
// assignment with no settled pod is reserved for what its Ticket says that it is charged.
func (e *Engine) accountForTickets() {
	s := e.state
	for _, job := range s.jobs.takeUnsynced() {
		job.findLivePods()
		job.priceLivePods(s.observed)
		s.account(job)
		if !job.isAdmitted() {
			continue
		}
		var expected []placement.Assignment
		matches := matchPods(job.admission.assignments, job.live)
		for _, m := range matches {
			if m.pod == nil || !m.pod.settled {
				expected = append(expected, placement.Assignment{PodSet: m.PodSet, Node: m.Node, Pod: podUsing(s.observed.cluster, job.namespace, m.Usage)})
			}
		}
		s.observed.cluster.Reserve(job.uid, expected)
	}
}

// explain judges the job behind those that are ahead of it, and then on nodes alone.
func (s *state) explain(ctx context.Context, r *request) Explanation {
	if r.invalid != nil {
		return explainInvalid(r.invalid.Error())
	}
	if len(r.podSets) == 0 {
		return Explanation{Outlook: StartsNow, Verdict: VerdictFits, Message: "the job wants no pods"}
	}
	x := s.judgeOnNodes(ctx, r)
	if x.Verdict == v1alpha1.ReasonInvalid {
		return x
	}

	ahead := s.nomineesAhead(r)
	c := newCycle(ctx, s)
	c.assumeBootingNodes()
	c.keepFor(ahead)
	p := c.newPlanner(r)
	o := p.findCapacity()
	x.Reason = o.reason
	x.Notes = notesOn(o)
	x.Outlook, x.Obstacle = p.outlookOf(o)
	if i := slices.IndexFunc(ahead, func(n *nominee) bool { return o.action == admit && p.mayHinder(n, o.assignments) }); i >= 0 {
		x.Outlook = CannotTell
		x.Obstacle = "it fits, but " + ahead[i].nameFor(r.job) + " is ahead of it, and only the controller knows how much is kept for that job"
	}
	return x
}

// judgeOnNodes gives the verdict, which leaves out quota and whatever is kept for waiting jobs.
func (s *state) judgeOnNodes(ctx context.Context, r *request) (x Explanation) {
	c := newCycle(ctx, s)
	c.assumeBootingNodes()
	o := c.newPlanner(r).findCapacity()
	if o.misfit != nil && cmp.Or(o.misfit.onPresentNodes, o.misfit).overQuota {
		unlimited := *r
		unlimited.queue = withoutQuota(r.queue.Spec)
		o = c.newPlanner(&unlimited).findCapacity()
	}

	switch {
	case o.action == admit:
		x.Verdict = VerdictFits
		x.Message = o.message()
		x.PodSets = pinning.PodSets(toStored(o.assignments))
	case o.action == reject:
		return explainInvalid(o.message())
	case o.scaleUp != nil && o.scaleUp.progress.New == 0 && o.scaleUp.unplanned == 0:
		assignments := o.scaleUp.assignments
		x.Verdict = v1alpha1.ReasonWaitingForNodes
		x.Message = fmt.Sprintf("there is room for %s, but it has to wait for %s to be ready", describeAssignments(assignments), plural(o.scaleUp.progress.Starting, "starting node"))
		x.PodSets = pinning.PodSets(toStored(assignments))
	default:
		x.Verdict = v1alpha1.ReasonNoFit
		x.Message = cmp.Or(o.misfit.onPresentNodes, o.misfit).message()
	}
	return x
}

// explainEvaluated answers `gpugate explain` for a user who may not read the cluster. It takes
// further searches, so it is done only on request, and only for a job's first evaluation.
func (p *planner) explainEvaluated(o *outcome) *v1alpha1.Explanation {
	_, isLocal := p.job.mode.(*localMode)
	isAsked := p.job.object.Annotations[v1alpha1.AnnotationEvaluateOnly] == EvaluateAndExplain
	if !isAsked || !isLocal || p.cycle.isForecast || p.job.ticket.Status().Evaluation != nil || o.action == reject {
		return nil
	}
	outlook, _ := p.outlookOf(o)
	onNodes := p.cycle.judgeOnNodes(p.cycle.ctx, p.request)
	return &v1alpha1.Explanation{Outlook: string(outlook), Verdict: onNodes.Verdict, Message: onNodes.Message}
}

// notesOn says which quota a job lacks, and what would be done for it or why nothing would.
func notesOn(o *outcome) (notes []string) {
	if o.misfit == nil {
		return nil
	}
	if o.misfit.overQuota {
		notes = append(notes, o.misfit.message())
	}
	if o.action == preempt || o.action == scaleUp && len(o.scaleUp.added) > 0 {
		return append(notes, "once queued, "+o.describeWould()())
	}
	if o.action == askAutoscaler {
		return append(notes, o.scaleUp.refusal.describeRemarks()...)
	}
	return append(notes, o.misfit.describeRemarks()...)
}

// podUsing makes up a pod that takes as much as a Ticket says.
func podUsing(cluster *placement.Cluster, namespace string, usage v1alpha1.Usage) *placement.Pod {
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
		cluster.Set(template)
		pod.Spec.ResourceClaims = append(pod.Spec.ResourceClaims, corev1.PodResourceClaim{Name: class, ResourceClaimTemplateName: &template.Name})
	}
	for _, claim := range usage.Claims {
		pod.Spec.ResourceClaims = append(pod.Spec.ResourceClaims, corev1.PodResourceClaim{Name: claim.Name, ResourceClaimName: &claim.Name})
	}
	return placement.NewPod(pod)
}
