package v1alpha1

import metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

// Evaluation is what a cluster would do with a job that it only evaluates.
type Evaluation struct {
	// Verdict is Fits, CanGrow, MustPreempt, MayGrow or No.
	Verdict Verdict `json:"verdict"`
	// Message gives the cause.
	// +optional
	Message string `json:"message,omitempty"`
	// Explanation is set once, if the annotation gpugate.dev/evaluate-only is "explain".
	// +optional
	Explanation *Explanation `json:"explanation,omitempty"`
}

// Explanation is what `gpugate explain` says about a job.
type Explanation struct {
	// Outlook is Now, AfterPreemption, OnNewNodes, IfAutoscaled, Later or Never.
	Outlook string `json:"outlook"`
	// Verdict is about nodes alone: Fits, WaitingForNodes, NoFit or Invalid.
	Verdict string `json:"verdict"`
	// Message gives the cause of the verdict.
	// +optional
	Message string `json:"message,omitempty"`
}

// Verdict is what it would take to run a job.
type Verdict string

// The verdicts, best first.
const (
	// VerdictFits means that the job would be admitted at once.
	VerdictFits Verdict = "Fits"
	// VerdictCanGrow means that it fits on starting nodes, or on new nodes of a GPUPool.
	VerdictCanGrow Verdict = "CanGrow"
	// VerdictMustPreempt means that it fits once other jobs are evicted.
	VerdictMustPreempt Verdict = "MustPreempt"
	// VerdictMayGrow means that the autoscaler would be asked, though no GPUPool
	// says that it has suitable nodes.
	VerdictMayGrow Verdict = "MayGrow"
	// VerdictNo means that the job could only wait.
	VerdictNo Verdict = "No"
)

// DispatchStatus follows a job from its Queue to a WorkerCluster.
type DispatchStatus struct {
	// Answers are the workers' evaluations, while the job looks for one.
	// +listType=map
	// +listMapKey=cluster
	// +optional
	Answers []WorkerAnswer `json:"answers,omitempty"`

	// Choice is the one worker that may act for the job.
	// +optional
	Choice *WorkerChoice `json:"choice,omitempty"`

	// Setbacks are each chosen worker's latest failure.
	// +listType=map
	// +listMapKey=cluster
	// +optional
	Setbacks []WorkerSetback `json:"setbacks,omitempty"`

	// PreemptAfter is when the job may preempt again, after no worker took it.
	// +optional
	PreemptAfter *metav1.Time `json:"preemptAfter,omitempty"`
}

// WorkerAnswer is one worker's evaluation.
type WorkerAnswer struct {
	// Cluster is the WorkerCluster's name.
	Cluster string `json:"cluster"`
	// Verdict is empty until the worker has answered.
	// +optional
	Verdict Verdict `json:"verdict,omitempty"`
	// Message gives the cause.
	// +optional
	Message string `json:"message,omitempty"`
}

// WorkerChoice is one dispatch of a job.
type WorkerChoice struct {
	// Cluster is the WorkerCluster's name.
	Cluster string `json:"cluster"`
	// ID tells this dispatch from the job's earlier ones. The copy carries it.
	ID string `json:"id"`
	// Verdict is the one that the worker was chosen for.
	Verdict Verdict `json:"verdict"`
	// ChosenAt is when that was.
	ChosenAt metav1.Time `json:"chosenAt"`
	// Phase is Offered, Withdrawing, Admitted, Stopping or Finished.
	Phase DispatchPhase `json:"phase"`

	// Parents are the Queues above the job's, nearest first.
	// +listType=atomic
	// +optional
	Parents []string `json:"parents,omitempty"`

	// Charges are what the job counts for in this cluster's quotas: an estimate
	// until the worker has admitted it.
	// +listType=atomic
	// +optional
	Charges []DispatchCharge `json:"charges,omitempty"`
}

// DispatchPhase is how far a dispatch has come.
type DispatchPhase string

// The phases of a dispatch.
const (
	// DispatchOffered waits for the worker to admit the copy.
	DispatchOffered DispatchPhase = "Offered"
	// DispatchWithdrawing waits for a copy that was not admitted to be gone.
	DispatchWithdrawing DispatchPhase = "Withdrawing"
	// DispatchAdmitted runs on the worker.
	DispatchAdmitted DispatchPhase = "Admitted"
	// DispatchStopping waits for an admitted copy and its pods to be gone.
	DispatchStopping DispatchPhase = "Stopping"
	// DispatchFinished holds nothing. The copy is kept, for its logs.
	DispatchFinished DispatchPhase = "Finished"
)

// DispatchCharge is a number of like pods on a worker.
type DispatchCharge struct {
	// Pods is how many there are.
	Pods int32 `json:"pods"`
	// PerPod is what each is charged.
	PerPod Usage `json:"perPod"`
	// NodeSelector is the pods' own. They count against every quota that it does not rule out.
	// +optional
	NodeSelector map[string]string `json:"nodeSelector,omitempty"`
}

// WorkerSetback is a dispatch that ended on the worker's side.
type WorkerSetback struct {
	// Cluster is the WorkerCluster's name.
	Cluster string `json:"cluster"`
	// Reason is a reason of Admitted=False.
	Reason string `json:"reason"`
	// Count is how many setbacks the job has had there.
	Count int32 `json:"count"`
	// NotBefore is when the worker may buy nodes or evict for the job again, or, after
	// BindTimeout or WorkerLost, run it at all. A copy that vanished is charged until then.
	NotBefore metav1.Time `json:"notBefore"`
}
