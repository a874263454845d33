package placement

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/gpugate/gpugate/api/v1alpha1"
)

// Request is a set of pods that must fit together.
type Request struct {
	PodSets []PodSet
	// UpTo is the last tier that may be used.
	UpTo Tier
	// RequireSame and PreferSame name a node label. The domain that needs the
	// fewest nodes of later tiers wins, then the tightest.
	RequireSame, PreferSame string
	// Domain, if set, is the value that RequireSame must have, or that PreferSame tries first.
	Domain string
	// Eligible, if set, narrows the nodes. A non-empty answer rules the node out
	// and is a cause in the message, such as "are outside the queue's pools".
	Eligible func(node *corev1.Node, tier Tier, pod *Pod) string
	// Rank, if set, orders the nodes of a tier, lowest first. Fullest first breaks ties.
	Rank func(node *corev1.Node) int
	// Limits bound what the plan as a whole may use.
	Limits []Limit
}

// PodSet is a number of like pods. Pods above Min are placed as far as they fit.
type PodSet struct {
	Name       string
	Pod        *Pod
	Count, Min int
}

// Limit is a budget, such as what is left of a quota.
type Limit struct {
	Name string
	Room int64
	// Cost prices one pod. Its usage lists only the named claims that no earlier
	// pod of the plan has.
	Cost func(node *corev1.Node, usage v1alpha1.Usage) int64
}

// Result is the answer to a Request.
type Result struct {
	// Fits is true when every pod set has at least Min pods in Assignments.
	Fits bool
	// Assignments is the plan, or the part of it that was found.
	Assignments []Assignment
	// Invalid says why the job cannot be judged, as when its CEL fails on a device.
	Invalid error
	// TimedOut is true when the allocator ran out of time on some node, so that no fit proves nothing.
	TimedOut bool
	// OverLimit names a Limit that refused a pod on a node where it fitted.
	OverLimit string

	best *candidatePlan
}

// search is one call of Place.
type search struct {
	Request
	cluster  *Cluster
	snapshot *snapshot
	sets     []*podSet // hardest first
	pods     int

	timedOut  bool
	overLimit string
}

type podSet struct {
	PodSet
	index    int // in search.sets
	resolved *resolvedPod
	interPod *interPodState
}

// Place finds nodes for the request. It leaves the view as it was.
func (v *View) Place(ctx context.Context, request Request) *Result {
	s := &search{Request: request, cluster: v.cluster, snapshot: v.current()}
	s.UpTo = min(s.UpTo, New)
	if err := s.prepare(); err != nil {
		return &Result{Invalid: err}
	}
	ctx, done := s.limit(ctx)
	defer done()

	best := s.placeInDomains(ctx)
	result := &Result{Fits: best.fits(), Assignments: best.assignments, best: best}
	if !result.Fits {
		result.Invalid = s.checkSelectors(ctx, best)
	}
	if !best.complete() {
		result.TimedOut = s.timedOut
		result.OverLimit = s.overLimit
	}
	return result
}

func (s *search) prepare() error {
	for _, set := range s.PodSets {
		if set.Count <= 0 {
			continue
		}
		resolved := s.cluster.resolve(set.Pod)
		if resolved.err != nil {
			return s.inSet(set.Name, resolved.err)
		}
		set.Min = min(set.Min, set.Count)
		s.sets = append(s.sets, &podSet{PodSet: set, resolved: resolved, interPod: s.cluster.newInterPodState(set.Pod, s.snapshot, s.UpTo)})
		s.pods += set.Count
	}
	slices.SortStableFunc(s.sets, func(a, b *podSet) int { return slices.Compare(b.resolved.difficulty(), a.resolved.difficulty()) })
	for i, set := range s.sets {
		set.index = i
	}
	return nil
}

func (s *search) inSet(name string, err error) error {
	if len(s.PodSets) == 1 {
		return err
	}
	return fmt.Errorf("pod set %q: %w", name, err)
}

// difficulty compares greater for a pod that fewer nodes are likely to take.
func (r *resolvedPod) difficulty() []int64 {
	devices, selectors := int64(r.pod.requests.gpus()), int64(len(r.pod.object.Spec.NodeSelector))
	for _, claim := range r.claims {
		for _, request := range claim.requests {
			if claim.extended == "" && len(request) > 0 {
				devices += int64(request[0].count)
				selectors += int64(len(request[0].selectors))
			}
		}
	}
	return []int64{int64(len(r.needs.NodeSelectors)), devices, selectors, r.pod.requests.get(corev1.ResourceCPU), r.pod.requests.get(corev1.ResourceMemory)}
}

// limit gives the search its deadline. Claims that have overrun it before get
// none at all for a while, which leaves them the answers that are remembered.
func (s *search) limit(parent context.Context) (context.Context, func()) {
	var key digest
	for _, set := range s.sets {
		key = key.and(digestOf(set.resolved.needs.Key))
	}
	e := s.cluster.allocator.effortOf(key)
	if e.rest > 0 {
		e.rest--
		ctx, cancel := context.WithCancel(parent)
		cancel()
		return ctx, cancel
	}
	ctx, cancel := context.WithTimeout(parent, s.cluster.allocator.placeDeadline+time.Duration(min(s.pods, 1<<14))*podDeadline)
	return ctx, func() {
		if ctx.Err() == nil {
			e.nextRest = 0
		} else if parent.Err() == nil {
			e.rest = e.nextRest
			e.nextRest = min(max(4*e.nextRest, 4), longestRest)
		}
		cancel()
	}
}

// candidates returns the nodes that have enough free devices for some pod, in the order to try them.
func (s *search) candidates() []*nodeInfo {
	least := -1
	for i, set := range s.sets {
		if free := set.resolved.leastFree(s.snapshot.shared); i == 0 || free < least {
			least = free
		}
	}
	var nodes []*nodeInfo
	for tier := Usable; tier <= s.UpTo; tier++ {
		if inTier := s.ranked(s.snapshot.withFree(tier, least)); nodes == nil {
			nodes = slices.Clip(inTier)
		} else {
			nodes = append(nodes, inTier...)
		}
	}
	return nodes
}

func (s *search) ranked(nodes []*nodeInfo) []*nodeInfo {
	if s.Rank == nil {
		return nodes
	}
	// Ranks are few, so this is quicker than sorting.
	type group struct {
		rank  int
		nodes []*nodeInfo
	}
	var groups []group
	for _, info := range nodes {
		rank := s.Rank(info.node)
		i, found := slices.BinarySearchFunc(groups, rank, func(g group, rank int) int { return cmp.Compare(g.rank, rank) })
		if !found {
			groups = slices.Insert(groups, i, group{rank: rank})
		}
		groups[i].nodes = append(groups[i].nodes, info)
	}
	result := make([]*nodeInfo, 0, len(nodes))
	for _, g := range groups {
		result = append(result, g.nodes...)
	}
	return result
}

// checkNode applies the filters that no plan can change.
func (s *search) checkNode(set *podSet, info *nodeInfo) fitError {
	if misfit := s.cluster.checkStatic(info.staticInfo, set.Pod); !misfit.none() {
		return misfit
	}
	if misfit := set.resolved.checkVolumes(info.node); !misfit.none() {
		return misfit
	}
	if s.Eligible != nil {
		if why := s.Eligible(info.node, info.tier, set.Pod); why != "" {
			return fitError{cause: ineligible, subject: why}
		}
	}
	return fitError{}
}
