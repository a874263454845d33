package engine

import "k8s.io/apimachinery/pkg/types"

type panickingMode struct{ mode }

func (panickingMode) plan(*planner) *outcome { panic("on purpose") }

// PanicWhilePlanning makes the plan of a waiting job panic, until that job is next synced.
func (e *Engine) PanicWhilePlanning(uid types.UID) {
	job := e.state.jobs.byUID[uid]
	job.mode = panickingMode{job.mode}
}
