package engine

import (
	"strconv"
	"strings"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/gpugate/gpugate/admission/internal/pending"
	"github.com/gpugate/gpugate/api/v1alpha1"
)

// classState is what the engine keeps for an equivalence class.
type classState struct {
	// reason is the last one that the whole class was given, and untold are the jobs that have joined since.
	reason string
	untold sets.Set[*jobState]
	// front are the jobs that were given the outcome's own message, and brief is what the others were given.
	front []*jobState
	brief string
	// sleep is set while the class need not be planned again.
	sleep *sleep
}

// standing is the part of a job's position that a cycle can change.
type standing struct {
	urgency    pending.Urgency
	nomination pending.Nomination
	// unique is true for a job with a history of its own, which makes it a class of its own.
	unique bool
	// refused is true if the API server has refused one of the job's pod templates.
	refused bool
}

func (s *state) standingOf(job *jobState) standing {
	status := job.ticket.Status()
	st := standing{refused: s.shapes.refusalOf(job.object) != nil}
	if job.isNominated() {
		st.nomination = pending.Waiting
	}
	if attempt := job.ticket.Attempt(); attempt != nil && attempt.Joined > 0 {
		st.nomination = pending.Arriving
	}
	st.unique = job.isNominated() || job.isAdmitted() || job.evaluation() != notEvaluated ||
		status.Evaluation != nil || status.Dispatch != nil || status.ScaleUp != nil || len(job.ticket.Evictions().AvoidNodes) > 0
	switch {
	case job.phase() == recovering:
		st.urgency = pending.Recovering
	case status.Preempting:
		st.urgency = pending.Preempting
	}
	return st
}

// classKey covers all that a job's outcome depends on, except its priority and its time limit.
func classKey(job *jobState, st standing) string {
	object := job.object
	var key strings.Builder
	key.WriteString(job.namespace + "\n")
	for i := range object.PodSets {
		set := &object.PodSets[i]
		key.WriteString(set.Name + "/" + shapeKey(set) + "/" + strconv.Itoa(set.Count) + "\n")
		if st.refused {
			key.WriteString(set.Key + "\n")
		}
	}
	for _, annotation := range []string{v1alpha1.AnnotationMinPods, v1alpha1.AnnotationRequireSame, v1alpha1.AnnotationPreferSame} {
		key.WriteString(object.Annotations[annotation] + "\n")
	}
	if st.unique {
		key.WriteString("\n" + string(job.uid) + "/" + strconv.Itoa(int(job.evaluation())))
	}
	return key.String()
}

// enqueue puts the job among those that wait, or moves it to where it now belongs.
// modeKey is whatever else its mode's plan depends on.
func (s *state) enqueue(job *jobState, modeKey string) {
	job.standing = s.standingOf(job)
	queue := s.tree.Queue(job.ticket.Queue())
	limit := limitOf(job.object, queue)
	at := pending.Position{
		Queue:      job.ticket.Queue(),
		Class:      classKey(job, job.standing) + modeKey,
		Rank:       pending.Rank{Urgency: job.standing.urgency, Priority: job.ticket.Priority(), Size: s.sizeOf(job, queue), QueuedAt: job.ticket.QueuedAt(), UID: job.uid},
		Nomination: job.standing.nomination,
		Uncounted:  job.evaluation() == evaluateOnly,
	}
	before, old := s.pending.Get(job)
	if old != nil && before == at && limit == job.limit {
		return
	}
	if old != nil {
		old.State.untold.Delete(job)
		// A job that keeps something may now come after those that it kept it from.
		s.trigger.wakeIf(job.effects != effects{})
	}
	job.drained = nil
	job.lastTurn = nil
	job.limit = limit
	class := &s.pending.Put(job, at).State
	// The job may have been planned with another rank, or end before reserved nodes are needed.
	if class.sleep.isOf(job) || limit > 0 && s.hadHolders {
		class.sleep = nil
	}
	if class.untold == nil {
		class.untold = sets.New[*jobState]()
	}
	class.untold.Insert(job)
	s.trigger.runCycle()
}

// dequeue also ends whatever was being done to make capacity for the job.
func (s *state) dequeue(job *jobState) {
	if _, class := s.pending.Get(job); class != nil {
		class.State.untold.Delete(job)
		s.pending.Remove(job)
		s.likeJobs.remove(job)
		// The next job of its class may differ in its priority, and has not been planned.
		if !job.isAdmitted() {
			s.trigger.runCycle()
		}
	}
	s.setEffects(job, effects{})
	job.drained = nil
	job.lastTurn = nil
	if job.ticket != nil {
		job.ticket.SetReservation(false, nil)
		job.ticket.SetPreempting(false)
		job.ticket.EndAttempt()
		job.ticket.RemoveForecast()
	}
}

// setEffects wakes the waiting jobs if one of them keeps less from the others than before.
func (s *state) setEffects(job *jobState, next effects) {
	s.trigger.wakeIf(job.effects.endedSome(next))
	job.effects = next
}
