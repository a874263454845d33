package engine

import (
	"github.com/gpugate/gpugate/admission/internal/quota"
	"github.com/gpugate/gpugate/api/v1alpha1"
)

// likeJobsPerSize is how many like jobs ahead add a job's own size to it. So the last piece of a
// split job counts as an eighth of the whole at least. With four, real sweeps wait longer.
const likeJobsPerSize = 8

// sizeOf returns what ShortFirst orders a job by. It is zero for one that goes by its age.
func (s *state) sizeOf(job *jobState, queue *quota.Queue) float64 {
	if queue.Spec.Order != v1alpha1.OrderShortFirst || job.isAdmitted() || job.clock.hasPassed(s.starvesAt(job, queue)) {
		return 0
	}
	s.guard(job, func() { job.devices = s.newRequest(job, queue).likely(allPods).Devices() })
	runTime := limitOf(job.object, queue)
	if runTime == 0 {
		runTime = s.histories.expectedRunTime(queue, job)
	}
	ahead := s.likeJobs.add(job, queue.Name+"/"+job.group())
	if job.ticket.Evictions().Count > 0 {
		// It was ahead of them all when it started.
		ahead = 0
	}
	return float64(max(1, job.devices)) * runTime.Seconds() * float64(1+ahead/likeJobsPerSize)
}

// likeJobs counts the jobs that wait under ShortFirst, by queue and group.
type likeJobs struct {
	waiting  map[string]int
	arrivals map[*jobState]arrival
}

type arrival struct {
	group string
	ahead int
}

// add returns how many jobs of the group were waiting when the job joined it.
func (l likeJobs) add(job *jobState, group string) (ahead int) {
	if l.arrivals[job].group != group {
		l.remove(job)
		l.arrivals[job] = arrival{group, l.waiting[group]}
		l.waiting[group]++
	}
	return l.arrivals[job].ahead
}

func (l likeJobs) remove(job *jobState) {
	if a, ok := l.arrivals[job]; ok {
		delete(l.arrivals, job)
		left := l.waiting[a.group] - 1
		put(l.waiting, a.group, left, left > 0)
	}
}
