package engine

import (
	"errors"
	"fmt"
	"runtime/debug"
)

var errPanicked = errors.New("gpugate failed while it read the job's pods")

// guard runs part of a job's planning. If that panics, the job is invalid until it is
// changed, and every other job goes on.
func (s *state) guard(job *jobState, work func()) {
	defer func() {
		if cause := recover(); cause != nil {
			problem := fmt.Errorf("%.500v", cause)
			s.logger.Error(problem, "Panic while planning a job", "job", job.name(), "stack", string(debug.Stack()))
			job.panicked = "gpugate failed while it planned the job, which is a bug: " + problem.Error()
			s.jobs.resync(job)
			s.out.Panics++
		}
	}()
	work()
}
