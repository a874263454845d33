package engine

import (
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/gpugate/gpugate/admission/internal/placement"
	"github.com/gpugate/gpugate/admission/internal/quota"
	"github.com/gpugate/gpugate/admission/internal/scaleup"
	"github.com/gpugate/gpugate/admission/internal/ticket"
)

// growth is what the jobs of one cycle have asked for so far.
type growth struct {
	// assumed are the booting and new nodes of the future view.
	assumed map[string]*corev1.Node
	// asked counts each pool's new nodes, and nextNewNode numbers them.
	asked, nextNewNode map[string]int
	askedIn            map[ticket.Source]int
	// planned are the nodes that jobs count on.
	planned sets.Set[string]
	// held has, by pool, the nodes that a placeholder stands for.
	held map[string]map[string]scaleup.Domain
	// signals are those of single jobs, and those of pools that are left as they were.
	signals  map[string]*scaleup.Signal
	shares   *placeholderShares
	awaiting *quota.Ledger
}

func newGrowth(shares *placeholderShares) *growth {
	return &growth{
		shares:      shares,
		assumed:     map[string]*corev1.Node{},
		asked:       map[string]int{},
		nextNewNode: map[string]int{},
		askedIn:     map[ticket.Source]int{},
		planned:     sets.New[string](),
		held:        map[string]map[string]scaleup.Domain{},
		signals:     map[string]*scaleup.Signal{},
		awaiting:    quota.NewLedger(),
	}
}

// add records a plan for a job of so many pods.
func (g *growth) add(plan *scaleUpPlan, pods int) {
	pool := plan.source.Pool
	if pool != "" && !plan.shared {
		g.ask(plan.source, len(plan.added)+plan.unplanned)
	}
	if len(plan.added) > 0 {
		g.nextNewNode[pool] += pods
	}
	maps.Copy(g.planned, nodesOf(plan.assignments))
	for node, domain := range plan.held {
		g.hold(pool, node, domain)
	}
	if plan.signal != nil {
		g.signals[plan.signal.Key] = plan.signal
	}
}

func (g *growth) ask(source ticket.Source, nodes int) {
	g.asked[source.Pool] += nodes
	g.askedIn[source] += nodes
}

func (g *growth) askedOf(source ticket.Source) scaleup.Asked {
	return scaleup.Asked{InPool: g.asked[source.Pool], InDomain: g.askedIn[source]}
}

func (g *growth) hold(pool, node string, domain scaleup.Domain) {
	if g.held[pool] == nil {
		g.held[pool] = map[string]scaleup.Domain{}
	}
	g.held[pool][node] = domain
}

// scaleUpPlan is a plan that counts on nodes that are not usable yet.
type scaleUpPlan struct {
	source      ticket.Source
	assignments []placement.Assignment
	// added are the new nodes that no job ahead has asked for.
	added []placement.Assumed
	// unplanned counts the pods whose nodes the autoscaler is to work out. If there are any,
	// estimate is the whole job's charge.
	unplanned int
	estimate  *quota.Charge
	// shared is true if the one unplanned node has joined, or another job has asked for it.
	shared bool
	// shortage, if set, is why by its status the autoscaler cannot add the nodes now.
	shortage string
	// hasRoomToSpare is true if the pool could also replace the plan's usable nodes.
	hasRoomToSpare bool

	// held are the nodes that get a placeholder in the pool's signal, and signal is the job's own.
	held   map[string]scaleup.Domain
	signal *scaleup.Signal

	// refusal says why no pool of a known shape would do.
	refusal *fitError

	startsAttempt bool
	progress      ticket.Progress
	// onJoined are the assignments on usable nodes that came during the attempt, and onOlder those on other usable ones.
	onJoined, onOlder []placement.Assignment
}

func (p *scaleUpPlan) placeholders() int {
	if p.signal != nil && p.signal.Request == nil {
		return p.signal.Size()
	}
	return len(p.held)
}

// signalsOf returns the keys of the signals that the job's attempt may be part of.
func signalsOf(job *jobState) []string {
	attempt := job.ticket.Attempt()
	switch {
	case attempt == nil:
		return nil
	case attempt.Pool == "":
		return []string{scaleup.JobKey(job.uid)}
	default:
		return []string{scaleup.JobKey(job.uid), scaleup.PoolKey(attempt.Pool)}
	}
}

func countNodes(assignments []placement.Assignment, tier placement.Tier) int {
	nodes := sets.New[string]()
	for _, assignment := range assignments {
		if assignment.Tier == tier {
			nodes.Insert(assignment.Node)
		}
	}
	return len(nodes)
}

func nodeNames(nodes []*corev1.Node) []string {
	names := make([]string, len(nodes))
	for i, node := range nodes {
		names[i] = node.Name
	}
	slices.Sort(names)
	return names
}

func nodesOf(assignments []placement.Assignment) sets.Set[string] {
	nodes := sets.New[string]()
	for _, assignment := range assignments {
		nodes.Insert(assignment.Node)
	}
	return nodes
}
