package placement

import (
	"cmp"
	"context"
	"fmt"
	"slices"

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
	// Rank, if set, orders the nodes of a tier, lowest first. The pods' preferences
	// break ties, and then fullest first.
	Rank func(node *corev1.Node) int
	// Limits bound what the plan as a whole may use.
	Limits []Limit
	// KnownValid saves the look at every node that tells a broken claim from a full cluster.
	KnownValid bool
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
	// TimedOut is true when the search ran out of steps, on some node or in all, so that
	// no fit proves nothing. What it found is remembered, and the next goes on from there.
	TimedOut bool
	// OverLimit names a Limit that refused a pod on a node where it fitted.
	OverLimit string
	// LacksHostCapacity is false if the end of a pod that has no devices could not change the result.
	LacksHostCapacity bool
	// Steps is the effort that Place spent, in units of very roughly a microsecond. It
	// follows from the calls that the Cluster has had, and not from the machine's speed.
	Steps int

	best *candidatePlan
}

// search is one call of Place.
type search struct {
	Request
	cluster  *Cluster
	snapshot *snapshot
	budget   *budget
	sets     []*podSet // hardest first
	pods     int
	// initialPreferences are by set, and nil in a search that only packs.
	initialPreferences []*preferenceState

	// timedOut is true if the steps ran out on some node, and ranOut if they did in all.
	timedOut, ranOut  bool
	overLimit         string
	lacksHostCapacity bool
}

type podSet struct {
	PodSet
	index    int // in search.sets
	resolved *resolvedPod
	// interPod is nil until search.interPodOf needs it.
	interPod *interPodState
}

// Place finds nodes for the request. It leaves the view as it was, even if it panics.
func (v *View) Place(ctx context.Context, request Request) *Result {
	ctx, cancel := context.WithTimeout(ctx, placeDeadline)
	defer cancel()
	allocator := v.cluster.allocator
	start := allocator.steps
	s := &search{Request: request, cluster: v.cluster, snapshot: v.current()}
	s.UpTo = min(s.UpTo, New)
	// Bringing the view up to date counts as steps, but must not use up the search's.
	s.budget = allocator.newBudget(ctx, s.snapshot.stepLimit(0))
	s.budget.spend(1)
	result := s.run()
	result.Steps = allocator.steps - start
	return result
}

func (s *search) run() *Result {
	if err := s.prepare(); err != nil {
		return &Result{Invalid: err}
	}
	best := s.placeInDomains()
	result := &Result{Fits: best.fits(), Assignments: best.assignments, best: best}
	if !result.Fits && !s.KnownValid {
		result.Invalid = s.checkSelectors(best)
	}
	if !best.complete() {
		s.cluster.awaited.addPods(s.sets)
		s.ranOut = s.budget.exhausted()
		result.TimedOut = s.timedOut || s.ranOut
		result.OverLimit = s.overLimit
		result.LacksHostCapacity = s.lacksHostCapacity || slices.ContainsFunc(s.sets, func(set *podSet) bool { return len(set.resolved.volumes) > 0 })
	}
	if result.Fits {
		result.best = s.honorPreferences(best)
		result.Assignments = result.best.assignments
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
		s.sets = append(s.sets, &podSet{PodSet: set, resolved: resolved})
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

// interPodOf returns how the pods that were there before the search bear on the set.
// That can take a look at every pod, so it waits until some node has the capacity.
func (s *search) interPodOf(set *podSet) *interPodState {
	if set.interPod == nil {
		set.interPod = s.cluster.newInterPodState(set.Pod, s.snapshot, s.UpTo)
	}
	return set.interPod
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
	s.budget.spend(len(nodes) / 4)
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
	if misfit := s.cluster.filter.checkStatic(info.staticInfo, set.Pod); !misfit.none() {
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
