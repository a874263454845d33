package v1alpha1

import corev1 "k8s.io/api/core/v1"

// Labels.
const (
	// LabelQueue puts a job in a Queue. gpugate copies it to the job's Ticket
	// and to each pod that it releases.
	LabelQueue = "gpugate.dev/queue"
	// LabelJob on a Ticket is the job's name, shortened with a hash if too long.
	LabelJob = "gpugate.dev/job"
	// LabelPlaceholder is "true" on every object that asks an autoscaler for nodes.
	LabelPlaceholder = "gpugate.dev/placeholder"
	// LabelPool on a placeholder names the GPUPool that it asks to grow.
	LabelPool = "gpugate.dev/pool"
)

// Annotations that users set.
const (
	// AnnotationHold keeps a job out of its queue, and stops it if it runs.
	// Any value but "false" holds.
	AnnotationHold = "gpugate.dev/hold"
	// AnnotationMinPods lets a job that is not a gang start with this many pods.
	AnnotationMinPods = "gpugate.dev/min-pods"
	// AnnotationRequireSame names a node label whose value all of a job's pods must share.
	AnnotationRequireSame = "gpugate.dev/require-same"
	// AnnotationPreferSame is AnnotationRequireSame, given up when no domain fits.
	AnnotationPreferSame = "gpugate.dev/prefer-same"
	// AnnotationRunTime is a job's time limit, such as 90m.
	AnnotationRunTime = "gpugate.dev/run-time"
	// AnnotationPriority overrides a job's PriorityClass where its Queue allows that.
	AnnotationPriority = "scheduling.x-k8s.io/priority"
	// AnnotationIgnoreHealth on a node stops gpugate from tainting it as unhealthy.
	AnnotationIgnoreHealth = "gpugate.dev/ignore-health"
)

// Annotations that gpugate sets.
const (
	// AnnotationAdmission on a job is the ID of the admission that last resumed
	// it. It tells a job that someone suspended from one not yet resumed.
	AnnotationAdmission = "gpugate.dev/admission"
	// AnnotationElasticQuota on a Queue is the NAMESPACE/NAME of the ElasticQuota that it follows.
	AnnotationElasticQuota = "gpugate.dev/elastic-quota"
	// AnnotationStamp on a released pod holds its Stamp as JSON.
	AnnotationStamp = "gpugate.dev/stamp"
)

// HoldSuspended is the value of AnnotationHold that gpugate writes when someone
// else suspends an admitted job.
const HoldSuspended = "suspended"

// HoldTimeLimit is the value of AnnotationHold that gpugate writes when a job
// reaches its time limit.
const HoldTimeLimit = "time-limit"

// SchedulingGate holds a job's pods until each is pinned to its planned node.
const SchedulingGate = "gpugate.dev/admission"

// ConditionGPUReady is the node condition that the probe publishes.
const ConditionGPUReady corev1.NodeConditionType = "nvidia.com/GPUReady"

// Conditions of a Ticket.
const (
	// ConditionAdmitted is True while a job holds quota and nodes.
	ConditionAdmitted = "Admitted"
	// ConditionPodsScheduled turns True once every planned pod has been bound.
	ConditionPodsScheduled = "PodsScheduled"
	// ConditionWantsMorePods is present while an admitted job has pods with no
	// planned node. Its reasons are those of Admitted=False.
	ConditionWantsMorePods = "WantsMorePods"
)

// Reasons of a Ticket's conditions.
const (
	ReasonAdmitted  = "Admitted"
	ReasonPodsBound = "PodsBound"

	ReasonQueueNotFound   = "QueueNotFound"
	ReasonNotAllowed      = "NotAllowed"
	ReasonInvalid         = "Invalid"
	ReasonOnHold          = "OnHold"
	ReasonQuotaExceeded   = "QuotaExceeded"
	ReasonBlocked         = "Blocked"
	ReasonNoFit           = "NoFit"
	ReasonWaitingForNodes = "WaitingForNodes"
	ReasonScalingUp       = "ScalingUp"
	ReasonScaleUpFailed   = "ScaleUpFailed"
	ReasonPreempted       = "Preempted"
	ReasonBindTimeout     = "BindTimeout"
	ReasonNodeLost        = "NodeLost"
	ReasonUnhealthy       = "Unhealthy"
	ReasonTimeLimit       = "TimeLimit"
	ReasonFinished        = "Finished"
)

// ReasonReclaimed is the event on a preempted job once its pods are gone and
// its quota is free.
const ReasonReclaimed = "Reclaimed"

// Events on a running job whose hardware has failed.
const (
	ReasonGPUFailed  = "GPUFailed"
	ReasonNodeFailed = "NodeFailed"
)

// ReasonTimeLimitNear is the event on a job shortly before its time limit.
const ReasonTimeLimitNear = "TimeLimitNear"

// Conditions of a Queue, and their reasons.
const (
	// ConditionValid is False while a Queue's place in the tree is wrong.
	ConditionValid = "Valid"
	// ConditionCanScaleUp is False while a Queue cannot ask for nodes as configured.
	ConditionCanScaleUp = "CanScaleUp"

	ReasonAsConfigured           = "AsConfigured"
	ReasonCycle                  = "Cycle"
	ReasonParentNotFound         = "ParentNotFound"
	ReasonInvalidSelector        = "InvalidSelector"
	ReasonGuaranteesExceedParent = "GuaranteesExceedParent"
	ReasonNoParentMax            = "NoParentMax"
	ReasonPoolNotFound           = "PoolNotFound"
	ReasonCRDNotInstalled        = "CRDNotInstalled"
	ReasonPlaceholdersRefused    = "PlaceholdersRefused"
	ReasonDisabled               = "Disabled"
)

// The condition of a GPUPool, and its reasons.
const (
	// ConditionShapeKnown is True when gpugate can tell what a new node would offer.
	ConditionShapeKnown = "ShapeKnown"

	ReasonDeclared    = "Declared"
	ReasonLearned     = "Learned"
	ReasonNoShape     = "NoShape"
	ReasonMixedShapes = "MixedShapes"
)
