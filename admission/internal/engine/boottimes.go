package engine

import (
	"cmp"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/gpugate/gpugate/admission/internal/scaleup"
)

const (
	// bootsRemembered are a pool's last nodes that came up.
	bootsRemembered = 8
	// maxLateNodes bounds what is bought in vain when all of a pool's nodes have become slow.
	maxLateNodes = 2
)

// bootTimes knows, by pool, how long nodes take from joining until their GPUs work.
type bootTimes map[string]poolBoots

type poolBoots struct {
	// starting is sorted, oldest first.
	starting []startingNode
	recent   []time.Duration
}

type startingNode struct {
	name     string
	joinedAt time.Time
}

// next returns the times as they are after the pools have changed.
func (b bootTimes) next(pools *poolState, now time.Time) bootTimes {
	next := bootTimes{}
	for _, pool := range pools.pools {
		next[pool.Name] = b[pool.Name].next(pool, pools.unproven, now)
	}
	return next
}

func (b poolBoots) next(pool *scaleup.Pool, unproven sets.Set[string], now time.Time) poolBoots {
	joinedAt := map[string]time.Time{}
	for _, node := range b.starting {
		joinedAt[node.name] = node.joinedAt
	}
	next := poolBoots{recent: b.recent}
	for _, member := range pool.Members {
		node := member.Node
		switch since, wasStarting := joinedAt[node.Name]; {
		case member.IsBroken():
		case unproven.Has(node.Name):
			// Creation times count only seconds.
			since = cmp.Or(since, earliest(now, node.CreationTimestamp.Add(time.Second)))
			next.starting = append(next.starting, startingNode{node.Name, since})
		case wasStarting:
			next.recent = append(next.recent, now.Sub(since))
		}
	}
	slices.SortStableFunc(next.starting, func(a, b startingNode) int { return a.joinedAt.Compare(b.joinedAt) })
	next.recent = next.recent[max(0, len(next.recent)-bootsRemembered):]
	return next
}

// late returns the nodes that have been starting for a quarter longer than any recent one took, and
// for a fifth of the timeout. Most of those never come up, so a replacement is the better bet.
func (b poolBoots) late(clock *clock, timeout time.Duration) sets.Set[string] {
	if len(b.recent) == 0 {
		return nil
	}
	patience := max(slices.Max(b.recent)*5/4, timeout/5)
	late := sets.New[string]()
	for _, node := range b.starting[:min(len(b.starting), maxLateNodes)] {
		if clock.hasPassed(node.joinedAt.Add(patience)) {
			late.Insert(node.name)
		}
	}
	return late
}
