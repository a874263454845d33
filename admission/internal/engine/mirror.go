package engine

import (
	"fmt"
	"maps"
	"slices"
	"sort"
	"strings"

	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"

	"github.com/gpugate/gpugate/admission/internal/placement"
	"github.com/gpugate/gpugate/admission/internal/quota"
	"github.com/gpugate/gpugate/admission/internal/scaleup"
	"github.com/gpugate/gpugate/api/v1alpha1"
)

// askAutoscaler serves a job that no pool of a known shape can: placeholders mirror
// its pods, and the autoscaler works out the nodes.
func (c *cycle) askAutoscaler(d *demand, scopes []scope, m *miss) (verdict, bool) {
	if m.beyondQuota || m.poolRefused {
		return verdict{}, false
	}
	sc, found := c.scopeToMirror(d, scopes, m)
	if !found {
		return verdict{}, false
	}
	var from source
	if sc.pool != nil {
		from.pool = sc.pool.Name
	}

	result := c.place(c.ctx, d, search{room: c.future, upTo: placement.Starting}, []scope{sc})
	slots := result.Assignments
	if result.Invalid != nil {
		return refusal(v1alpha1.ReasonInvalid, result.Invalid.Error()), true
	}
	if !result.Fits && (m.overQuota || d.scaleUpMethod() == v1alpha1.ScaleUpNone) {
		return verdict{}, false
	}
	mirror := c.newMirror(d, sc)
	counts, charge := countsOf(d, slots), c.chargeForSlots(d, slots)
	if !result.Fits {
		if counts, charge = c.withinHeadroom(d, mirror, m); counts == nil {
			return verdict{}, false
		}
	}
	unplanned := max(0, sum(counts)-len(slots))
	if sc.pool != nil && unplanned > 0 {
		switch room := sc.pool.Room(c.asked[from.pool], unplanned); {
		case room == 0:
			m.remarks = append(m.remarks, fmt.Sprintf("pool %s is at its maxNodes", from.pool))
			return verdict{}, false
		case room < unplanned:
			// Each pod may take a node. One node shows the shape, and so whether all would fit.
			counts, unplanned = withOneMore(countsOf(d, slots), counts), 1
		}
	}
	if remark := c.signalMirror(d, mirror, from, counts, slots); remark != "" {
		m.remarks = append(m.remarks, remark)
		return verdict{}, false
	}

	if sc.pool != nil {
		c.asked[from.pool] += unplanned
	}

	// The misfit is worked out before the holds below change the view.
	var cause string
	if unplanned > 0 && (c.explain || d.waitReason() != v1alpha1.ReasonScalingUp) {
		remarked := m.with()
		cause = "; " + remarked.text()
	}
	v := c.awaitNodes(d, from, slots, charge, unplanned)
	v.message = says(v.text() + cause)
	return v, true
}

// scopeToMirror returns any node, or else the first of the queue's pools whose shape is unknown.
func (c *cycle) scopeToMirror(d *demand, scopes []scope, m *miss) (scope, bool) {
	if len(d.queue.Spec.Pools) == 0 {
		scopes = []scope{{}}
	}
	for _, sc := range scopes {
		var from source
		if sc.pool != nil {
			if from.pool = sc.pool.Name; sc.pool.Shape != nil {
				continue
			}
			m.remarks = append(m.remarks, fmt.Sprintf("the shape of pool %s is unknown", from.pool))
		}
		if failure := d.failureAt(from); failure != nil && c.now.Before(failure.NotBefore.Time) {
			c.noteFailure(failure, m)
			continue
		}
		return sc, true
	}
	return scope{}, false
}

func (c *cycle) newMirror(d *demand, sc scope) *scaleup.Mirror {
	mirror := &scaleup.Mirror{
		Key:         scaleup.JobKey(d.uid),
		StartupKeys: c.scale.startupKeys,
		SameLabel:   d.requireSame,
		Served:      func(class string) bool { return c.cluster.ServedLocally(c.ctx, class) },
		ClassBehind: c.classBehind,
	}
	if sc.pool != nil {
		mirror.Within = sc.pool.Spec.NodeSelector
	}
	// Placeholders tolerate startup taints, so they would fit on nodes that will never start.
	for _, node := range slices.Concat(c.scale.starting, c.scale.broken) {
		if slices.ContainsFunc(node.Spec.Taints, c.classifier.IsStartupTaint) && (!c.isArriving(node, d.scaleUp) || slices.Contains(c.scale.broken, node)) {
			mirror.Excluded = append(mirror.Excluded, node)
		}
	}
	return mirror
}

// classBehind returns the DeviceClass that provides an extended resource, unless
// some node has that resource from a device plugin.
func (c *cycle) classBehind(name corev1.ResourceName) string {
	if class, ok := strings.CutPrefix(string(name), resourcev1.ResourceDeviceClassPrefix); ok {
		return class
	}
	classes := slices.Sorted(maps.Keys(c.extendedResources))
	i := slices.IndexFunc(classes, func(class string) bool { return c.extendedResources[class] == string(name) })
	if i < 0 {
		return ""
	}
	for _, node := range c.nodes {
		if quantity := node.Status.Allocatable[name]; !quantity.IsZero() {
			return ""
		}
	}
	return classes[i]
}

// withinHeadroom returns how many pods of each set to ask for, or nil if the quota
// has no room even for the fewest. It steers placeholders away from the nodes of
// quotas that are full.
func (c *cycle) withinHeadroom(d *demand, mirror *scaleup.Mirror, m *miss) ([]int, *quota.Charge) {
	ledger := c.future.ledger
	fewest := d.likely(minimum)
	full := ledger.Exceeded(fewest)
	for _, q := range full {
		if len(q.Nodes) == 0 || !hasOtherQuota(ledger, fewest, q, full) {
			m.verdict = c.overQuota(d, q, ledger)
			return nil, nil
		}
		mirror.Outside = append(mirror.Outside, q.Nodes)
	}

	// A job that is not a gang asks for as many more as there is quota for.
	var spare int
	for _, set := range d.podSets {
		spare = max(spare, set.Count-set.Min)
	}
	with := func(more int) func(placement.PodSet) int {
		return func(set placement.PodSet) int { return min(set.Count, set.Min+more) }
	}
	more := sort.Search(spare, func(more int) bool { return len(ledger.Exceeded(d.likely(with(more+1)))) > len(full) })
	counts := make([]int, len(d.podSets))
	for i, set := range d.podSets {
		counts[i] = with(more)(set)
	}
	charge := d.likely(with(more))
	charge.Exempt = full
	return counts, charge
}

// hasOtherQuota reports whether the job could go under another quota of the same resource.
func hasOtherQuota(ledger *quota.Ledger, charge *quota.Charge, q *quota.Quota, full []*quota.Quota) bool {
	return slices.ContainsFunc(q.Queue.Quotas, func(other *quota.Quota) bool {
		return other.Resource == q.Resource && len(other.Nodes) > 0 && !slices.Contains(full, other) && ledger.Cost(other, charge) > 0
	})
}

func countsOf(d *demand, slots []placement.Assignment) []int {
	counts := make([]int, len(d.podSets))
	for _, slot := range slots {
		counts[slices.IndexFunc(d.podSets, func(set placement.PodSet) bool { return set.Name == slot.PodSet })]++
	}
	return counts
}

// withOneMore adds a pod to the last set that has fewer than wanted, since launchers come first.
func withOneMore(counts, wanted []int) []int {
	for i := range slices.Backward(counts) {
		if counts[i] < wanted[i] {
			counts[i]++
			break
		}
	}
	return counts
}

func sum(counts []int) (total int) {
	for _, count := range counts {
		total += count
	}
	return total
}

// signalMirror adds the job's own signal, or says why it cannot.
func (c *cycle) signalMirror(d *demand, mirror *scaleup.Mirror, from source, counts []int, planned []placement.Assignment) (remark string) {
	signal := &scaleup.Signal{Key: mirror.Key, Pool: from.pool}
	switch d.scaleUpMethod() {
	case v1alpha1.ScaleUpNone:
		return ""
	case v1alpha1.ScaleUpProvisioningRequest:
		// Unlike placeholders, a request is answered once, so it asks for only what is missing.
		signal.Request = scaleup.NewRequest(d.queue.Spec.ScaleUp, from.pool, counts, nodeNames(mirror.Excluded))
		counts = slices.Clone(counts)
		for i, count := range countsOf(d, planned) {
			counts[i] = max(0, counts[i]-count)
		}
		for _, slot := range planned {
			mirror.Excluded = append(mirror.Excluded, c.nodes[slot.Node])
		}
	}
	for i, set := range d.podSets {
		signal.Groups = append(signal.Groups, mirror.Group(set.Pod.Object(), d.needs[i], counts[i]))
	}
	return c.addJobSignal(signal)
}

func nodeNames(nodes []*corev1.Node) []string {
	names := make([]string, len(nodes))
	for i, node := range nodes {
		names[i] = node.Name
	}
	slices.Sort(names)
	return names
}
