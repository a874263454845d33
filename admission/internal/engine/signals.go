package engine

import (
	"cmp"
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/gpugate/gpugate/admission/internal/scaleup"
	"github.com/gpugate/gpugate/api/v1alpha1"
	"github.com/gpugate/gpugate/internal/autoscalers"
)

// bindGrace is how long an admitted job's pods may take to bind before placeholders take
// that into account. Karpenter keeps a node for at least twice as long after its last placeholder.
const bindGrace = 5 * time.Second

// publishSignals completes what the cycle's jobs have asked for, and returns the signals that changed.
func (c *cycle) publishSignals(jobsWait bool) map[string]*scaleup.Signal {
	g := c.growth
	budget := c.options.MaxPlaceholders - g.shares.total
	for _, pool := range c.pools.pools {
		budget -= c.holdSpareNodes(pool, budget)
	}
	binding, unbound := c.nodesAwaitingPods()
	for _, pool := range c.pools.pools {
		if key := scaleup.PoolKey(pool.Name); g.signals[key] == nil {
			signal := c.poolSignal(pool, binding)
			put(g.signals, key, signal, signal.Size() > 0)
		}
	}
	keeping := &scaleup.Signal{Key: scaleup.UnboundKey}
	for _, name := range sets.List(unbound) {
		if node := c.observed.nodes[name]; autoscalers.IsKarpenters(node) && len(keeping.Groups) < budget {
			keeping.Groups = append(keeping.Groups, scaleup.Keep(node))
		}
	}
	put(g.signals, keeping.Key, keeping, keeping.Size() > 0)
	if probe := c.pools.probe; probe != nil && jobsWait {
		g.signals[probe.Key] = probe
	}

	// A pod that binds starts no cycle.
	if len(binding) > 0 || keeping.Size() > 0 {
		c.trigger.wakeAt(c.now.Add(bindGrace))
	}
	return c.pools.publish(g, c.options.Placeholders)
}

// nodesAwaitingPods returns the nodes that only pods which are not bound yet have a use for:
// those of jobs that were just admitted, and the others. It leaves out nodes of no concern to any signal.
func (c *cycle) nodesAwaitingPods() (binding, unbound sets.Set[string]) {
	binding, unbound = sets.New[string](), sets.New[string]()
	for job := range c.jobs.unbound {
		for _, assignment := range job.admission.unbound {
			node := c.observed.nodes[assignment.Node]
			switch {
			case node == nil || len(c.growth.held) == 0 && !autoscalers.IsKarpenters(node) || c.runsQueuedPod(node.Name):
			case c.now.Before(job.ticket.Status().Admission.AdmittedAt.Add(bindGrace)):
				binding.Insert(node.Name)
			default:
				unbound.Insert(node.Name)
			}
		}
	}
	return binding, unbound
}

// runsQueuedPod reports whether the node has a pod that keeps a pool's placeholders off it.
// Autoscalers overlook one that should have exited long ago.
func (c *cycle) runsQueuedPod(node string) bool {
	for job := range c.jobs.byNode[node] {
		if slices.ContainsFunc(job.live, func(pod *trackedPod) bool {
			return pod.Spec.NodeName == node && pod.Labels[v1alpha1.LabelQueue] != "" && (pod.DeletionTimestamp == nil || c.now.Before(pod.DeletionTimestamp.Time))
		}) {
			return true
		}
	}
	return false
}

// poolSignal has a placeholder for each held node. It names the pool's other nodes only where
// no queued pod does, so that it stays small and the same while jobs come and go.
func (c *cycle) poolSignal(pool *scaleup.Pool, binding sets.Set[string]) *scaleup.Signal {
	signal := &scaleup.Signal{Key: scaleup.PoolKey(pool.Name), Pool: pool.Name}
	held := c.growth.held[pool.Name]
	// A job may have been admitted there since.
	maps.DeleteFunc(held, func(node string, _ scaleup.Domain) bool { return len(c.jobs.byNode[node]) > 0 })
	if len(held) == 0 {
		return signal
	}
	var excluded, allowed []*corev1.Node
	for _, member := range pool.Members {
		node := member.Node
		if _, isHeld := held[node.Name]; isHeld {
			allowed = append(allowed, node)
		} else if !binding.Has(node.Name) && !c.runsQueuedPod(node.Name) {
			excluded = append(excluded, node)
		}
	}
	signal.Excluded = scaleup.Exclude(excluded, pool.Autoscaler).After(c.pools.signals[signal.Key], allowed)

	counts := map[scaleup.Domain]int{}
	for _, domain := range held {
		counts[domain]++
	}
	for _, domain := range slices.SortedFunc(maps.Keys(counts), func(a, b scaleup.Domain) int {
		return cmp.Or(cmp.Compare(a.Label, b.Label), cmp.Compare(a.Value, b.Value))
	}) {
		signal.Groups = append(signal.Groups, pool.NodeGroup(counts[domain], domain, c.pools.startupKeys))
	}
	return signal
}

// holdSpareNodes gives placeholders to a pool's idle nodes, and asks for those that its
// spareNodes still lacks. It returns how many it used.
func (c *cycle) holdSpareNodes(pool *scaleup.Pool, budget int) int {
	want := min(int(pool.Spec.SpareNodes), budget)
	if want <= 0 || pool.WhyNoInstanceType() != "" {
		return 0
	}
	var ready, booting []string
	for _, member := range pool.Members {
		node := member.Node
		switch {
		case c.growth.planned.Has(node.Name) || len(c.jobs.byNode[node.Name]) > 0 || c.observed.cluster.HasDevicesInUse(node.Name):
		case !pool.CanHold(node, c.pools.startupKeys):
		case pool.IsBooting(member) && isArriving(node, bootGrace, c.now):
			booting = append(booting, node.Name)
			c.trigger.wakeAt(arrivesBy(node, bootGrace))
		case member.IsWhole(), c.observed.gaps.willBeWhole(member):
			ready = append(ready, node.Name)
		}
	}
	spare := slices.Concat(ready, booting)
	spare = spare[:min(want, len(spare))]
	source := option{scope: scope{pool: pool}}.source()
	var more int
	if len(spare) < want && !c.failsToDeliver(pool) {
		more, _ = pool.Room(scaleup.Domain{}, c.growth.askedOf(source), want-len(spare))
	}
	for i := range more {
		spare = append(spare, pool.NewNodeName(c.growth.nextNewNode[pool.Name]+i))
	}
	c.growth.ask(source, more)
	for _, node := range spare {
		c.growth.hold(pool.Name, node, scaleup.Domain{})
	}
	// Any pod may take a spare node.
	c.holders++
	return len(spare)
}

// failsToDeliver reports whether the pool is cooling down, or has a node that did not come up.
// Spare nodes have no attempt to back off from, so a broken image would fill the pool with them.
func (c *cycle) failsToDeliver(pool *scaleup.Pool) bool {
	var coolsUntil time.Time
	for source, until := range c.pools.coolsUntil {
		if source.Pool == pool.Name {
			coolsUntil = latest(coolsUntil, until)
		}
	}
	if c.now.Before(coolsUntil) {
		c.trigger.wakeAt(coolsUntil)
		return true
	}
	return slices.ContainsFunc(pool.Members, func(member scaleup.Member) bool {
		return c.pools.unproven.Has(member.Node.Name) && (!pool.IsBooting(member) || !isArriving(member.Node, bootGrace, c.now))
	})
}

// SetUnsent records why the API server refuses a signal's objects or, with no cause, that it took them.
func (e *Engine) SetUnsent(key, cause string) {
	if pools := e.state.pools; pools.signals[key] != nil {
		// The cause names whichever placeholder was tried first, which is no news.
		if (cause == "") != (pools.unsent[key] == "") {
			put(pools.unsent, key, cause, cause != "")
			e.state.trigger.wakeAll()
		}
	}
}
