package controller

import (
	"sync"

	"github.com/gpugate/gpugate/admission/internal/engine"
)

// updateQueue carries changes from any goroutine to the one that owns the engine.
type updateQueue struct {
	mu      sync.Mutex
	pending []func(*engine.Engine)
	// added has a value when an update was added since it was last received from.
	added chan struct{}
}

func newUpdateQueue() *updateQueue { return &updateQueue{added: make(chan struct{}, 1)} }

// add never blocks, so a slow decision holds up no watch.
func (q *updateQueue) add(update func(*engine.Engine)) {
	q.mu.Lock()
	q.pending = append(q.pending, update)
	q.mu.Unlock()
	select {
	case q.added <- struct{}{}:
	default:
	}
}

// applyTo applies the pending updates in order.
func (q *updateQueue) applyTo(e *engine.Engine) {
	q.mu.Lock()
	pending := q.pending
	q.pending = nil
	q.mu.Unlock()
	for _, update := range pending {
		update(e)
	}
}
