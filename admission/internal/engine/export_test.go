package engine

import "k8s.io/apimachinery/pkg/types"

type panickingMode struct{ mode }

func (panickingMode) plan(*planner) *outcome { panic("on purpose") }

// PanicWhilePlanning makes the plan of a waiting job panic, until that job is next synced.
func (e *Engine) PanicWhilePlanning(uid types.UID) {
	job := e.state.jobs.byUID[uid]
	job.mode = panickingMode{job.mode}
}

// ActAsIfLarge has a small cluster's cycles take the ways of a large one's: they count where they
// can, and stop after the given steps.
func (e *Engine) ActAsIfLarge(steps int) {
	e.state.effort = effort{stepsPerTenant: steps, steps: 2 * steps}
}
