package v1alpha1

import (
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
)

// ReadinessRule lifts a startup taint from nodes whose conditions are met, and
// marks nodes that never start or that fail later. It never adds the startup taint.
//
// +kubebuilder:object:root=true
// +kubebuilder:resource:scope=Cluster,categories=gpugate
// +kubebuilder:subresource:status
// +kubebuilder:printcolumn:name="Mode",type=string,JSONPath=`.spec.enforcementMode`
// +kubebuilder:printcolumn:name="Nodes",type=integer,JSONPath=`.status.nodes`
// +kubebuilder:printcolumn:name="Ready",type=integer,JSONPath=`.status.ready`
// +kubebuilder:printcolumn:name="Starting",type=integer,JSONPath=`.status.starting`
// +kubebuilder:printcolumn:name="Stuck",type=integer,JSONPath=`.status.stuck`
// +kubebuilder:printcolumn:name="Unhealthy",type=integer,JSONPath=`.status.unhealthy`
// +kubebuilder:printcolumn:name="Failing",type=integer,JSONPath=`.status.failing`
// +kubebuilder:printcolumn:name="Fenced",type=integer,JSONPath=`.status.fenced`,priority=1
// +kubebuilder:printcolumn:name="Unreported",type=integer,JSONPath=`.status.unreported`,priority=1
// +kubebuilder:printcolumn:name="Stale",type=integer,JSONPath=`.status.stale`,priority=1
// +kubebuilder:printcolumn:name="Taint",type=string,JSONPath=`.spec.taint.key`,priority=1
// +kubebuilder:printcolumn:name="Dry Run",type=boolean,JSONPath=`.spec.dryRun`
// +kubebuilder:printcolumn:name="Valid",type=string,JSONPath=`.status.conditions[?(@.type=="Valid")].status`
// +kubebuilder:printcolumn:name="Age",type=date,JSONPath=`.metadata.creationTimestamp`
type ReadinessRule struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	Spec ReadinessRuleSpec `json:"spec"`
	// +optional
	Status ReadinessRuleStatus `json:"status,omitzero"`
}

// ReadinessRuleSpec says which nodes wait for which conditions. The first six
// fields are spelled as in the Node Readiness Controller.
//
// +kubebuilder:validation:XValidation:rule="!has(self.unhealthyTaint) || self.unhealthyTaint.key != self.taint.key",message="taint and unhealthyTaint must have different keys"
type ReadinessRuleSpec struct {
	// NodeSelector chooses the nodes. It may not be empty.
	// +kubebuilder:validation:XValidation:rule="(has(self.matchLabels) && size(self.matchLabels) > 0) || (has(self.matchExpressions) && size(self.matchExpressions) > 0)",message="must not be empty, which would select every node"
	NodeSelector metav1.LabelSelector `json:"nodeSelector"`

	// Conditions are what a node must report.
	// +kubebuilder:validation:MinItems=1
	// +kubebuilder:validation:MaxItems=32
	// +listType=map
	// +listMapKey=type
	Conditions []ConditionRequirement `json:"conditions"`

	// ConditionPolicy says whether all conditions must be met, or any one.
	// +kubebuilder:default=allOf
	// +optional
	ConditionPolicy ConditionPolicy `json:"conditionPolicy,omitempty"`

	// Taint is the startup taint, which nodes must register with. It is matched
	// by key and effect.
	// +kubebuilder:validation:XValidation:rule="size(self.key) <= 253 && self.key.matches('^(([a-z0-9]+([.]|-+))*[a-z0-9]+/)?[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?$')",message="key must be a qualified name such as readiness.k8s.io/gpu"
	// +kubebuilder:validation:XValidation:rule="!has(self.value) || size(self.value) <= 63",message="value must have at most 63 characters"
	// +kubebuilder:validation:XValidation:rule="self.effect in ['NoSchedule', 'PreferNoSchedule', 'NoExecute']",message="effect must be NoSchedule, PreferNoSchedule or NoExecute"
	Taint corev1.Taint `json:"taint"`

	// EnforcementMode says whether nodes are still watched once they have started.
	// +kubebuilder:default=bootstrap-only
	// +optional
	EnforcementMode EnforcementMode `json:"enforcementMode,omitempty"`

	// DryRun only counts what the rule would do, and removes its unhealthyTaint from
	// nodes.
	// +kubebuilder:default=false
	// +optional
	DryRun bool `json:"dryRun,omitempty"`

	// UnhealthyTaint marks a stuck node or, in continuous mode, one that fails later.
	// +kubebuilder:default={key: "status-taint.cluster-autoscaler.kubernetes.io/gpu-unhealthy", effect: NoSchedule}
	// +kubebuilder:validation:XValidation:rule="size(self.key) <= 253 && self.key.matches('^(([a-z0-9]+([.]|-+))*[a-z0-9]+/)?[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?$')",message="key must be a qualified name such as example.com/gpu-unhealthy"
	// +kubebuilder:validation:XValidation:rule="!self.key.startsWith('readiness.k8s.io/') && !self.key.startsWith('startup-taint.cluster-autoscaler.kubernetes.io/')",message="key must not be a startup key: on running nodes those can stop the autoscaler"
	// +kubebuilder:validation:XValidation:rule="!has(self.value) || self.value.matches('^([A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?)?$')",message="value must be a valid label value"
	// +kubebuilder:validation:XValidation:rule="self.effect in ['NoSchedule', 'PreferNoSchedule']",message="effect must be NoSchedule or PreferNoSchedule: health never evicts"
	// +optional
	UnhealthyTaint *corev1.Taint `json:"unhealthyTaint,omitempty"`

	// MaxUnhealthy is the most running nodes to taint or fence, as a count or a
	// percentage, rounded up. Nodes paused for a driver or MIG change do not count.
	// +kubebuilder:default="20%"
	// +kubebuilder:validation:XValidation:rule="type(self) == int ? self >= 0 && self <= 1000000 : self.matches('^(100|[1-9]?[0-9])%$')",message="must be a count from 0 to 1000000, or a percentage from 0% to 100%"
	// +optional
	MaxUnhealthy *intstr.IntOrString `json:"maxUnhealthy,omitempty"`

	// OnGPUFailure says what continuous mode takes out of service when a fault is
	// confined to single GPUs.
	// +kubebuilder:default=TaintNode
	// +optional
	OnGPUFailure GPUFailureAction `json:"onGPUFailure,omitempty"`

	// MaxFencedGPUs is a count, or a percentage of a node's GPUs, rounded up. If
	// more have failed, or all, TaintDevice taints the node. Unset means 25%.
	// +kubebuilder:validation:XValidation:rule="type(self) == int ? self >= 0 && self <= 1000 : self.matches('^(100|[1-9]?[0-9])%$')",message="must be a count from 0 to 1000, or a percentage from 0% to 100%"
	// +optional
	MaxFencedGPUs *intstr.IntOrString `json:"maxFencedGPUs,omitempty"`

	// RecoverAfter is how long an unhealthy node must pass before its taint goes. It
	// doubles with each relapse, up to 64 times.
	// +kubebuilder:default="10s"
	// +kubebuilder:validation:XValidation:rule="duration(self) >= duration('0s') && duration(self) <= duration('24h')",message="must be a duration from 0s to 24h"
	// +optional
	RecoverAfter *metav1.Duration `json:"recoverAfter,omitempty"`

	// RequireDevices also keeps the startup taint until the node advertises GPUs,
	// through a device plugin or in ResourceSlices that agree with its MIG layout.
	// +kubebuilder:default=false
	// +optional
	RequireDevices bool `json:"requireDevices,omitempty"`

	// StaleAfter makes a condition Unknown when it has had no heartbeat for this
	// long, or none since the node rebooted. 0s means never.
	// +kubebuilder:default="0s"
	// +kubebuilder:validation:XValidation:rule="duration(self) >= duration('0s')",message="must be a duration such as 15m"
	// +optional
	StaleAfter *metav1.Duration `json:"staleAfter,omitempty"`

	// StartupTimeout is how long a node may take to meet the rule before it is
	// stuck. 0s means for ever.
	// +kubebuilder:default="30m"
	// +kubebuilder:validation:XValidation:rule="duration(self) >= duration('0s')",message="must be a duration such as 30m"
	// +optional
	StartupTimeout *metav1.Duration `json:"startupTimeout,omitempty"`

	// OnStartupTimeout says what becomes of a stuck node.
	// +kubebuilder:default=Taint
	// +optional
	OnStartupTimeout StartupTimeoutAction `json:"onStartupTimeout,omitempty"`
}

// ConditionRequirement is one node condition and the status that it must have.
type ConditionRequirement struct {
	// Type is the condition's type.
	// +kubebuilder:validation:Type=string
	// +kubebuilder:validation:MinLength=1
	// +kubebuilder:validation:MaxLength=316
	Type corev1.NodeConditionType `json:"type"`

	// RequiredStatus is the status that satisfies the rule.
	// +kubebuilder:validation:Enum=True;False;Unknown
	RequiredStatus corev1.ConditionStatus `json:"requiredStatus"`

	// DefaultStatus stands in while the node lacks the condition. Without it a
	// missing condition is Unknown, and never makes a running node unhealthy.
	// +kubebuilder:validation:Enum=True;False;Unknown
	// +optional
	DefaultStatus corev1.ConditionStatus `json:"defaultStatus,omitempty"`
}

// ConditionPolicy combines a rule's conditions.
// +kubebuilder:validation:Enum=allOf;anyOf
type ConditionPolicy string

// Condition policies.
const (
	ConditionPolicyAllOf ConditionPolicy = "allOf"
	ConditionPolicyAnyOf ConditionPolicy = "anyOf"
)

// EnforcementMode says for how much of a node's life a rule acts.
// +kubebuilder:validation:Enum=bootstrap-only;continuous
type EnforcementMode string

// Enforcement modes.
const (
	// EnforcementBootstrapOnly leaves a node alone once it has started.
	EnforcementBootstrapOnly EnforcementMode = "bootstrap-only"
	// EnforcementContinuous also taints a node that fails later.
	EnforcementContinuous EnforcementMode = "continuous"
)

// GPUFailureAction is what a failed GPU takes out of service.
// +kubebuilder:validation:Enum=TaintNode;TaintDevice
type GPUFailureAction string

// GPU failure actions.
const (
	// GPUFailureTaintNode adds the rule's UnhealthyTaint to the node.
	GPUFailureTaintNode GPUFailureAction = "TaintNode"
	// GPUFailureTaintDevice fences the GPU and its MIG partitions with
	// DeviceTaintRules where the cluster can, and otherwise taints the node.
	GPUFailureTaintDevice GPUFailureAction = "TaintDevice"
)

// StartupTimeoutAction is what becomes of a node that does not start in time.
// +kubebuilder:validation:Enum=Taint;DeleteNode
type StartupTimeoutAction string

// Startup timeout actions.
const (
	// StartupTimeoutTaint adds the rule's UnhealthyTaint.
	StartupTimeoutTaint StartupTimeoutAction = "Taint"
	// StartupTimeoutDeleteNode adds it too, then deletes the Node at a limited rate.
	StartupTimeoutDeleteNode StartupTimeoutAction = "DeleteNode"
)

// ReadinessRuleStatus counts a rule's nodes. It names none, so its size does not
// grow with the cluster.
type ReadinessRuleStatus struct {
	// ObservedGeneration is the generation that this status describes.
	// +optional
	ObservedGeneration int64 `json:"observedGeneration,omitempty"`

	// Nodes counts all selected nodes.
	// +optional
	Nodes int32 `json:"nodes"`
	// Starting counts nodes with the startup taint.
	// +optional
	Starting int32 `json:"starting"`
	// Stuck counts starting nodes past startupTimeout.
	// +optional
	Stuck int32 `json:"stuck"`
	// Ready counts running nodes that pass.
	// +optional
	Ready int32 `json:"ready"`
	// Unhealthy counts running nodes with unhealthyTaint.
	// +optional
	Unhealthy int32 `json:"unhealthy"`
	// Failing counts running nodes that fail and are not tainted.
	// +optional
	Failing int32 `json:"failing"`
	// Unreported counts running nodes with no condition yet.
	// +optional
	Unreported int32 `json:"unreported"`

	// Stale counts nodes, in any state, whose heartbeat has stopped.
	// +optional
	Stale int32 `json:"stale"`
	// HeldBack counts failing nodes that maxUnhealthy leaves untainted.
	// +optional
	HeldBack int32 `json:"heldBack"`
	// Fenced counts running nodes with GPUs out of service.
	// +optional
	Fenced int32 `json:"fenced"`

	// DryRun is present while the rule is a dry run.
	// +optional
	DryRun *DryRunCounts `json:"dryRun,omitempty"`

	// Conditions are Valid, WithinMaxUnhealthy and, with TaintDevice, CanFence.
	// +listType=map
	// +listMapKey=type
	// +optional
	Conditions []metav1.Condition `json:"conditions,omitempty"`
}

// DryRunCounts says what a rule would do if it were enforced.
type DryRunCounts struct {
	// WouldLift counts startup taints to lift.
	WouldLift int32 `json:"wouldLift"`
	// WouldTaint counts nodes to mark unhealthy.
	WouldTaint int32 `json:"wouldTaint"`
	// WouldFence counts nodes with GPUs to fence.
	// +optional
	WouldFence int32 `json:"wouldFence,omitempty"`
	// WouldDelete counts nodes to delete.
	WouldDelete int32 `json:"wouldDelete"`
}

// A ReadinessRule has the conditions ConditionValid and ConditionWithinMaxUnhealthy.
const (
	// ConditionWithinMaxUnhealthy is False while failing nodes are left untainted
	// because too many others are tainted.
	ConditionWithinMaxUnhealthy = "WithinMaxUnhealthy"

	// ReasonTaintConflict says that another rule lays claim to the same taint.
	ReasonTaintConflict = "TaintConflict"
	// ReasonMaxUnhealthyReached is the reason of WithinMaxUnhealthy=False.
	ReasonMaxUnhealthyReached = "MaxUnhealthyReached"
)

// ReasonUndecodable is the reason of Valid=False on a stored object that the controller cannot read.
const ReasonUndecodable = "Undecodable"

// The condition of a ReadinessRule with GPUFailureTaintDevice, and its reasons.
const (
	// ConditionCanFence is False while the rule falls back to tainting nodes.
	ConditionCanFence = "CanFence"

	ReasonNotContinuous  = "NotContinuous"
	ReasonRulesNotServed = "DeviceTaintRulesNotServed"
	ReasonNodeFault      = "NodeFault"
	ReasonTooManyGPUs    = "TooManyGPUs"
	ReasonDevicePlugin   = "DevicePlugin"
	ReasonDeviceNotFound = "DeviceNotFound"
	ReasonFenceRefused   = "WriteFailed"
)

// What gpugate puts on the DeviceTaintRules that fence a GPU.
const (
	// LabelFence is "true" on each of them.
	LabelFence = "gpugate.dev/fence"
	// DeviceTaintUnhealthy is the key of their taint. Its value is the probe's reason.
	DeviceTaintUnhealthy = "gpugate.dev/gpu-unhealthy"
)

// AnnotationFencedGPUs on a node lists the GPUs that gpugate has fenced, as a JSON
// object from the rule's name to a list of uuid, pci and reason.
const AnnotationFencedGPUs = "gpugate.dev/fenced-gpus"

// AnnotationHeldBack is on a node that fails and that only MaxUnhealthy keeps in
// service. It names the rules, with commas between them.
const AnnotationHeldBack = "gpugate.dev/held-back"

// AnnotationUnhealthyTaints on a node records the taints that gpugate has added,
// as a JSON object from the rule's name to "key=value:effect". It outlives the
// rule, which therefore needs no finalizer.
const AnnotationUnhealthyTaints = "gpugate.dev/unhealthy-taints"

// AnnotationGPUReport on a node is the probe's account, in JSON, of the GPUs that
// have failed or have MIG instances. It is written together with ConditionGPUReady.
const AnnotationGPUReport = "gpugate.dev/gpu-report"

// Reasons of ConditionGPUReady=Unknown that are no fault of the node.
const (
	// ReasonPaused says that the driver or the MIG layout is being changed.
	ReasonPaused = "Paused"
	// ReasonPassedThrough says that all of the node's GPUs are kept for virtual machines.
	ReasonPassedThrough = "PassedThrough"
)

// ReadinessRuleList is a list of ReadinessRules.
//
// +kubebuilder:object:root=true
type ReadinessRuleList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitempty"`
	Items           []ReadinessRule `json:"items"`
}
