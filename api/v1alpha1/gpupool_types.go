package v1alpha1

import (
	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// GPUPool is an autoscaled group of identical nodes, which may have none yet.
//
// +kubebuilder:object:root=true
// +kubebuilder:resource:scope=Cluster,categories=gpugate
// +kubebuilder:subresource:status
// +kubebuilder:validation:XValidation:rule="size(self.metadata.name) <= 63",message="a GPUPool's name is used as a label value, so it has at most 63 characters"
// +kubebuilder:printcolumn:name="Ready",type=integer,JSONPath=`.status.ready`
// +kubebuilder:printcolumn:name="Starting",type=integer,JSONPath=`.status.starting`
// +kubebuilder:printcolumn:name="Asked",type=integer,JSONPath=`.status.asked`
// +kubebuilder:printcolumn:name="Max",type=integer,JSONPath=`.spec.maxNodes`
// +kubebuilder:printcolumn:name="Shape",type=string,JSONPath=`.status.conditions[?(@.type=="ShapeKnown")].reason`
// +kubebuilder:printcolumn:name="Age",type=date,JSONPath=`.metadata.creationTimestamp`
type GPUPool struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	Spec GPUPoolSpec `json:"spec"`
	// +optional
	Status GPUPoolStatus `json:"status,omitzero"`
}

// GPUPoolSpec names a pool's nodes and bounds its growth.
type GPUPoolSpec struct {
	// NodeSelector selects the pool's nodes. Use only labels that the autoscaler's node
	// template has.
	// +kubebuilder:validation:MinProperties=1
	// +kubebuilder:validation:MaxProperties=32
	NodeSelector map[string]string `json:"nodeSelector"`

	// MaxNodes is the most nodes that the pool may have. Unset, it is the autoscaler's
	// limit, if gpugate can read that.
	// +kubebuilder:validation:Minimum=0
	// +optional
	MaxNodes *int32 `json:"maxNodes,omitempty"`

	// MaxNodesPerDomain is the most nodes in each domain, such as a zone.
	// +kubebuilder:validation:Minimum=0
	// +kubebuilder:validation:Maximum=100000
	// +optional
	MaxNodesPerDomain *int32 `json:"maxNodesPerDomain,omitempty"`

	// SpareNodes is how many idle, ready nodes to keep beyond what jobs ask for.
	// +kubebuilder:validation:Minimum=0
	// +kubebuilder:validation:Maximum=1000
	// +optional
	SpareNodes int32 `json:"spareNodes,omitempty"`

	// StartupTaints are other agents' taints that a new node loses by itself, besides the
	// well-known ones and those of its Karpenter NodePool.
	// +kubebuilder:validation:MaxItems=32
	// +listType=atomic
	// +optional
	StartupTaints []StartupTaint `json:"startupTaints,omitempty"`

	// Domains lists, for a node label such as the zone, the values that new nodes can
	// have, best first. Jobs with gpugate.dev/require-same get their nodes in one of them.
	// +kubebuilder:validation:MaxProperties=16
	// +optional
	Domains map[string][]string `json:"domains,omitempty"`

	// Node is the pool's shape: what one empty node offers. What it leaves out is learned
	// from a ready node.
	// +optional
	Node *NodeShape `json:"node,omitempty"`

	// Autoscaler is what grows the pool. Unset, it is detected.
	// +optional
	Autoscaler Autoscaler `json:"autoscaler,omitempty"`
}

// StartupTaint is a taint as in a Node's spec. Only its key is compared.
type StartupTaint struct {
	// Key is the taint's key.
	// +kubebuilder:validation:MaxLength=317
	// +kubebuilder:validation:Pattern=`^([a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?$`
	Key string `json:"key"`
	// Value is the taint's value.
	// +kubebuilder:validation:MaxLength=63
	// +optional
	Value string `json:"value,omitempty"`
	// Effect is the taint's effect.
	// +kubebuilder:validation:Enum=NoSchedule;NoExecute
	// +optional
	Effect corev1.TaintEffect `json:"effect,omitempty"`
}

// Autoscaler is a program that adds nodes.
// +kubebuilder:validation:Enum=ClusterAutoscaler;Karpenter
type Autoscaler string

// The autoscalers.
const (
	ClusterAutoscaler Autoscaler = "ClusterAutoscaler"
	Karpenter         Autoscaler = "Karpenter"
)

// NodeShape is what one booted, empty node offers.
type NodeShape struct {
	// Labels are the node's labels besides those of the pool's selector.
	// +optional
	Labels map[string]string `json:"labels,omitempty"`

	// Taints are those that stay on a ready node.
	// +listType=atomic
	// +optional
	Taints []corev1.Taint `json:"taints,omitempty"`

	// Allocatable is as in a Node's status, before DaemonSets take their part.
	// +optional
	Allocatable corev1.ResourceList `json:"allocatable,omitempty"`

	// Devices are what DRA drivers publish for the node, 4096 at most.
	// +kubebuilder:validation:MaxItems=1024
	// +kubebuilder:validation:XValidation:rule="self.map(group, group.count).sum() <= 4096",message="a node has at most 4096 devices"
	// +listType=atomic
	// +optional
	Devices []DeviceGroup `json:"devices,omitempty"`

	// CounterSets are the counters that partitions of one device share.
	// +kubebuilder:validation:MaxItems=128
	// +listType=atomic
	// +optional
	CounterSets []DriverCounterSet `json:"counterSets,omitempty"`
}

// DeviceGroup is a number of identical devices.
type DeviceGroup struct {
	// Driver is the DRA driver that publishes them.
	// +kubebuilder:validation:MinLength=1
	Driver string `json:"driver"`

	// Count is how many there are.
	// +kubebuilder:validation:Minimum=1
	// +kubebuilder:validation:Maximum=1024
	Count int32 `json:"count"`

	// Attributes are as in a ResourceSlice.
	// +optional
	Attributes map[resourcev1.QualifiedName]DeviceAttribute `json:"attributes,omitempty"`

	// Capacity is as in a ResourceSlice.
	// +kubebuilder:validation:MaxProperties=32
	// +optional
	Capacity map[resourcev1.QualifiedName]resourcev1.DeviceCapacity `json:"capacity,omitempty"`

	// AllowMultipleAllocations lets claims share one device.
	// +optional
	AllowMultipleAllocations bool `json:"allowMultipleAllocations,omitempty"`

	// ConsumesCounters says, by counter set, what each device takes from it.
	// +optional
	ConsumesCounters map[string]Counters `json:"consumesCounters,omitempty"`
}

// DeviceAttribute has exactly one of its fields set.
//
// +kubebuilder:validation:MinProperties=1
// +kubebuilder:validation:MaxProperties=1
type DeviceAttribute struct {
	// Int is a number.
	// +optional
	Int *int64 `json:"int,omitempty"`
	// Bool is true or false.
	// +optional
	Bool *bool `json:"bool,omitempty"`
	// String is a text.
	// +optional
	String *string `json:"string,omitempty"`
	// Version is a semantic version.
	// +kubebuilder:validation:Pattern=`^\d+\.\d+\.\d+([-+].+)?$`
	// +optional
	Version *string `json:"version,omitempty"`
}

// Counters are amounts by counter name.
type Counters map[string]resource.Quantity

// DriverCounterSet is one driver's named set of counters.
type DriverCounterSet struct {
	// Driver is the DRA driver that publishes it.
	Driver string `json:"driver"`
	// Name is what devices refer to it by.
	Name string `json:"name"`
	// Counters are the amounts that the set holds.
	Counters Counters `json:"counters"`
}

// GPUPoolStatus counts a pool's nodes and remembers their shape.
type GPUPoolStatus struct {
	// Nodes counts all of the pool's nodes.
	// +optional
	Nodes int32 `json:"nodes"`

	// Ready counts the usable ones.
	// +optional
	Ready int32 `json:"ready"`

	// Starting counts those that still have a startup taint.
	// +optional
	Starting int32 `json:"starting"`

	// Asked counts nodes asked for and not yet joined.
	// +optional
	Asked int32 `json:"asked"`

	// Node is the learned shape, which outlives the nodes.
	// +optional
	Node *NodeShape `json:"node,omitempty"`

	// Conditions has ShapeKnown.
	// +listType=map
	// +listMapKey=type
	// +optional
	Conditions []metav1.Condition `json:"conditions,omitempty"`
}

// GPUPoolList is a list of GPUPools.
//
// +kubebuilder:object:root=true
type GPUPoolList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitempty"`
	Items           []GPUPool `json:"items"`
}
