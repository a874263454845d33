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
// +kubebuilder:validation:XValidation:rule="!has(self.runTime) || size(self.?kueue.?clusterQueues.orValue([])) + size(self.?workers.orValue([])) == 0",message="runTime excludes kueue.clusterQueues and workers: set the limit where the jobs are run"
// +kubebuilder:validation:XValidation:rule="!self.?moveOffUnhealthy.orValue(false) || size(self.?kueue.?clusterQueues.orValue([])) + size(self.?workers.orValue([])) == 0",message="moveOffUnhealthy excludes kueue.clusterQueues and workers: it moves only jobs whose pods this Queue places"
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

	// Workers are the WorkerClusters that run its jobs, best first. Empty means this
	// cluster.
	// +kubebuilder:validation:MaxItems=32
	// +kubebuilder:validation:items:MinLength=1
	// +kubebuilder:validation:items:MaxLength=253
	// +listType=set
	// +optional
	Workers []string `json:"workers,omitempty"`

	// Policy says what becomes of the jobs behind one that cannot run. With Priority they
	// may start first; with Block they wait.
	// +kubebuilder:default=Priority
	// +optional
	Policy QueuePolicy `json:"policy,omitempty"`

	// Order sorts jobs of one priority. Age is oldest first. ShortFirst goes by GPUs times
	// expected run time, but a job that has waited reserveAfter goes ahead by age.
	// +kubebuilder:default=Age
	// +optional
	Order QueueOrder `json:"order,omitempty"`

	// Weight is the queue's share, relative to its siblings, of the GPUs that they use
	// beyond their guarantees. Unset, it is the number of its guaranteed GPUs, or else 1.
	// +kubebuilder:validation:XIntOrString
	// +kubebuilder:validation:XValidation:rule="!string(self).startsWith('-')",message="must not be negative"
	// +optional
	Weight *resource.Quantity `json:"weight,omitempty"`

	// FairShare says how past use counts when this queue's children share GPUs.
	// +optional
	FairShare FairShare `json:"fairShare,omitzero"`

	// RunTime limits how long jobs run, here and in every Queue below.
	// +optional
	RunTime RunTime `json:"runTime,omitzero"`

	// SpanPools lets one job's pods run in several of the queue's pools. A job with
	// gpugate.dev/min-pods always may.
	// +optional
	SpanPools bool `json:"spanPools,omitempty"`

	// MaxPriority caps the priority annotation, here and in every Queue below.
	// +optional
	MaxPriority *int32 `json:"maxPriority,omitempty"`

	// AllowPriorityAnnotation lets jobs set their own priority with the
	// annotation scheduling.x-k8s.io/priority.
	// +optional
	AllowPriorityAnnotation bool `json:"allowPriorityAnnotation,omitempty"`

	// Preemption says whom this queue's jobs may evict.
	// +optional
	Preemption Preemption `json:"preemption,omitzero"`

	// ReserveAfter is how long the queue's first job waits before nodes are kept for it
	// as they come free. Unset, it is about three times the run time of the queue's jobs.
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

	// BindTimeout is how long an admitted job's pod may stay unscheduled before the job is
	// requeued.
	// +kubebuilder:default="2m"
	// +kubebuilder:validation:XValidation:rule="duration(self) > duration('0s')",message="must be a positive duration such as 2m"
	// +optional
	BindTimeout *metav1.Duration `json:"bindTimeout,omitempty"`

	// RecoveryTimeout is how long a job may wait to replace a lost node.
	// +kubebuilder:default="0s"
	// +kubebuilder:validation:XValidation:rule="duration(self) >= duration('0s')",message="must be a duration such as 5m"
	// +optional
	RecoveryTimeout *metav1.Duration `json:"recoveryTimeout,omitempty"`

	// MoveOffUnhealthy requeues a job, with no failure counted, when its GPU is fenced
	// or its node unhealthy. The cluster moves jobs off at most one node a minute. It
	// excludes kueue and workers.
	// +optional
	MoveOffUnhealthy bool `json:"moveOffUnhealthy,omitempty"`

	// ScaleUp says how jobs that lack only nodes ask for them.
	// +kubebuilder:default={}
	// +optional
	ScaleUp ScaleUpPolicy `json:"scaleUp,omitzero"`

	// Kueue makes the queue hold Kueue's Workloads until they fit on ready nodes. It excludes quotas, parent, preemption,
	// runTime, moveOffUnhealthy and workers.
	// +optional
	Kueue KueueFront `json:"kueue,omitzero"`
}

// QueueOrder sorts the jobs of one priority.
// +kubebuilder:validation:Enum=Age;ShortFirst
type QueueOrder string

// The orders.
const (
	OrderAge        QueueOrder = "Age"
	OrderShortFirst QueueOrder = "ShortFirst"
)

// FairShare says how a queue's children share.
type FairShare struct {
	// HalfLife is the time after which past use counts half. With 0s only present use counts.
	// +kubebuilder:validation:XValidation:rule="duration(self) >= duration('0s')",message="must be a duration such as 24h"
	// +optional
	HalfLife *metav1.Duration `json:"halfLife,omitempty"`
}

// RunTime limits how long jobs run. 0s is no limit.
type RunTime struct {
	// Default is the limit of a job that states none.
	// +kubebuilder:validation:XValidation:rule="duration(self) >= duration('0s')",message="must be a duration such as 8h"
	// +optional
	Default *metav1.Duration `json:"default,omitempty"`

	// Max caps every job's limit.
	// +kubebuilder:validation:XValidation:rule="duration(self) >= duration('0s')",message="must be a duration such as 72h"
	// +optional
	Max *metav1.Duration `json:"max,omitempty"`

	// OnExpiry is Hold, the default, or Requeue, which sends the job to the
	// back of its queue.
	// +optional
	OnExpiry ExpiryPolicy `json:"onExpiry,omitempty"`
}

// ExpiryPolicy says what becomes of a job that reaches its time limit.
// +kubebuilder:validation:Enum=Hold;Requeue
type ExpiryPolicy string

// The expiry policies.
const (
	ExpiryHold    ExpiryPolicy = "Hold"
	ExpiryRequeue ExpiryPolicy = "Requeue"
)

// KueueFront says which of Kueue's Workloads wait for ready nodes.
type KueueFront struct {
	// ClusterQueues are those whose Workloads wait for ready nodes.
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

	// Min is the guarantee. Others may borrow it while it is unused, and preemption.reclaim
	// takes it back.
	// +kubebuilder:validation:XIntOrString
	// +kubebuilder:validation:MaxLength=32
	// +kubebuilder:validation:XValidation:rule="!string(self).startsWith('-')",message="must not be negative"
	// +optional
	Min *resource.Quantity `json:"min,omitempty"`

	// LendingLimit is how much of min others may borrow. The rest is kept free
	// under the max that a parent has for the same resource.
	// +kubebuilder:validation:XIntOrString
	// +kubebuilder:validation:XValidation:rule="!string(self).startsWith('-')",message="must not be negative"
	// +optional
	LendingLimit *resource.Quantity `json:"lendingLimit,omitempty"`

	// Max is the limit: no job is admitted that would exceed it. Unset means no limit.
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

	// MinRunTime is how long after its admission a job is safe from preemption.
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

	// AwaitingNodes is what the jobs that wait for new nodes will use. It is not part of used.
	// +optional
	AwaitingNodes map[string]resource.Quantity `json:"awaitingNodes,omitempty"`

	// Pending counts the jobs that wait.
	// +optional
	Pending int32 `json:"pending"`

	// Admitted counts the jobs that hold quota.
	// +optional
	Admitted int32 `json:"admitted"`

	// History is what gpugate remembers of this queue's past.
	// +optional
	History QueueHistory `json:"history,omitzero"`

	// AvoidedNodes are nodes on which several jobs failed in a row, the last of them from
	// this queue. Every queue tries them last.
	// +listType=map
	// +listMapKey=name
	// +kubebuilder:validation:MaxItems=64
	// +optional
	AvoidedNodes []AvoidedNode `json:"avoidedNodes,omitempty"`

	// Conditions are Valid and CanScaleUp.
	// +listType=map
	// +listMapKey=type
	// +optional
	Conditions []metav1.Condition `json:"conditions,omitempty"`
}

// QueueHistory changes only when a job starts or ends.
type QueueHistory struct {
	// Borrowed is the past use beyond the guarantee. It is set under a parent with a halfLife.
	// +optional
	Borrowed *PastUse `json:"borrowed,omitempty"`

	// RunTimes has one entry for each namespace and job size, most recent first.
	// +kubebuilder:validation:MaxItems=64
	// +listType=atomic
	// +optional
	RunTimes []RunTimes `json:"runTimes,omitempty"`

	// All covers all of the queue's jobs.
	// +optional
	All RunTimes `json:"all,omitzero"`
}

// PastUse is a fading average of a number of GPUs.
type PastUse struct {
	// At is when the number last changed.
	At metav1.Time `json:"at"`
	// Average is the average up to then.
	Average resource.Quantity `json:"average"`
	// Current is the number since then.
	Current resource.Quantity `json:"current"`
}

// RunTimes sums up how long some jobs ran. Recent ones count most.
type RunTimes struct {
	// Key is a hash of the jobs' namespace and size.
	// +optional
	Key string `json:"key,omitempty"`
	// Count is how many jobs there were.
	Count int32 `json:"count"`
	// MeanSeconds is their mean run time.
	MeanSeconds int32 `json:"meanSeconds"`
	// RMSSeconds is its root mean square.
	RMSSeconds int32 `json:"rmsSeconds"`
}

// AvoidedNode is a node that is used only when no other has room.
type AvoidedNode struct {
	// Name is the node's name.
	Name string `json:"name"`

	// Message says what failed there.
	Message string `json:"message"`

	// Until is when the node is used as any other again, unless more jobs fail.
	Until metav1.Time `json:"until"`
}

// QueueList is a list of Queues.
//
// +kubebuilder:object:root=true
type QueueList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitempty"`
	Items           []Queue `json:"items"`
}
