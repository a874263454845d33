// Package decide turns nodes and ReadinessRules into taint changes, events and
// rule statuses. It has no client and no clock.
//
// It judges the whole cluster at once, because maxUnhealthy, the status counts
// and the choice of a node to delete are all facts about the fleet.
package decide

import (
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"

	"github.com/gpugate/gpugate/api/v1alpha1"
	"github.com/gpugate/gpugate/internal/gpureport"
	"github.com/gpugate/gpugate/internal/nodestate"
)

// Input is the cluster at one moment. Decide changes none of it.
type Input struct {
	Now time.Time
	// Rules are as the API server returns them, with their defaults filled in.
	Rules []v1alpha1.ReadinessRule
	Nodes []corev1.Node
	// Slices have been through CompactSlice.
	Slices []resourcev1.ResourceSlice

	// ServesTaintRules is set if the cluster has DeviceTaintRules.
	ServesTaintRules bool
	// TaintRules are those that have LabelFence.
	TaintRules []resourcev1.DeviceTaintRule
	// FenceErrors says, by the node's name, why its DeviceTaintRules could not be written.
	FenceErrors map[string]error

	// Memory is that of the previous Plan, if there was one.
	Memory Memory
	// NextDeletion is the earliest time at which a node may be deleted.
	NextDeletion time.Time
}

// Plan is what should happen to the cluster.
type Plan struct {
	// Changes has at most one entry for each node.
	Changes []Change
	// Fences are the DeviceTaintRules to create or correct, and Unfences those to delete.
	Fences   []Fence
	Unfences []*resourcev1.DeviceTaintRule
	// Deletion is a stuck node to delete, which is not among Changes.
	Deletion *Event
	// Warnings describe lasting states, and recur in every Plan while those last.
	Warnings []Event
	// Statuses are by rule name. They describe the nodes as they are, not as
	// Changes will leave them, so a write that fails is never reported as done.
	Statuses map[string]v1alpha1.ReadinessRuleStatus
	// Wake is when time alone may change the Plan. Zero means never.
	Wake   time.Time
	Memory Memory
}

// Change is one write to a node.
type Change struct {
	Node   *corev1.Node
	Taints []corev1.Taint
	// Annotations has a value for each of NodeAnnotations. Empty removes it.
	Annotations map[string]string
	// Events are due once the write has succeeded.
	Events []Event
}

// NodeAnnotations are those that a Change writes.
var NodeAnnotations = []string{v1alpha1.AnnotationUnhealthyTaints, v1alpha1.AnnotationFencedGPUs, v1alpha1.AnnotationHeldBack}

// Event is something to tell about a node.
type Event struct {
	Node    *corev1.Node
	Rule    string
	Reason  Reason
	Message string
	// Startup is the time from the node's creation to StartupTaintLifted. It is
	// zero for a node that had been running before.
	Startup time.Duration
}

// Reason is the reason of an Event.
type Reason string

// Reasons of events that come with a write.
const (
	StartupTaintLifted    Reason = "StartupTaintLifted"
	StartupTimeout        Reason = "StartupTimeout"
	StuckNodeDeleted      Reason = "StuckNodeDeleted"
	UnhealthyTaintAdded   Reason = "UnhealthyTaintAdded"
	UnhealthyTaintRemoved Reason = "UnhealthyTaintRemoved"
	GPUFenced             Reason = "GPUFenced"
	GPUUnfenced           Reason = "GPUUnfenced"
)

// Reasons of warnings. StartupTimeout is one too, for a node that is not tainted for it.
const (
	ConditionStale      Reason = "ConditionStale"
	MaxUnhealthyReached Reason = v1alpha1.ReasonMaxUnhealthyReached
	TaintEffectMismatch Reason = "TaintEffectMismatch"
)

// pass is the state of one call to Decide.
type pass struct {
	Input
	plan  Plan
	rules []*rule
	// pools holds, by the node's name, the pools of GPUs that the scheduler would allocate from.
	pools map[string][]*pool
	// doomed are stuck nodes that are due for deletion.
	doomed []*verdict
}

// Decide returns the Plan for a cluster.
func Decide(in Input) Plan {
	p := pass{
		Input: in,
		plan:  Plan{Statuses: map[string]v1alpha1.ReadinessRuleStatus{}, Memory: newMemory(len(in.Nodes))},
		rules: compile(in.Rules),
		pools: completePools(in.Slices),
	}
	p.syncTaintRules()
	nodes := make([]*node, 0, len(in.Nodes))
	for i := range in.Nodes {
		if in.Nodes[i].DeletionTimestamp == nil {
			nodes = append(nodes, p.judge(&in.Nodes[i]))
		}
	}
	for _, r := range p.rules {
		p.taintWithinLimit(r)
		p.plan.Statuses[r.Name] = p.finalStatus(r)
	}
	for _, n := range nodes {
		if change, changed := n.change(in.Now); changed {
			p.plan.Changes = append(p.plan.Changes, change)
		}
	}
	p.chooseDeletion()
	return p.plan
}

// reached reports whether the time has come, and otherwise asks to be woken at it.
func (p *pass) reached(t time.Time) bool {
	if !p.Now.Before(t) {
		return true
	}
	if p.plan.Wake.IsZero() || t.Before(p.plan.Wake) {
		p.plan.Wake = t
	}
	return false
}

func (p *pass) warn(v *verdict, reason Reason, format string, args ...any) {
	if !v.rule.Spec.DryRun {
		p.plan.Warnings = append(p.plan.Warnings, v.event(reason, format, args...))
	}
}

// verdict is one rule's view of one node.
type verdict struct {
	rule *rule
	node *node
	health
	// history is stored in the next Memory, so changes to it last.
	history *history
	// confinedTo holds the failed GPUs, if fencing them is all that the failure calls for.
	confinedTo []gpureport.Failure
}

func (v *verdict) event(reason Reason, format string, args ...any) Event {
	return newEvent(v.node.Node, v.rule.Name, reason, fmt.Sprintf(format, args...))
}

func newEvent(n *corev1.Node, rule string, reason Reason, message string) Event {
	return Event{Node: n, Rule: rule, Reason: reason, Message: "ReadinessRule " + rule + ": " + message}
}

// judge applies every rule to one node.
func (p *pass) judge(object *corev1.Node) *node {
	n := newNode(object)
	boot := p.Memory.boots[n.UID].observe(object)
	p.plan.Memory.boots[n.UID] = boot
	ranWithout := p.Memory.ranWithout[n.UID]

	var selecting []*rule
	var starting []*verdict
	for _, r := range p.rules {
		if r.invalid != nil {
			// A typo in a rule must not put broken nodes back in service.
			n.keepTaintOf(r)
			n.keepFencesOf(r)
			continue
		}
		if !r.selects(object) {
			continue
		}
		selecting = append(selecting, r)
		key := historyKey{node: n.UID, rule: r.UID}
		v := &verdict{rule: r, node: n, health: p.health(r, object, boot), history: p.Memory.recall(key)}
		p.plan.Memory.histories[key] = v.history
		r.status.Nodes++
		if len(v.stale) > 0 {
			r.status.Stale++
			p.warn(v, ConditionStale, "%s", joined(v.stale))
		}
		ran := slices.Contains(ranWithout, r.Spec.Taint.Key)
		if taint := n.find(&r.Spec.Taint); taint != nil {
			v.history.hasRun = v.history.hasRun || ran
			p.judgeStarting(v, taint)
			starting = append(starting, v)
		} else if nodestate.IsUnregistered(object) {
			r.status.Starting++
		} else {
			p.judgeRunning(v)
			if !ran {
				ranWithout = append(slices.Clip(ranWithout), r.Spec.Taint.Key)
			}
		}
	}
	p.plan.Memory.ranWithout[n.UID] = ranWithout
	noteOverlaps(selecting)
	p.lift(starting)
	return n
}
