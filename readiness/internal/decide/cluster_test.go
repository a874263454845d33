package decide

import (
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/gpugate/gpugate/api/v1alpha1"
	"github.com/gpugate/gpugate/internal/gpureport"
)

// Everything in these tests is created at epoch, unless it says otherwise.
var epoch = time.Date(2026, 1, 1, 0, 0, 0, 0, time.UTC)

type (
	spec       = v1alpha1.ReadinessRuleSpec
	ruleOption = func(*spec)
	nodeOption = func(*corev1.Node)
)

func noSchedule(key string) corev1.Taint {
	return corev1.Taint{Key: key, Effect: corev1.TaintEffectNoSchedule}
}

// gpuRule lifts the taint "startup" when the condition "GPU" is True, and marks failures with "sick".
func gpuRule(name string, options ...ruleOption) v1alpha1.ReadinessRule {
	r := v1alpha1.ReadinessRule{
		ObjectMeta: metav1.ObjectMeta{Name: name, UID: types.UID(name), CreationTimestamp: metav1.NewTime(epoch)},
		Spec: spec{
			NodeSelector:   metav1.LabelSelector{MatchLabels: map[string]string{"gpu": "true"}},
			Conditions:     []v1alpha1.ConditionRequirement{{Type: "GPU", RequiredStatus: "True"}},
			Taint:          noSchedule("startup"),
			UnhealthyTaint: new(noSchedule("sick")),
			MaxUnhealthy:   new(intstr.FromString("20%")),
			RecoverAfter:   &metav1.Duration{Duration: 10 * time.Second},
			StaleAfter:     &metav1.Duration{},
			StartupTimeout: &metav1.Duration{Duration: 30 * time.Minute},
		},
	}
	for _, option := range options {
		option(&r.Spec)
	}
	return r
}

func continuous(s *spec)     { s.EnforcementMode = v1alpha1.EnforcementContinuous }
func anyOf(s *spec)          { s.ConditionPolicy = v1alpha1.ConditionPolicyAnyOf }
func dryRun(s *spec)         { s.DryRun = true }
func requireDevices(s *spec) { s.RequireDevices = true }
func deletesNodes(s *spec)   { s.OnStartupTimeout = v1alpha1.StartupTimeoutDeleteNode }
func expiresIn5m(s *spec)    { s.StaleAfter.Duration = 5 * time.Minute }
func badSelector(s *spec) {
	s.NodeSelector.MatchLabels = map[string]string{"a b": "", "c d": "", "e f": ""}
}

func alsoNet(s *spec) {
	s.Conditions = append(s.Conditions, v1alpha1.ConditionRequirement{Type: "Net", RequiredStatus: "True"})
}

func onlyNet(s *spec) { s.Conditions[0].Type = "Net" }

func defaultsTo(status corev1.ConditionStatus) ruleOption {
	return func(s *spec) { s.Conditions[0].DefaultStatus = status }
}

func maxUnhealthy(value string) ruleOption {
	return func(s *spec) { s.MaxUnhealthy = new(intstr.Parse(value)) }
}

func lifts(key string) ruleOption     { return func(s *spec) { s.Taint.Key = key } }
func marksWith(key string) ruleOption { return func(s *spec) { s.UnhealthyTaint.Key = key } }

func gpuNode(name string, options ...nodeOption) corev1.Node {
	n := corev1.Node{ObjectMeta: metav1.ObjectMeta{
		Name: name, UID: types.UID(name), CreationTimestamp: metav1.NewTime(epoch),
		Labels: map[string]string{"gpu": "true"},
	}}
	for _, option := range options {
		option(&n)
	}
	return n
}

func gpuNodes(prefix string, count int, options ...nodeOption) []corev1.Node {
	nodes := make([]corev1.Node, count)
	for i := range nodes {
		nodes[i] = gpuNode(fmt.Sprint(prefix, i), options...)
	}
	return nodes
}

var (
	starting = tainted("startup")
	healthy  = reports("GPU", "True", 0)
	broken   = reports("GPU", "False", 0)
	paused   = reportsUnknown(v1alpha1.ReasonPaused)
	ignored  = annotated(v1alpha1.AnnotationIgnoreHealth, "true")
)

func tainted(key string) nodeOption {
	return func(n *corev1.Node) { n.Spec.Taints = append(n.Spec.Taints, noSchedule(key)) }
}

func annotated(key, value string) nodeOption {
	return func(n *corev1.Node) { metav1.SetMetaDataAnnotation(&n.ObjectMeta, key, value) }
}

// markedBy gives the node the taint "sick" as that rule would have.
func markedBy(rule string) nodeOption {
	return func(n *corev1.Node) {
		tainted("sick")(n)
		n.Spec.Taints[len(n.Spec.Taints)-1].TimeAdded = new(metav1.NewTime(epoch))
		annotated(v1alpha1.AnnotationUnhealthyTaints, `{"`+rule+`":"sick:NoSchedule"}`)(n)
	}
}

// reports sets a condition, with a heartbeat that long after epoch.
func reports(conditionType corev1.NodeConditionType, status corev1.ConditionStatus, at time.Duration) nodeOption {
	return func(n *corev1.Node) {
		n.Status.Conditions = append(
			slices.DeleteFunc(n.Status.Conditions, func(c corev1.NodeCondition) bool { return c.Type == conditionType }),
			corev1.NodeCondition{Type: conditionType, Status: status, LastHeartbeatTime: metav1.NewTime(epoch.Add(at))})
	}
}

// probed makes a rule wait for the probe's own condition.
func probed(s *spec) { s.Conditions[0].Type = v1alpha1.ConditionGPUReady }

// probeSays sets the probe's condition and its report.
func probeSays(status corev1.ConditionStatus, report gpureport.Report) nodeOption {
	return func(n *corev1.Node) {
		reports(v1alpha1.ConditionGPUReady, status, 0)(n)
		delete(n.Annotations, v1alpha1.AnnotationGPUReport)
		if encoded := report.Encode(); encoded != "" {
			annotated(v1alpha1.AnnotationGPUReport, encoded)(n)
		}
	}
}

func reportsUnknown(reason string) nodeOption {
	return func(n *corev1.Node) {
		probeSays("Unknown", gpureport.Report{})(n)
		findCondition(n, v1alpha1.ConditionGPUReady).Reason = reason
	}
}

func labelled(key, value string) nodeOption { return func(n *corev1.Node) { n.Labels[key] = value } }

// cluster carries out plans as the API server and the reconciler would.
type cluster struct {
	rules  []v1alpha1.ReadinessRule
	nodes  []corev1.Node
	slices []resourcev1.ResourceSlice

	taintRules []resourcev1.DeviceTaintRule
	// noTaintRules makes it a cluster that does not serve them, and fenceErr one that refuses them.
	noTaintRules bool
	fenceErr     error

	nextDeletion time.Time
	last         Plan
}

// pass decides that long after epoch, and makes the changes.
func (c *cluster) pass(at time.Duration) Plan {
	in := Input{
		Now: epoch.Add(at), Rules: c.rules, Nodes: c.nodes, Memory: c.last.Memory, NextDeletion: c.nextDeletion,
		ServesTaintRules: !c.noTaintRules, TaintRules: slices.Clone(c.taintRules), FenceErrors: map[string]error{},
	}
	for i := range c.slices {
		in.Slices = append(in.Slices, *CompactSlice(CompactSlice(&c.slices[i])))
	}
	for _, fence := range c.last.Fences {
		in.FenceErrors[fence.Node.Name] = c.fenceErr
	}
	c.last = Decide(in)
	for _, change := range c.last.Changes {
		change.Node.Spec.Taints = change.Taints
		for key, value := range change.Annotations {
			delete(change.Node.Annotations, key)
			if value != "" {
				annotated(key, value)(change.Node)
			}
		}
	}
	for _, rule := range c.last.Unfences {
		c.deleteTaintRule(rule.Name)
	}
	for _, fence := range c.last.Fences {
		if c.fenceErr == nil {
			c.deleteTaintRule(fence.Name)
			meta := metav1.ObjectMeta{Name: fence.Name, OwnerReferences: []metav1.OwnerReference{{UID: fence.Node.UID}}}
			c.taintRules = append(c.taintRules, resourcev1.DeviceTaintRule{ObjectMeta: meta, Spec: fence.Spec()})
		}
	}
	for i := range c.rules {
		c.rules[i].Status = c.last.Statuses[c.rules[i].Name]
	}
	return c.last
}

func (c *cluster) deleteTaintRule(name string) {
	c.taintRules = slices.DeleteFunc(c.taintRules, func(rule resourcev1.DeviceTaintRule) bool { return rule.Name == name })
}

// settle makes a pass, and those that its changes would set off.
func (c *cluster) settle(at time.Duration) Plan {
	for range 4 {
		c.pass(at)
	}
	return c.pass(at)
}

func taintKeys(n corev1.Node) string {
	var keys []string
	for _, taint := range n.Spec.Taints {
		keys = append(keys, taint.Key)
	}
	return strings.Join(keys, " ")
}

func (c *cluster) namesWith(key string) string {
	var names []string
	for _, n := range c.nodes {
		if slices.Contains(strings.Fields(taintKeys(n)), key) {
			names = append(names, n.Name)
		}
	}
	return strings.Join(names, " ")
}

func reasons(plan Plan) string {
	var events []Event
	for _, change := range plan.Changes {
		events = append(events, change.Events...)
	}
	var words []string
	for _, event := range append(events, plan.Warnings...) {
		words = append(words, string(event.Reason))
	}
	return strings.Join(words, " ")
}
