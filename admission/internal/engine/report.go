package engine

import (
	"cmp"
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/gpugate/gpugate/admission/internal/quota"
	"github.com/gpugate/gpugate/admission/internal/scaleup"
	"github.com/gpugate/gpugate/api/v1alpha1"
	"github.com/gpugate/gpugate/internal/nodestate"
)

// census counts jobs, so that a report need not visit each.
type census map[censusKey]int

// censusKey is a job's queue and its Admitted condition's reason.
type censusKey struct{ queue, reason string }

func (c census) count(job *jobState) {
	var key censusKey
	if job.object != nil && !job.object.Finished && job.ticket.Verdict() != nil {
		key = censusKey{job.ticket.Queue(), job.ticket.Verdict().Reason}
	}
	c.add(job.counted, -1)
	c.add(key, +1)
	job.counted = key
}

func (c census) add(key censusKey, jobs int) {
	if key != (censusKey{}) {
		put(c, key, c[key]+jobs, c[key]+jobs > 0)
	}
}

// Report is the state of all queues and pools.
type Report struct {
	Queues []QueueReport
	Pools  []PoolReport
	// Placeholders counts those that should exist.
	Placeholders int
}

// QueueReport is one Queue as it was last seen, and what is true of it now.
type QueueReport struct {
	Queue  *v1alpha1.Queue
	Status v1alpha1.QueueStatus
	// Waiting and Admitted count the queue's own jobs, the former by reason.
	Waiting  map[string]int
	Admitted int
	// Unbound is the part of Status.Used that no bound pod has.
	Unbound map[string]resource.Quantity
}

// PoolReport is one GPUPool as it was last seen, and the status that it should have.
type PoolReport struct {
	Pool   *v1alpha1.GPUPool
	Status v1alpha1.GPUPoolStatus
}

// Report describes the outcome of the last Decide, which must have been Ready. Call
// it before anything else is set or deleted.
func (e *Engine) Report() Report {
	s := e.state
	unbound, offered := quota.NewLedger(), quota.NewLedger()
	for job := range s.jobs.unbound {
		unbound.Add(s.chargeFor(job, job.admission.path, job.admission.unbound))
	}
	for job := range s.jobs.offered {
		offered.Add(job.charge)
	}

	var report Report
	index := map[*quota.Queue]int{}
	for i, queue := range s.tree.Queues() {
		index[queue] = i
		report.Queues = append(report.Queues, e.reportQueue(queue, unbound, offered))
	}
	for key, count := range e.census {
		queue := s.tree.Queue(key.queue)
		if queue == nil {
			continue
		}
		if own := &report.Queues[index[queue]]; key.reason == v1alpha1.ReasonAdmitted {
			own.Admitted = count
		} else {
			own.Waiting[key.reason] = count
		}
		for _, ancestor := range queue.Path {
			if status := &report.Queues[index[ancestor]].Status; key.reason == v1alpha1.ReasonAdmitted {
				status.Admitted += int32(count)
			} else {
				status.Pending += int32(count)
			}
		}
	}

	for _, pool := range s.pools.pools {
		report.Pools = append(report.Pools, e.reportPool(pool))
	}
	for _, signal := range s.pools.signals {
		if signal.Request == nil {
			report.Placeholders += signal.Size()
		}
	}
	return report
}

func (e *Engine) reportQueue(queue *quota.Queue, unbound, offered *quota.Ledger) QueueReport {
	object := e.state.observed.queues[queue.Name]
	r := QueueReport{Queue: object, Waiting: map[string]int{}, Unbound: map[string]resource.Quantity{}}
	r.Status.Used = map[string]resource.Quantity{}
	r.Status.AwaitingNodes = map[string]resource.Quantity{}
	for _, q := range queue.Quotas {
		r.Status.Used[q.Name] = q.Quantity(e.state.ledger.Used(q) - offered.Used(q))
		r.Unbound[q.Name] = q.Quantity(unbound.Used(q))
		if awaiting := e.state.pools.awaiting.Used(q) + offered.Used(q); awaiting > 0 {
			r.Status.AwaitingNodes[q.Name] = q.Quantity(awaiting)
		}
	}
	r.Status.History = v1alpha1.QueueHistory(*e.state.histories.of(queue))
	if queue.HalfLife() == 0 {
		r.Status.History.Borrowed = nil
	}
	r.Status.AvoidedNodes = e.state.failures.report(queue.Name)
	r.Status.Conditions = e.withConditions(object.Status.Conditions, object.Generation, e.validity(queue), e.canScaleUp(queue))
	return r
}

func (e *Engine) validity(queue *quota.Queue) metav1.Condition {
	if fault := cmp.Or(queue.Fault, e.kueue.workloads.faultOf(queue)); fault != nil {
		return metav1.Condition{Type: v1alpha1.ConditionValid, Status: metav1.ConditionFalse, Reason: fault.Reason, Message: fault.Message}
	}
	return metav1.Condition{Type: v1alpha1.ConditionValid, Status: metav1.ConditionTrue, Reason: v1alpha1.ReasonAsConfigured}
}

func (e *Engine) canScaleUp(queue *quota.Queue) metav1.Condition {
	c := metav1.Condition{Type: v1alpha1.ConditionCanScaleUp, Status: metav1.ConditionFalse}
	spec := queue.Spec
	missing := slices.IndexFunc(spec.Pools, func(name string) bool { return e.state.pools.get(name) == nil })
	switch {
	case missing >= 0:
		c.Reason = v1alpha1.ReasonPoolNotFound
		c.Message = fmt.Sprintf("GPUPool %q does not exist", spec.Pools[missing])
	case spec.ScaleUp.Method == v1alpha1.ScaleUpNone:
		c.Reason = v1alpha1.ReasonDisabled
		c.Message = "scaleUp.method is None"
	case spec.ScaleUp.Method == v1alpha1.ScaleUpProvisioningRequest && !e.state.pools.canRequest:
		c.Reason = v1alpha1.ReasonCRDNotInstalled
		c.Message = "scaleUp.method is ProvisioningRequest, but the cluster does not serve provisioningrequests.autoscaling.x-k8s.io/v1: install that CRD, or use Placeholders"
	case e.state.pools.unsentFor[queue.Name] != "" && e.census[censusKey{queue.Name, v1alpha1.ReasonScaleUpFailed}] > 0:
		c.Reason = v1alpha1.ReasonPlaceholdersRefused
		c.Message = describeUnsent(e.state.pools.unsentFor[queue.Name])
	default:
		c.Status = metav1.ConditionTrue
		c.Reason = v1alpha1.ReasonAsConfigured
	}
	return c
}

func (e *Engine) reportPool(pool *scaleup.Pool) PoolReport {
	object := e.state.observed.gpuPools[pool.Name]
	status := v1alpha1.GPUPoolStatus{Nodes: int32(len(pool.Members)), Asked: int32(e.state.pools.asked[pool.Name]), Node: pool.Learned}
	for _, member := range pool.Members {
		switch member.State {
		case nodestate.Usable:
			status.Ready++
		case nodestate.Starting:
			status.Starting++
		}
	}
	status.Conditions = e.withConditions(object.Status.Conditions, object.Generation, pool.Condition)
	return PoolReport{Pool: object, Status: status}
}

func (e *Engine) withConditions(existing []metav1.Condition, generation int64, conditions ...metav1.Condition) []metav1.Condition {
	merged := slices.Clone(existing)
	for _, condition := range conditions {
		condition.ObservedGeneration = generation
		condition.LastTransitionTime = metav1.NewTime(e.state.now)
		meta.SetStatusCondition(&merged, condition)
	}
	return merged
}
