package controller

import (
	"fmt"
	"sync/atomic"
	"time"
)

const (
	// maxDecisionInterval makes an idle controller decide too, which tells it from one that hangs.
	maxDecisionInterval = 30 * time.Second
	// livenessTimeout is far above the time of the first decision on a large cluster.
	livenessTimeout = 5 * time.Minute
)

// heartbeat is when the decision loop last began an iteration.
type heartbeat struct{ last atomic.Pointer[time.Time] }

func (h *heartbeat) beat(now time.Time) { h.last.Store(&now) }

// check passes until the loop has started: a restart helps neither a standby replica nor
// a leader that waits for the API server.
func (h *heartbeat) check(now time.Time) error {
	if last := h.last.Load(); last != nil && now.Sub(*last) > livenessTimeout {
		return fmt.Errorf("the decision loop has been stuck for %s", now.Sub(*last).Round(time.Second))
	}
	return nil
}
