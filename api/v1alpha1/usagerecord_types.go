package v1alpha1

import metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

// UsageRecord is how the GPUs spent one day in UTC, which is its name. Only
// gpugate writes it. Read it with `gpugate usage`.
//
// +kubebuilder:object:root=true
// +kubebuilder:resource:scope=Cluster
// +kubebuilder:validation:XValidation:rule="self.metadata.name.matches('^[0-9]{4}-[0-9]{2}-[0-9]{2}$')",message="the name must be a date such as 2026-12-01"
// +kubebuilder:printcolumn:name="Through",type=string,JSONPath=`.status.through`
type UsageRecord struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	Status UsageRecordStatus `json:"status"`
}

// UsageRecordStatus is a day's totals, and how fast each grows.
type UsageRecordStatus struct {
	// Through is the time up to which the rows are summed. In the latest record, each row
	// has grown at the rate milliGPUs since then.
	Through metav1.Time `json:"through"`

	// +kubebuilder:validation:MaxItems=2048
	// +listType=atomic
	// +optional
	Rows []UsageRow `json:"rows,omitempty"`
}

// UsageRow is the time that GPUs spent in one state, for one tenant in one pool.
type UsageRow struct {
	// State is as in `gpugate usage`.
	State GPUState `json:"state"`

	// Queue is the Queue that used the GPUs, or that they were kept for.
	// +kubebuilder:validation:MaxLength=63
	// +optional
	Queue string `json:"queue,omitempty"`

	// Namespace is the jobs' or pods' namespace.
	// +kubebuilder:validation:MaxLength=63
	// +optional
	Namespace string `json:"namespace,omitempty"`

	// Pool is the nodes' GPUPool, or worker/NAME.
	// +kubebuilder:validation:MaxLength=260
	// +optional
	Pool string `json:"pool,omitempty"`

	// MilliGPUSeconds is the total time, in thousandths of a GPU-second.
	// +kubebuilder:validation:Minimum=0
	// +kubebuilder:validation:Maximum=1000000000000000
	// +optional
	MilliGPUSeconds int64 `json:"milliGPUSeconds,omitempty"`

	// MilliGPUs is the number of GPUs in this state at the record's end, in thousandths.
	// +kubebuilder:validation:Minimum=0
	// +kubebuilder:validation:Maximum=10000000000
	// +optional
	MilliGPUs int64 `json:"milliGPUs,omitempty"`
}

// GPUState is what a GPU spends time on.
// +kubebuilder:validation:Enum=Used;Unqueued;Kept;Idle;Booting;Broken;Preempted
type GPUState string

// At any time a GPU is in one of these states, GPUPreempted aside.
const (
	// GPUUsed is charged to a queued job.
	GPUUsed GPUState = "Used"
	// GPUUnqueued is used by a pod in no queue.
	GPUUnqueued GPUState = "Unqueued"
	// GPUKept is free, and kept for a job that waits for more.
	GPUKept GPUState = "Kept"
	// GPUIdle is free on a node that works.
	GPUIdle GPUState = "Idle"
	// GPUBooting is on a node that has not become ready yet.
	GPUBooting GPUState = "Booting"
	// GPUBroken has failed, or is free on a node that has.
	GPUBroken GPUState = "Broken"
	// GPUPreempted is the part of GPUUsed that went to runs that ended in a preemption.
	GPUPreempted GPUState = "Preempted"
)

// UsageRecordList is a list of UsageRecords.
//
// +kubebuilder:object:root=true
type UsageRecordList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitempty"`
	Items           []UsageRecord `json:"items"`
}
