package engine

import (
	"maps"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/gpugate/gpugate/admission/internal/jobs"
	"github.com/gpugate/gpugate/admission/internal/pending"
	"github.com/gpugate/gpugate/admission/internal/pinning"
	"github.com/gpugate/gpugate/admission/internal/placement"
	"github.com/gpugate/gpugate/admission/internal/quota"
	"github.com/gpugate/gpugate/api/v1alpha1"
)

// nominee is a waiting job that something is kept for, known only by its Ticket.
type nominee struct {
	*jobState
	queue *quota.Queue
	// reserved is nil if the Ticket does not say what is kept.
	reserved *reservation
}

// nomineesAhead returns those whose turn in a cycle would come before that of a job that is submitted now.
// For a job that is in line already, its own Ticket tells what is ahead.
func (s *state) nomineesAhead(r *request) (ahead []*nominee) {
	if known := s.jobs.byUID[r.job.object.Ref.UID]; known != nil && known.ticket != nil && known.ticket.Status().Evaluation == nil {
		return nil
	}
	line := pending.NewQueues[*nominee, struct{}]()
	for _, job := range inOrder(maps.Values(s.jobs.byUID)) {
		if job.ticket == nil || job.isAdmitted() || !job.isNominated() || job.uid == r.job.object.Ref.UID {
			continue
		}
		if queue := s.tree.Queue(job.ticket.Queue()); queue != nil {
			// The Ticket has all of a job's standing that orders it.
			withoutPods := *job
			withoutPods.object = &jobs.Job{}
			st := s.standingOf(&withoutPods)
			rank := pending.Rank{Urgency: st.urgency, Priority: job.ticket.Priority(), QueuedAt: job.ticket.QueuedAt(), UID: job.uid}
			line.Put(&nominee{job, queue, s.reportedReservation(job, queue)}, pending.Position{Queue: queue.Name, Class: string(job.uid), Rank: rank, Nomination: st.nomination})
		}
	}
	// A job in no known queue has no claim to go first.
	newcomer := &nominee{jobState: r.job, queue: r.queue}
	if s.tree.Queue(r.queue.Name) != nil {
		line.Put(newcomer, pending.Position{Queue: r.queue.Name, Rank: pending.Rank{Priority: r.job.ticket.Priority(), QueuedAt: afterAllOthers}})
	}

	round := line.NewRound(s.tree, func(queue *quota.Queue, next *nominee) quota.Standing {
		wanted := &quota.Charge{Path: next.queue.Path}
		if next == newcomer {
			wanted = r.likely(fewestPods)
		} else if next.reserved != nil {
			wanted = next.reserved.wanted
		}
		return s.ledger.Standing(queue, wanted, s.histories.pastUse(queue, wanted, s.now))
	})
	for ; !round.Done(); round.Advance(false) {
		head, _ := round.Head()
		if head == newcomer {
			break
		}
		ahead = append(ahead, head)
	}
	return ahead
}

var afterAllOthers = time.Date(9999, 1, 1, 0, 0, 0, 0, time.UTC)

// reportedReservation rebuilds a reservation from the nodes that a Ticket shows, and from the
// time limits of the jobs on them. It returns nil if the Ticket shows none.
func (s *state) reportedReservation(job *jobState, queue *quota.Queue) *reservation {
	status := job.ticket.Status()
	stored := pinning.StoredAssignments(status.Reservation)
	if len(stored) == 0 {
		return nil
	}
	r := &reservation{job: job, wanted: s.chargeFor(job, queue.PathNames(), stored), why: "which is ahead of it"}
	blockers := sets.New[*jobState]()
	for _, a := range stored {
		r.assignments = append(r.assignments, placement.Assignment{PodSet: a.PodSet, Node: a.Node, Pod: podUsing(s.observed.cluster, job.namespace, a.Usage)})
		maps.Copy(blockers, s.jobs.byNode[a.Node])
	}

	var freed []*quota.Charge
	startsBy := status.ExpectedStart.Latest
	for blocker := range blockers {
		if blocker.isAdmitted() {
			switch end := blocker.ticket.Status().Admission.ExpiresAt; {
			case startsBy != nil && (end == nil || startsBy.Before(end)):
				// The job starts beside this one.
				continue
			case end == nil:
				r.openEnded = true
			case !s.now.IsZero():
				r.freeAt = latest(r.freeAt, end.Time)
			}
		}
		freed = append(freed, blocker.charge)
	}
	r.quota = quota.Lacking(r.wanted, freed)
	return r
}

// keepFor keeps from a new job what the cycle would have kept for the jobs ahead, as far as that is reported.
func (c *cycle) keepFor(ahead []*nominee) {
	awaited, starting := quota.Amounts{}, quota.Amounts{}
	for _, n := range ahead {
		if n.reserved != nil {
			c.addReservation(&request{job: n.jobState, queue: n.queue}, n.reserved)
		}
		attempt := n.ticket.Attempt()
		if attempt == nil {
			continue
		}
		// A Queue reports only the sum for all of its jobs that wait for nodes.
		for _, queue := range n.queue.Path {
			for _, q := range queue.Quotas {
				awaited[q] = q.Amount(c.observed.queues[queue.Name].Status.AwaitingNodes[q.Name])
				if attempt.Joined > attempt.Ready {
					starting[q] = awaited[q]
				}
			}
		}
	}
	c.future.ledger.Keep(awaited)
	c.present.ledger.Keep(starting)
}

// mayHinder reports whether a nominee's Ticket leaves open that some of what a plan needs is kept for it.
func (p *planner) mayHinder(n *nominee, plan []placement.Assignment) bool {
	status := n.ticket.Status()
	if attempt := n.ticket.Attempt(); attempt != nil && attempt.Joined > 0 {
		return attempt.Pool == "" || slices.ContainsFunc(plan, func(a placement.Assignment) bool {
			return p.isInPool(p.cycle.observed.nodes[a.Node], attempt.Pool)
		})
	}
	if status.Reserving && n.reserved == nil {
		return slices.ContainsFunc(p.queue.Path, func(queue *quota.Queue) bool {
			return slices.Contains(n.queue.Path, queue) && slices.ContainsFunc(queue.Spec.Quotas, func(q v1alpha1.Quota) bool { return q.Max != nil })
		})
	}
	return status.Preempting
}
