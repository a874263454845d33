package decide

import (
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/gpugate/gpugate/internal/gpureport"
)

// Memory holds what only successive looks at the cluster can show. It may be
// lost at any time: waits then start over, and a reboot is left to staleAfter.
type Memory struct {
	boots     map[types.UID]boot
	histories map[historyKey]*history
	// ranWithout holds the startup keys that a node has been seen without. Unlike a
	// history it outlasts a rule that is replaced, or a label that is gone for a while.
	ranWithout map[types.UID][]string
}

func newMemory(nodes int) Memory {
	return Memory{
		boots: make(map[types.UID]boot, nodes), histories: make(map[historyKey]*history, nodes),
		ranWithout: make(map[types.UID][]string, nodes),
	}
}

// recall returns a copy of a history, which is blank if there is none.
func (m Memory) recall(key historyKey) *history {
	if known := m.histories[key]; known != nil {
		return new(*known)
	}
	return &history{}
}

// boot is a node's current boot.
type boot struct {
	id string
	// at is when the kubelet first reported it. It is zero unless a reboot was seen.
	at time.Time
}

func (b boot) observe(n *corev1.Node) boot {
	id := n.Status.NodeInfo.BootID
	if id == "" || id == b.id {
		return b
	}
	// The kubelet writes its heartbeat along with the ID, by the same clock as
	// the heartbeats that it will be compared with.
	if ready := findCondition(n, corev1.NodeReady); ready != nil && b.id != "" {
		return boot{id: id, at: ready.LastHeartbeatTime.Time}
	}
	return boot{id: id}
}

type historyKey struct{ node, rule types.UID }

// history is what one rule has seen of one node.
type history struct {
	// hasRun is set once the node has been seen without the startup taint.
	hasRun bool
	// startingSince is when the node was first seen with its present startup taint.
	startingSince time.Time

	// taintedForPause is set while the node has the taint without having been counted against maxUnhealthy.
	taintedForPause bool
	// taint and fences are the recoveries of the node and of each of its GPUs.
	taint  recovery
	fences map[gpureport.GPU]recovery
}

// recovery is the way back into service of a node or a GPU.
type recovery struct {
	tainted bool
	// metSince is when what is tainted began to meet the rule again.
	metSince    time.Time
	recoveredAt time.Time
	relapses    int
}

const (
	// A node that is tainted again within relapseWindow is flapping.
	relapseWindow = 30 * time.Minute
	maxRelapses   = 6
)

// observe notes whether the rule's taint is on, and whether the rule is met.
func (r *recovery) observe(now time.Time, tainted, met bool) {
	switch {
	case r.tainted && !tainted:
		r.recoveredAt = now
	case tainted && !r.tainted && now.Sub(r.recoveredAt) < relapseWindow:
		r.relapses = min(r.relapses+1, maxRelapses)
	case tainted && !r.tainted:
		r.relapses = 0
	}
	if !tainted || !met {
		r.metSince = time.Time{}
	} else if r.metSince.IsZero() {
		r.metSince = now
	}
	r.tainted = tainted
}

// hasRecovered reports whether the rule has been met for long enough, and otherwise asks to be woken then.
func (p *pass) hasRecovered(r *rule, recovery recovery) bool {
	return !recovery.metSince.IsZero() && p.reached(recovery.metSince.Add(r.Spec.RecoverAfter.Duration<<recovery.relapses))
}
