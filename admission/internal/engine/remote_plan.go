package engine

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/gpugate/gpugate/admission/internal/dispatch"
	"github.com/gpugate/gpugate/admission/internal/jobs"
	"github.com/gpugate/gpugate/admission/internal/names"
	"github.com/gpugate/gpugate/admission/internal/ticket"
	"github.com/gpugate/gpugate/api/v1alpha1"
)

const (
	// askedAlike is how many like jobs the workers evaluate at once. More would only
	// get the same answer.
	askedAlike = 4
	// futilePreemptionPause keeps a job that no worker takes from evicting again and again.
	futilePreemptionPause = 10 * time.Minute
)

// askers counts the like jobs that ask the workers in one cycle.
type askers struct {
	count int
	last  *outcome
}

// workerPlan is the part of an outcome that concerns the workers.
type workerPlan struct {
	// answers are about the job with that hash. Without them the workers are not asked.
	answers []dispatch.Answer
	hash    string
	askedAt time.Time
	best    *dispatch.Answer
	// offers are withdrawn, for the sake of their quota.
	offers          []*jobState
	pausePreemption bool
}

func (m *remoteMode) beginCycle(*cycle) { m.askers = map[string]*askers{} }

// plan judges the job's quota here, and leaves its nodes to the workers.
func (m *remoteMode) plan(p *planner) *outcome {
	if p.invalid != nil {
		return rejectAsInvalid(p.invalid.Error())
	}
	if p.cycle.progressOf(p.queue.Name).isClosed() {
		return p.waitInClosedQueue()
	}
	if _, misfit := p.fit(search{capacity: p.cycle.present}, nil); misfit != nil {
		return cmp.Or(m.preemptForQuota(p, misfit), misfit.outcome())
	}
	hash := hashOf(p.job.object)
	if like := m.askers[hash]; like != nil && like.count >= askedAlike && isAlike(p.job) {
		o := refuse(like.last.action, like.last.reason, "like jobs are ahead of it: "+like.last.message())
		o.holds = like.last.holds
		return o
	}
	return m.askWorkers(p, hash)
}

// isAlike reports whether a job gets the same answers as others with its hash.
func isAlike(job *jobState) bool {
	status := job.ticket.Status().Dispatch
	return job.evaluation() == notEvaluated && !job.isNominated() && (status == nil || len(status.Setbacks) == 0)
}

// preemptForQuota returns nil unless quota can be freed for the job. Offers go before
// running jobs, since they lose nothing.
func (m *remoteMode) preemptForQuota(p *planner, misfit *fitError) *outcome {
	status := p.job.ticket.Status().Dispatch
	if !p.mayPreempt() || p.job.evaluation() != notEvaluated || status != nil && status.PreemptAfter != nil && !p.clock.hasPassed(status.PreemptAfter.Time) {
		return nil
	}
	present, leaving := p.cycle.present, p.cycle.jobs.leaving.UnsortedList()
	fits := func(gone []*jobState) bool {
		_, still := p.fit(search{capacity: present.without(slices.Concat(leaving, gone))}, nil)
		return still == nil
	}
	var o *outcome
	if offers := withdrawableOffers(p); fits(offers) {
		o = &outcome{action: preempt, reason: misfit.reason, holds: true, preempting: true, workers: &workerPlan{offers: spare(offers, fits)}}
	} else {
		// The offers that are needed too are withdrawn in the next cycle.
		o = preemptor{p}.preempt(search{capacity: present.without(offers)}, nil, misfit)
	}
	if o != nil {
		o.message = says("quota is kept for the job while the copies that had it stop")
	}
	return o
}

// withdrawableOffers lists the offered jobs that this one outranks, newest first.
func withdrawableOffers(p *planner) (offers []*jobState) {
	c, policy, wanted := p.cycle, p.queue.Spec.Preemption, p.likely(allPods)
	held := c.ledger.Fork()
	for _, job := range slices.Backward(inOrder(maps.Keys(c.jobs.offered))) {
		own := job.ticket.Queue() == p.queue.Name
		if !c.jobs.leaving.Has(job) && (own && policy.WithinQueue && job.ticket.Priority() < p.job.ticket.Priority() ||
			!own && policy.Reclaim && c.present.ledger.MayReclaim(wanted, job.charge) && held.Borrows(wanted, job.charge)) {
			offers = append(offers, job)
			held.Remove(job.charge)
		}
	}
	return offers
}

// askWorkers has the workers evaluate the job, and chooses one once it may.
func (m *remoteMode) askWorkers(p *planner, hash string) *outcome {
	job := p.job
	plan := &workerPlan{answers: m.answersFor(job, hash), hash: hash, askedAt: job.remote.askedAt}
	if plan.askedAt.IsZero() || job.remote.hash != hash {
		plan.askedAt = p.clock.now
	}
	for _, answer := range plan.answers {
		p.clock.wakeAt(answer.RetryAt)
	}
	plan.best = dispatch.Best(plan.answers)
	until := plan.askedAt.Add(dispatch.Patience(plan.answers, m.shared.options.AnswerTimeout))
	if plan.best != nil && job.evaluation() != evaluateOnly {
		until = latest(until, m.busyUntil(plan.best.Cluster))
	}

	preempting := job.ticket.Status().Preempting
	switch {
	case !p.clock.hasPassed(until):
		// The job keeps its place while it waits, but not once all have said no.
		message := "asking the workers: " + dispatch.Describe(plan.answers)
		return &outcome{action: askWorkers, reason: v1alpha1.ReasonDispatching, message: says(message), holds: true, preempting: preempting, workers: plan}
	case plan.best == nil:
		// Just after a restart no worker is connected, which says nothing about the preemption.
		plan.pausePreemption = preempting && slices.ContainsFunc(p.queue.Spec.Workers, func(name string) bool { return m.workers[name].Reachable })
		return &outcome{action: noFit, reason: dispatch.Refusal(plan.answers), message: says("no worker can take the job: " + dispatch.Describe(plan.answers)), workers: plan}
	default:
		return &outcome{action: chooseWorker, message: says(onWorker(plan.best.Cluster, plan.best.Message)), verdict: plan.best.Verdict, workers: plan}
	}
}

// busyUntil gives a worker a moment to act on one choice before the next is made,
// since its other answers may count on the same capacity.
func (m *remoteMode) busyUntil(worker string) (until time.Time) {
	for job := range m.shared.jobs.offered {
		if choice := job.ticket.Choice(); choice.Cluster == worker && choice.Phase == v1alpha1.DispatchOffered && !job.remote.heard {
			until = latest(until, choice.ChosenAt.Add(dispatch.Grace))
		}
	}
	return until
}

func (m *remoteMode) commit(_ *cycle, r *request, o *outcome) {
	job, plan := r.job, cmp.Or(o.workers, &workerPlan{})
	m.unordered.Insert(job)
	for _, offer := range plan.offers {
		m.endChoice(offer, ticket.Eviction{Reason: v1alpha1.ReasonPreempted, Message: "its quota goes to " + job.nameFor(offer)})
		m.account(offer)
	}
	if plan.answers == nil {
		job.stopAsking()
		return
	}

	job.remote.askedAt = plan.askedAt
	job.remote.hash = plan.hash
	job.setAnswers(plan.answers)
	if plan.pausePreemption {
		job.ticket.PausePreemption(futilePreemptionPause)
	}
	// A refusal of this job's name says nothing about those that are like it.
	nameIsTaken := slices.ContainsFunc(slices.Collect(maps.Values(job.remote.copies)), dispatch.Copy.NameIsTaken)
	switch {
	case o.action == chooseWorker:
		m.choose(r, plan.best)
	case isAlike(job) && !nameIsTaken:
		m.askers[plan.hash] = &askers{count: cmp.Or(m.askers[plan.hash], &askers{}).count + 1, last: o}
	}
}

func (m *remoteMode) choose(r *request, best *dispatch.Answer) {
	job, now := r.job, m.shared.now
	choice := &v1alpha1.WorkerChoice{
		Cluster: best.Cluster, ID: names.Hash(job.uid, now.UnixNano()), Verdict: best.Verdict, ChosenAt: metav1.NewTime(now),
		Phase: v1alpha1.DispatchOffered, Parents: r.queue.PathNames()[1:],
	}
	for _, item := range r.likely(allPods).Items {
		choice.Charges = append(choice.Charges, v1alpha1.DispatchCharge{Pods: int32(item.Pods), PerPod: item.Usage, NodeSelector: item.NodeLabels})
	}
	job.ticket.SetChoice(choice)
	job.ticket.SetWaiting(v1alpha1.ReasonDispatching, fmt.Sprintf("worker %s is chosen: %s", best.Cluster, best.Message))
	job.remote.chosenIn = job.ticket.NextRevision()
	job.remote.heard = false
	job.remote.silentSince = time.Time{}
	m.account(job)
	m.shared.jobs.resync(job)
}

// hashOf covers all that a worker's answer depends on.
func hashOf(job *jobs.Job) string {
	values := []any{job.Ref.Kind, job.Queue, job.Deadline}
	for _, set := range job.PodSets {
		values = append(values, set.Name, set.Key, set.Count)
	}
	for _, annotation := range []string{v1alpha1.AnnotationMinPods, v1alpha1.AnnotationRequireSame, v1alpha1.AnnotationPreferSame, v1alpha1.AnnotationPriority} {
		values = append(values, job.Annotations[annotation])
	}
	return names.Hash(values...)
}
