package decide

import (
	"encoding/json"
	"maps"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/gpugate/gpugate/api/v1alpha1"
	"github.com/gpugate/gpugate/internal/gpureport"
)

// node is a Node and what the rules want done to it.
type node struct {
	*corev1.Node
	// owners are the unhealthy taints that gpugate has on the node, by rule name.
	// One that no rule asks for again in wanted comes off. That is all it takes
	// to clean up after a rule that was deleted, narrowed or turned off.
	owners, wanted map[string]corev1.Taint
	// fenced and wantedFences are the same for single GPUs.
	fenced, wantedFences map[string][]gpureport.Failure
	// heldBackBy names the rules that only maxUnhealthy keeps from acting on the node.
	heldBackBy []string
	// recovered names the rules that give up their taint because they are met.
	recovered []string
	lifted    []corev1.Taint
	events    []Event
}

func newNode(object *corev1.Node) *node {
	n := &node{Node: object, fenced: gpureport.FencedByRule(object)}
	annotation := object.Annotations[v1alpha1.AnnotationUnhealthyTaints]
	var record map[string]string
	if annotation == "" || json.Unmarshal([]byte(annotation), &record) != nil {
		return n
	}
	n.owners = map[string]corev1.Taint{}
	for rule, text := range record {
		for _, taint := range object.Spec.Taints {
			// A kubelet may write its node's annotations but not its taints, so
			// the record is believed only of a taint that gpugate could have added.
			if taint.ToString() == text && taint.TimeAdded != nil && taint.Effect != corev1.TaintEffectNoExecute {
				n.owners[rule] = taint
			}
		}
	}
	return n
}

func (n *node) ignoresHealth() bool {
	value, set := n.Annotations[v1alpha1.AnnotationIgnoreHealth]
	return set && value != "false"
}

// find returns the node's taint with the same key and effect, or nil.
func (n *node) find(taint *corev1.Taint) *corev1.Taint {
	if i := slices.IndexFunc(n.Spec.Taints, matching(taint)); i >= 0 {
		return &n.Spec.Taints[i]
	}
	return nil
}

// gains reports whether some rule wants the taint on the node.
func (n *node) gains(taint *corev1.Taint) bool { return holds(n.wanted, taint) }

// taint asks for the rule's unhealthy taint, with an event if that is news. It
// returns false if someone else has put the taint there: it stays theirs to remove.
func (n *node) taint(r *rule, event Event) bool {
	taint := r.Spec.UnhealthyTaint
	if n.find(taint) != nil && !holds(n.owners, taint) {
		return false
	}
	n.want(r.Name, *taint)
	if owned, ok := n.owners[r.Name]; !ok || !owned.MatchTaint(taint) {
		n.events = append(n.events, event)
	}
	return true
}

// keepTaintOf keeps whatever taint the rule has on the node.
func (n *node) keepTaintOf(r *rule) {
	if taint, ok := n.owners[r.Name]; ok {
		n.want(r.Name, taint)
	}
}

func (n *node) want(rule string, taint corev1.Taint) {
	if n.wanted == nil {
		n.wanted = map[string]corev1.Taint{}
	}
	n.wanted[rule] = taint
}

// keepFencesOf keeps whatever GPUs the rule has fenced on the node.
func (n *node) keepFencesOf(r *rule) {
	for _, failure := range n.fenced[r.Name] {
		n.fence(r, failure)
	}
}

func (n *node) fence(r *rule, failure gpureport.Failure) {
	if n.wantedFences == nil {
		n.wantedFences = map[string][]gpureport.Failure{}
	}
	n.wantedFences[r.Name] = append(n.wantedFences[r.Name], failure)
}

// lift asks to remove the rule's startup taint, and with it any mark of being stuck.
func (n *node) lift(r *rule, event Event) {
	if !slices.ContainsFunc(n.lifted, matching(&r.Spec.Taint)) {
		n.lifted = append(n.lifted, r.Spec.Taint)
		n.events = append(n.events, event)
	}
	n.recovered = append(n.recovered, r.Name)
}

// change returns the one write that gives every rule its way.
func (n *node) change(now time.Time) (change Change, changed bool) {
	annotated := slices.ContainsFunc(NodeAnnotations, func(key string) bool { return n.Annotations[key] != "" })
	if len(n.lifted)+len(n.wanted)+len(n.wantedFences)+len(n.heldBackBy) == 0 && !annotated {
		return Change{}, false
	}
	taints := slices.DeleteFunc(slices.Clone(n.Spec.Taints), func(t corev1.Taint) bool {
		return slices.ContainsFunc(n.lifted, matching(&t)) || holds(n.owners, &t) && !n.gains(&t)
	})
	record := map[string]string{}
	for _, rule := range slices.Sorted(maps.Keys(n.wanted)) {
		taint := n.wanted[rule]
		i := slices.IndexFunc(taints, matching(&taint))
		if i < 0 {
			taint.TimeAdded = new(metav1.NewTime(now))
			i = len(taints)
			taints = append(taints, taint)
		}
		record[rule] = taints[i].ToString()
	}

	change = Change{
		Node: n.Node, Taints: taints, Events: slices.Concat(n.events, n.removalEvents(), n.unfenceEvents()),
		Annotations: map[string]string{
			v1alpha1.AnnotationUnhealthyTaints: encode(record),
			v1alpha1.AnnotationFencedGPUs:      encode(n.wantedFences),
			v1alpha1.AnnotationHeldBack:        strings.Join(n.heldBackBy, ","),
		},
	}
	differs := func(key string) bool { return change.Annotations[key] != n.Annotations[key] }
	return change, slices.ContainsFunc(NodeAnnotations, differs) || !slices.Equal(taints, n.Spec.Taints)
}

// encode returns an annotation's value, which is empty for an empty record.
func encode[T any](byRule map[string]T) string {
	if len(byRule) == 0 {
		return ""
	}
	encoded, _ := json.Marshal(byRule) // Strings always encode.
	return string(encoded)
}

func (n *node) unfenceEvents() []Event {
	var events []Event
	for _, rule := range slices.Sorted(maps.Keys(n.fenced)) {
		for _, failure := range n.fenced[rule] {
			if _, kept := gpureport.Find(n.wantedFences[rule], failure.GPU); !kept {
				events = append(events, newEvent(n.Node, rule, GPUUnfenced, "no longer fences "+failure.String()))
			}
		}
	}
	return events
}

func (n *node) removalEvents() []Event {
	var events []Event
	for _, rule := range slices.Sorted(maps.Keys(n.owners)) {
		taint := n.owners[rule]
		recovered := slices.Contains(n.recovered, rule)
		if n.gains(&taint) || recovered && len(n.lifted) > 0 {
			continue
		}
		why := "the rule no longer asks for it"
		if recovered {
			why = "the node has recovered"
		}
		events = append(events, newEvent(n.Node, rule, UnhealthyTaintRemoved, "removed "+taint.Key+": "+why))
	}
	return events
}

func matching(taint *corev1.Taint) func(corev1.Taint) bool {
	return func(other corev1.Taint) bool { return taint.MatchTaint(&other) }
}

func holds(byRule map[string]corev1.Taint, taint *corev1.Taint) bool {
	for _, other := range byRule {
		if taint.MatchTaint(&other) {
			return true
		}
	}
	return false
}
