package engine

import (
	"fmt"

	"k8s.io/apimachinery/pkg/types"

	"github.com/gpugate/gpugate/admission/internal/placement"
	"github.com/gpugate/gpugate/admission/internal/quota"
	"github.com/gpugate/gpugate/api/v1alpha1"
)

// nameFor names a job in a message on another's Ticket, whose readers may have no rights in its namespace.
func (job *jobState) nameFor(reader *jobState) string {
	if job.namespace == reader.namespace {
		return "job " + job.name()
	}
	return "a job of another namespace in queue " + job.ticket.Queue()
}

// describeMisfit says why a search found too few nodes. It describes them as they are, and names apart
// whom they are kept for. It works on a copy of the planner, since its searches must affect no decision.
func (p planner) describeMisfit(s search, scopes []scope, found *placement.Result) string {
	var kept string
	if held := s.view; held.HasHolds() && s.upTo == placement.Usable {
		unheld := s
		unheld.view = held.WithoutHolds()
		result := p.place(unheld, scopes)
		holders := held.HoldersOf(result.Assignments)
		if len(holders) > 0 && len(result.Assignments) > len(found.Assignments) {
			kept = "room is kept for " + p.describeHolders(holders)
		}
		if result.Fits && kept != "" {
			return kept + "; without that the job would fit"
		}
		if isPlainMisfit(result) {
			s = unheld
			found = result
		}
	}
	// One pool's result says of the other pools' nodes only that they are outside it.
	if len(scopes) > 1 && s.newNodes == 0 {
		s.view = s.view.Fork()
		everywhere := scope{}
		if len(p.queue.Spec.Pools) > 0 {
			everywhere.anyOf = p.queue
		}
		if result := p.placeIn(s, everywhere); isPlainMisfit(result) && len(result.Assignments) == len(found.Assignments) {
			found = result
		}
	}
	return joinClauses(found.Message(), kept)
}

func isPlainMisfit(result *placement.Result) bool {
	return !result.Fits && result.Invalid == nil && !result.TimedOut && result.OverLimit == ""
}

// describeHolders names the first of the jobs that something is kept for, and says why.
func (p *planner) describeHolders(holders []types.UID) string {
	job := p.cycle.jobs.byUID[holders[0]]
	if job == nil || job.ticket == nil {
		return "other pods"
	}
	text := job.nameFor(p.job)
	if len(holders) > 1 {
		return text + " and " + plural(len(holders)-1, "other job")
	}
	for _, r := range p.cycle.reservations {
		if r.job == job {
			return text + ", " + r.why
		}
	}
	if job.effects.scalesUp {
		return text + ", which waits for new nodes"
	}
	return text + ", which is about to start"
}

// describeQuotaHolders says whom quota that is neither free nor in use is for.
func (p *planner) describeQuotaHolders(q *quota.Quota) string {
	var holders []types.UID
	for _, r := range p.cycle.reservations {
		if r.quota[q] > 0 {
			holders = append(holders, r.job.uid)
		}
	}
	for _, held := range p.cycle.heldQuota {
		if p.cycle.ledger.Cost(q, held.charge) > 0 {
			holders = append(holders, held.owner)
		}
	}
	if len(holders) == 0 {
		return "for jobs ahead that wait for nodes"
	}
	return "kept for " + p.describeHolders(holders)
}

// heldQuota is what a cycle keeps for a waiting job from those behind it.
type heldQuota struct {
	owner  types.UID
	charge *quota.Charge
}

// adviseMinPods is for a job that needs more than a whole quota.
func (p *planner) adviseMinPods(needed, most int64) string {
	if pods := int64(p.podCount()); pods > 1 && p.minPods == 0 && needed/pods <= most {
		return fmt.Sprintf("if its %d pods need not all run at once, set the annotation %s", pods, v1alpha1.AnnotationMinPods)
	}
	return ""
}

func describeBlocker(blocker, reader *jobState) string {
	return blocker.nameFor(reader) + " is ahead of it and cannot run yet, and the queue's policy is Block"
}

func joinClauses(first, second string) string {
	if second == "" {
		return first
	}
	return first + "; " + second
}
