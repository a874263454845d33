package engine

import "github.com/gpugate/gpugate/admission/internal/quota"

// mode is who runs a job's pods and keeps its quota: this cluster, Kueue, or a worker
// cluster. All that differs between them is behind it.
type mode interface {
	// validate says why the job cannot wait in that queue, or returns nil.
	validate(job *jobState, queue *quota.Queue) *refusal
	// sync moves the job through its phases.
	sync(job *jobState)
	// account books what the job holds.
	account(job *jobState)
	// placesPods is false if only the job's quota is judged here.
	placesPods() bool
	// plan works out what to do for a waiting job. It changes nothing.
	plan(p *planner) *outcome
	// commit does the mode's own part of carrying out an outcome.
	commit(c *cycle, r *request, o *outcome)
}

func (e *Engine) modeOf(job *jobState) mode {
	switch {
	case e.remote.owns(job):
		return e.remote
	case e.kueue.workloads.of(job) != nil:
		return e.kueue
	default:
		return e.local
	}
}
