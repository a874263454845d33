package v1alpha1

import (
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
)

// Ticket is the record of one queued job: why it waits, or what it holds. The
// job owns it and only gpugate writes it. It has no status subresource, so that
// one write records a whole decision and a backup restores it.
//
// +kubebuilder:object:root=true
// +kubebuilder:resource:categories=gpugate
// +kubebuilder:selectablefield:JSONPath=`.spec.queue`
// +kubebuilder:printcolumn:name="Job",type=string,JSONPath=`.spec.jobRef.name`
// +kubebuilder:printcolumn:name="Queue",type=string,JSONPath=`.spec.queue`
// +kubebuilder:printcolumn:name="Priority",type=integer,JSONPath=`.spec.priority`
// +kubebuilder:printcolumn:name="Admitted",type=string,JSONPath=`.status.conditions[?(@.type=="Admitted")].status`
// +kubebuilder:printcolumn:name="Reason",type=string,JSONPath=`.status.conditions[?(@.type=="Admitted")].reason`
// +kubebuilder:printcolumn:name="Age",type=date,JSONPath=`.metadata.creationTimestamp`
// +kubebuilder:printcolumn:name="Position",type=integer,JSONPath=`.status.position`
// +kubebuilder:printcolumn:name="Likely Start",type=string,JSONPath=`.status.expectedStart.likely`
// +kubebuilder:printcolumn:name="Latest Start",type=string,JSONPath=`.status.expectedStart.latest`
// +kubebuilder:printcolumn:name="Message",type=string,JSONPath=`.status.conditions[?(@.type=="Admitted")].message`,priority=1
type Ticket struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	Spec TicketSpec `json:"spec"`
	// +optional
	Status TicketStatus `json:"status,omitzero"`
}

// TicketSpec names a job and its place in line.
type TicketSpec struct {
	// Queue is the Queue that the job waits in, or is charged to.
	Queue string `json:"queue"`

	// Priority orders the job within its queue, highest first.
	// +optional
	Priority int32 `json:"priority"`

	// QueuedAt orders jobs of one priority, earliest first. It is finer than the
	// job's creation time. An evicted job keeps it, unless it reached its time limit.
	// +kubebuilder:validation:Type=string
	// +kubebuilder:validation:Pattern=`^[-0-9]{10}T[0-9:]{8}\.[0-9]{6}(Z|[-+]([01][0-9]|2[0-3]):[0-5][0-9])$`
	// +optional
	QueuedAt metav1.MicroTime `json:"queuedAt,omitzero"`

	// JobRef is the job, in the Ticket's namespace.
	JobRef JobReference `json:"jobRef"`
}

// JobReference identifies a job of any kind.
type JobReference struct {
	// APIVersion is the job's group and version.
	APIVersion string `json:"apiVersion"`
	// Kind is the job's kind.
	Kind string `json:"kind"`
	// Name is the job's name.
	Name string `json:"name"`
	// UID tells the job from an earlier one of the same name.
	UID types.UID `json:"uid"`
}

// TicketStatus is what gpugate has decided about a job.
type TicketStatus struct {
	// Conditions are Admitted, PodsScheduled and WantsMorePods.
	// +listType=map
	// +listMapKey=type
	// +optional
	Conditions []metav1.Condition `json:"conditions,omitempty"`

	// Position is the job's place in its Queue, from 1. Past 32 it is approximate.
	// +optional
	Position int32 `json:"position,omitempty"`

	// ExpectedStart is when the job should start, as far as that can be known.
	// +optional
	ExpectedStart ExpectedStart `json:"expectedStart,omitzero"`

	// Admission is what the job holds. It is set only while the job is admitted.
	// +optional
	Admission *Admission `json:"admission,omitempty"`

	// ScaleUp is set from the first time the job asks for nodes until it has them.
	// +optional
	ScaleUp *ScaleUpStatus `json:"scaleUp,omitempty"`

	// Evaluation is what would happen to a job with gpugate.dev/evaluate-only.
	// +optional
	Evaluation *Evaluation `json:"evaluation,omitempty"`

	// Dispatch is set once workers have been asked about the job.
	// +optional
	Dispatch *DispatchStatus `json:"dispatch,omitempty"`

	// Preempting is true while the job waits for the pods that it evicted to exit.
	// +optional
	Preempting bool `json:"preempting,omitempty"`

	// Reserving is true while nodes or quota are kept for the job as they come free.
	// +optional
	Reserving bool `json:"reserving,omitempty"`

	// Reservation lists the kept nodes. It is a report: the controller never reads it back.
	// +listType=map
	// +listMapKey=name
	// +optional
	Reservation []PodSetAdmission `json:"reservation,omitempty"`

	// Evictions is set once the job has lost an admission.
	// +optional
	Evictions *Evictions `json:"evictions,omitempty"`

	// LastRun is the latest admission that has ended.
	// +optional
	LastRun *Run `json:"lastRun,omitempty"`
}

// Run is when, where and on what a job ran.
type Run struct {
	// AdmittedAt is when the run began.
	AdmittedAt metav1.Time `json:"admittedAt"`
	// EndedAt is when the job finished or was evicted.
	EndedAt metav1.Time `json:"endedAt"`

	// Reason is Finished, or the reason of the eviction.
	Reason string `json:"reason"`

	// Cluster is the WorkerCluster, if any.
	// +optional
	Cluster string `json:"cluster,omitempty"`

	// Products are the models of its nodes' GPUs.
	// +listType=set
	// +optional
	Products []string `json:"products,omitempty"`

	// PodSets are the job's nodes and charges when it had the most pods.
	// +listType=map
	// +listMapKey=name
	// +optional
	PodSets []PodSetAdmission `json:"podSets,omitempty"`
}

// ExpectedStart assumes that no later job goes ahead, and that no node fails.
type ExpectedStart struct {
	// Likely assumes that jobs run as long as similar ones have.
	// +optional
	Likely *metav1.Time `json:"likely,omitempty"`

	// Latest assumes that every job runs to its time limit.
	// +optional
	Latest *metav1.Time `json:"latest,omitempty"`
}

// Admission is a plan: a node for each of a job's pods.
type Admission struct {
	// ID tells this admission from the job's earlier ones.
	// +optional
	ID string `json:"id,omitempty"`

	// AdmittedAt is when the job got its quota.
	AdmittedAt metav1.Time `json:"admittedAt"`

	// ExpiresAt is when the job reaches its time limit, if it has one.
	// +optional
	ExpiresAt *metav1.Time `json:"expiresAt,omitempty"`

	// Cluster is the WorkerCluster that runs the job and has the nodes below, or
	// empty for this cluster.
	// +optional
	Cluster string `json:"cluster,omitempty"`

	// Parents are the Queues above the job's, nearest first. They stay charged
	// if its own Queue is deleted.
	// +listType=atomic
	// +optional
	Parents []string `json:"parents,omitempty"`

	// PodSets has one entry for each of the job's pod shapes.
	// +listType=map
	// +listMapKey=name
	// +optional
	PodSets []PodSetAdmission `json:"podSets,omitempty"`

	// SurplusPods are the UIDs of the pods that the job last gave up to a preemptor.
	// +listType=atomic
	// +optional
	SurplusPods []types.UID `json:"surplusPods,omitempty"`

	// RecoveringSince is set while the job waits to replace a lost node.
	// +optional
	RecoveringSince *metav1.Time `json:"recoveringSince,omitempty"`
}

// PodSetAdmission places the pods of one shape.
type PodSetAdmission struct {
	// Name is the pod set's name: "main" for a Job.
	Name string `json:"name"`

	// PerPod is what each pod is charged.
	PerPod Usage `json:"perPod"`

	// Nodes says how many pods go on which node.
	// +listType=atomic
	Nodes []NodeAssignment `json:"nodes"`
}

// NodeAssignment is a number of pods planned on one node.
type NodeAssignment struct {
	// Name is the node's name.
	Name string `json:"name"`

	// Pods is how many pods go there.
	// +kubebuilder:validation:Maximum=65536
	Pods int32 `json:"pods"`

	// PerPod replaces the pod set's charge for these pods, where a claim's
	// alternatives or its mode All make it depend on the node.
	// +optional
	PerPod *Usage `json:"perPod,omitempty"`
}

// Usage is what one pod is charged.
type Usage struct {
	// Resources are the pod's effective requests, extended resources included,
	// whether a device plugin or DRA serves them.
	// +optional
	Resources corev1.ResourceList `json:"resources,omitempty"`

	// Devices counts the devices of the pod's own claims by DeviceClass. A share
	// of a device is a fraction.
	// +optional
	Devices map[string]resource.Quantity `json:"devices,omitempty"`

	// Claims are the named ResourceClaims that the pod uses. Each is charged
	// once, however many pods and jobs share it.
	// +listType=map
	// +listMapKey=name
	// +optional
	Claims []ClaimUsage `json:"claims,omitempty"`
}

// ClaimUsage is what one named ResourceClaim is charged.
type ClaimUsage struct {
	// Name is the claim's name, in the job's namespace.
	Name string `json:"name"`

	// Devices counts the claim's devices by DeviceClass.
	// +optional
	Devices map[string]resource.Quantity `json:"devices,omitempty"`
}

// ScaleUpStatus is the progress of a job's request for nodes.
type ScaleUpStatus struct {
	// Pool is the GPUPool that is asked to grow. It is empty when no GPUPool
	// applies and the autoscaler chooses.
	// +optional
	Pool string `json:"pool,omitempty"`

	// Domain is the value of the job's require-same label that the new nodes will have.
	// +optional
	Domain string `json:"domain,omitempty"`

	// Asked counts the new nodes that the job needs. With no pool it is an upper
	// bound: one for each pod that has no node yet.
	// +optional
	Asked int32 `json:"asked"`

	// Joined counts the new nodes that have registered.
	// +optional
	Joined int32 `json:"joined"`

	// Ready counts the new nodes that are usable.
	// +optional
	Ready int32 `json:"ready"`

	// Since is when the current attempt began. It is unset between attempts.
	// +optional
	Since *metav1.Time `json:"since,omitempty"`

	// Attempts counts the attempts so far, the current one included.
	// +optional
	Attempts int32 `json:"attempts"`

	// Failures has the latest failure of each pool and domain that was tried.
	// +listType=atomic
	// +optional
	Failures []ScaleUpFailure `json:"failures,omitempty"`
}

// ScaleUpFailure is an attempt that ended without its nodes.
type ScaleUpFailure struct {
	// Pool is the GPUPool that did not deliver, if one was asked.
	// +optional
	Pool string `json:"pool,omitempty"`

	// Domain is the topology domain that was asked for, if any.
	// +optional
	Domain string `json:"domain,omitempty"`

	// Message says what arrived, and quotes the autoscaler if it gave a reason.
	Message string `json:"message"`

	// NotBefore is when the pool may be asked again.
	NotBefore metav1.Time `json:"notBefore"`
}

// Evictions records the admissions that a job has lost.
type Evictions struct {
	// Count is the number of evictions.
	Count int32 `json:"count"`

	// LastReason is the reason of the latest eviction.
	LastReason string `json:"lastReason"`

	// By is the preemptor as NAMESPACE/NAME, if the latest was a preemption by a
	// job of the same namespace. Jobs of other namespaces are not named.
	// +optional
	By string `json:"by,omitempty"`

	// NotBefore is when the job may be admitted again.
	// +optional
	NotBefore *metav1.Time `json:"notBefore,omitempty"`

	// BindTimeouts counts the bind timeouts in a row. Each doubles the back-off.
	// +optional
	BindTimeouts int32 `json:"bindTimeouts,omitempty"`

	// AvoidNodes are the nodes where the job's pods did not bind. They are used
	// again only when no other node fits.
	// +listType=set
	// +optional
	AvoidNodes []string `json:"avoidNodes,omitempty"`
}

// Stamp is the record on a released pod. It keeps the pod charged when its
// Ticket is gone first.
type Stamp struct {
	// Job is the UID of the pod's job.
	Job types.UID `json:"job"`
	// PodSet is the pod set that the pod belongs to.
	PodSet string `json:"podSet"`
	// Queues are the job's Queue and then its parents.
	Queues []string `json:"queues"`
	// Node is the node that the pod is pinned to.
	Node string `json:"node"`
	// Usage is what the pod is charged.
	Usage Usage `json:"usage"`
	// ReleasedAt starts the pod's bind timeout.
	ReleasedAt metav1.Time `json:"releasedAt"`
}

// TicketList is a list of Tickets.
//
// +kubebuilder:object:root=true
type TicketList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitempty"`
	Items           []Ticket `json:"items"`
}
