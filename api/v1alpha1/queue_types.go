package v1alpha1

import (
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// Queue admits the jobs labelled with its name, in order, within its quotas.
//
// +kubebuilder:object:root=true
// +kubebuilder:resource:scope=Cluster,shortName=gq,categories=gpugate
// +kubebuilder:subresource:status
// +kubebuilder:validation:XValidation:rule="size(self.metadata.name) <= 63",message="a Queue's name is used as a label value, so it has at most 63 characters"
// +kubebuilder:printcolumn:name="Parent",type=string,JSONPath=`.spec.parent`
// +kubebuilder:printcolumn:name="Pending",type=integer,JSONPath=`.status.pending`
// +kubebuilder:printcolumn:name="Admitted",type=integer,JSONPath=`.status.admitted`
// +kubebuilder:printcolumn:name="Used",type=string,JSONPath=`.status.used`
// +kubebuilder:printcolumn:name="Awaiting Nodes",type=string,JSONPath=`.status.awaitingNodes`,priority=1
// +kubebuilder:printcolumn:name="Valid",type=string,JSONPath=`.status.conditions[?(@.type=="Valid")].status`
// +kubebuilder:printcolumn:name="Age",type=date,JSONPath=`.metadata.creationTimestamp`
type Queue struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	// +kubebuilder:default={}
	// +optional
	Spec QueueSpec `json:"spec"`
	// +optional
	Status QueueStatus `json:"status,omitzero"`
}

// QueueSpec says who may submit, how much they get and in which order. An empty
// spec is a queue with no limits.
//
// +kubebuilder:validation:XValidation:rule="size(self.?kueue.?clusterQueues.orValue([])) == 0 || size(self.?workers.orValue([])) == 0",message="kueue.clusterQueues excludes workers"
// +kubebuilder:validation:XValidation:rule="size(self.?kueue.?clusterQueues.orValue([])) == 0 || (size(self.?quotas.orValue([])) == 0 && !has(self.parent))",message="kueue.clusterQueues excludes quotas and parent: Kueue keeps the quota"
// +kubebuilder:validation:XValidation:rule="size(self.?kueue.?clusterQueues.orValue([])) == 0 || !(self.?preemption.?withinQueue.orValue(false) || self.?preemption.?reclaim.orValue(false))",message="kueue.clusterQueues excludes preemption: set that on the ClusterQueue"
type QueueSpec struct {
	// NamespaceSelector says who may submit. Empty means everyone.
	// +optional
	NamespaceSelector *metav1.LabelSelector `json:"namespaceSelector,omitempty"`

	// Parent is another Queue, whose quotas also bind this one. A Queue with
	// children takes no jobs.
	// +kubebuilder:validation:MaxLength=63
	// +optional
	Parent string `json:"parent,omitempty"`

	// Quotas limit and guarantee resources. A job is charged to every entry that
	// matches. What none matches is unlimited.
	// +kubebuilder:validation:MaxItems=32
	// +kubebuilder:validation:XValidation:rule="self.all(a, self.exists_one(b, (has(a.name) ? a.name : a.resource) == (has(b.name) ? b.name : b.resource)))",message="quota names must be unique; a quota with no name is named after its resource"
	// +listType=atomic
	// +optional
	Quotas []Quota `json:"quotas,omitempty"`

	// Pools are the GPUPools to use and to grow, best first. Empty means any
	// node and any pool.
	// +kubebuilder:validation:MaxItems=64
	// +listType=set
	// +optional
	Pools []string `json:"pools,omitempty"`

	// Workers are the WorkerClusters that run this queue's jobs, best first. Each
	// needs a Queue of the same name. Empty means that jobs run in this cluster.
	// +kubebuilder:validation:MaxItems=32
	// +kubebuilder:validation:items:MinLength=1
	// +kubebuilder:validation:items:MaxLength=253
	// +listType=set
	// +optional
	Workers []string `json:"workers,omitempty"`

	// Policy says what a job that cannot run does to those behind it: under
	// Priority it is passed over, under Block it holds the queue.
	// +kubebuilder:default=Priority
	// +optional
	Policy QueuePolicy `json:"policy,omitempty"`

	// AllowPriorityAnnotation lets jobs set their own priority with the
	// annotation scheduling.x-k8s.io/priority.
	// +optional
	AllowPriorityAnnotation bool `json:"allowPriorityAnnotation,omitempty"`

	// Preemption says whom this queue's jobs may evict.
	// +optional
	Preemption Preemption `json:"preemption,omitzero"`

	// ReserveAfter is how long the first job in line waits for room before nodes
	// are kept for it as they drain.
	// +kubebuilder:default="10m"
	// +kubebuilder:validation:XValidation:rule="duration(self) >= duration('0s')",message="must be a duration such as 10m"
	// +optional
	ReserveAfter *metav1.Duration `json:"reserveAfter,omitempty"`

	// WaitForPodsScheduled admits one job at a time, until its pods are bound.
	// +optional
	WaitForPodsScheduled bool `json:"waitForPodsScheduled,omitempty"`

	// StopPolicy stops admission here and in every Queue below: Hold lets
	// running jobs finish, HoldAndDrain suspends them.
	// +kubebuilder:default=None
	// +optional
	StopPolicy StopPolicy `json:"stopPolicy,omitempty"`

	// BindTimeout is how long a pod may take from its release to its node
	// before its job gives back its quota.
	// +kubebuilder:default="2m"
	// +kubebuilder:validation:XValidation:rule="duration(self) > duration('0s')",message="must be a positive duration such as 2m"
	// +optional
	BindTimeout *metav1.Duration `json:"bindTimeout,omitempty"`

	// RecoveryTimeout is how long a job that lost a node may wait for another
	// before it is requeued.
	// +kubebuilder:default="0s"
	// +kubebuilder:validation:XValidation:rule="duration(self) >= duration('0s')",message="must be a duration such as 5m"
	// +optional
	RecoveryTimeout *metav1.Duration `json:"recoveryTimeout,omitempty"`

	// MoveOffUnhealthy requeues a job, with no failure counted, when a GPU that
	// it has is fenced or one of its nodes gets an unhealthy taint. In the whole
	// cluster, jobs are moved off at most one node a minute. It has no effect
	// with kueue or workers: set it on the workers' Queues.
	// +optional
	MoveOffUnhealthy bool `json:"moveOffUnhealthy,omitempty"`

	// ScaleUp says how jobs that lack only nodes ask for them.
	// +kubebuilder:default={}
	// +optional
	ScaleUp ScaleUpPolicy `json:"scaleUp,omitzero"`

	// Kueue makes the queue stand in front of Kueue, which then keeps the quota.
	// It excludes quotas, parent and preemption.
	// +optional
	Kueue KueueFront `json:"kueue,omitzero"`
}

// KueueFront says which of Kueue's Workloads wait for ready nodes.
type KueueFront struct {
	// ClusterQueues are those whose Workloads get quota only once ready nodes
	// can serve them.
	// +kubebuilder:validation:MaxItems=256
	// +kubebuilder:validation:items:MinLength=1
	// +kubebuilder:validation:items:MaxLength=253
	// +listType=set
	// +optional
	ClusterQueues []string `json:"clusterQueues,omitempty"`
}

// Quota limits and guarantees one resource.
//
// +kubebuilder:validation:XValidation:rule="!has(self.min) || !has(self.max) || string(self.min).matches('[eE].?0*[1-9]....') || string(self.max).matches('[eE].?0*[1-9]....') || !isQuantity(string(self.min)) || !isQuantity(string(self.max)) || !quantity(string(self.min)).isGreaterThan(quantity(string(self.max)))",message="min must not be above max"
type Quota struct {
	// Name is the key in the Queue's status. It defaults to the resource.
	// +kubebuilder:validation:MinLength=1
	// +kubebuilder:validation:MaxLength=128
	// +optional
	Name string `json:"name,omitempty"`

	// Resource is what is counted, such as nvidia.com/gpu, cpu or memory.
	// +kubebuilder:validation:MinLength=1
	// +kubebuilder:validation:MaxLength=128
	Resource string `json:"resource"`

	// DeviceClasses are the classes whose claimed devices count as this
	// resource, besides classes with that extendedResourceName.
	// +kubebuilder:validation:MaxItems=32
	// +listType=set
	// +optional
	DeviceClasses []string `json:"deviceClasses,omitempty"`

	// NodeSelector limits the quota to pods placed on nodes with these labels.
	// +optional
	NodeSelector map[string]string `json:"nodeSelector,omitempty"`

	// Min is guaranteed: others may borrow it, and it can be reclaimed.
	// +kubebuilder:validation:XIntOrString
	// +kubebuilder:validation:MaxLength=32
	// +kubebuilder:validation:XValidation:rule="!string(self).startsWith('-')",message="must not be negative"
	// +optional
	Min *resource.Quantity `json:"min,omitempty"`

	// Max is never exceeded by an admission. Unset means no limit.
	// +kubebuilder:validation:XIntOrString
	// +kubebuilder:validation:MaxLength=32
	// +kubebuilder:validation:XValidation:rule="!string(self).startsWith('-')",message="must not be negative"
	// +optional
	Max *resource.Quantity `json:"max,omitempty"`
}

// EffectiveName is the quota's key in a Queue's status.
func (q *Quota) EffectiveName() string {
	if q.Name != "" {
		return q.Name
	}
	return q.Resource
}

// QueuePolicy says what a job that cannot run does to those behind it.
// +kubebuilder:validation:Enum=Priority;Block
type QueuePolicy string

// The queue policies.
const (
	PolicyPriority QueuePolicy = "Priority"
	PolicyBlock    QueuePolicy = "Block"
)

// StopPolicy says whether a queue admits jobs and keeps them running.
// +kubebuilder:validation:Enum=None;Hold;HoldAndDrain
type StopPolicy string

// The stop policies.
const (
	StopNone         StopPolicy = "None"
	StopHold         StopPolicy = "Hold"
	StopHoldAndDrain StopPolicy = "HoldAndDrain"
)

// Preemption says whom a queue's jobs may evict.
type Preemption struct {
	// WithinQueue lets a job evict lower-priority jobs of the same queue.
	// +optional
	WithinQueue bool `json:"withinQueue,omitempty"`

	// Reclaim lets a job within its queue's min evict jobs that borrow.
	// +optional
	Reclaim bool `json:"reclaim,omitempty"`

	// MinRunTime protects this queue's jobs from preemption for so long after
	// their admission.
	// +kubebuilder:validation:XValidation:rule="duration(self) >= duration('0s')",message="must be a duration such as 15m"
	// +optional
	MinRunTime *metav1.Duration `json:"minRunTime,omitempty"`
}

// ScaleUpPolicy says how jobs that lack only nodes ask for them.
type ScaleUpPolicy struct {
	// Method is the signal that the autoscaler gets.
	// +kubebuilder:default=Placeholders
	// +optional
	Method ScaleUpMethod `json:"method,omitempty"`

	// Timeout is how long one attempt waits for its nodes to be ready.
	// +kubebuilder:default="20m"
	// +kubebuilder:validation:XValidation:rule="duration(self) > duration('0s')",message="must be a positive duration such as 20m"
	// +optional
	Timeout *metav1.Duration `json:"timeout,omitempty"`

	// ProvisioningClassName is the class of each ProvisioningRequest. It
	// defaults to best-effort-atomic-scale-up.autoscaling.x-k8s.io.
	// +kubebuilder:validation:MaxLength=253
	// +kubebuilder:validation:Pattern=`^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$`
	// +optional
	ProvisioningClassName string `json:"provisioningClassName,omitempty"`

	// Parameters are passed on in each ProvisioningRequest.
	// +kubebuilder:validation:MaxProperties=100
	// +optional
	Parameters map[string]string `json:"parameters,omitempty"`
}

// ScaleUpMethod is a way to ask an autoscaler for nodes.
// +kubebuilder:validation:Enum=Placeholders;ProvisioningRequest;None
type ScaleUpMethod string

// The scale-up methods.
const (
	ScaleUpPlaceholders        ScaleUpMethod = "Placeholders"
	ScaleUpProvisioningRequest ScaleUpMethod = "ProvisioningRequest"
	ScaleUpNone                ScaleUpMethod = "None"
)

// QueueStatus covers the queue and every queue below it.
type QueueStatus struct {
	// Used is what admitted jobs hold, by quota name.
	// +optional
	Used map[string]resource.Quantity `json:"used,omitempty"`

	// AwaitingNodes is what jobs that are scaling up ask for, by quota name. It
	// is never part of Used.
	// +optional
	AwaitingNodes map[string]resource.Quantity `json:"awaitingNodes,omitempty"`

	// Pending counts the jobs that wait.
	// +optional
	Pending int32 `json:"pending"`

	// Admitted counts the jobs that hold quota.
	// +optional
	Admitted int32 `json:"admitted"`

	// Conditions are Valid and CanScaleUp.
	// +listType=map
	// +listMapKey=type
	// +optional
	Conditions []metav1.Condition `json:"conditions,omitempty"`
}

// QueueList is a list of Queues.
//
// +kubebuilder:object:root=true
type QueueList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitempty"`
	Items           []Queue `json:"items"`
}
