package v1alpha1

// How a pod names its job.
const (
	// LabelPodGroup makes the plain pods of a namespace that share its value one job.
	LabelPodGroup = "gpugate.dev/pod-group"
	// AnnotationPodGroupSize on each pod of a group says how many pods the group has.
	AnnotationPodGroupSize = "gpugate.dev/pod-group-size"
	// AnnotationPodSet names a pod's shape within its job. Users set it in a
	// group of unlike pods, and gpugate in the templates of a custom resource.
	AnnotationPodSet = "gpugate.dev/pod-set"
	// AnnotationOwner is the UID of the custom resource that a pod was made for.
	// gpugate sets it in each template.
	AnnotationOwner = "gpugate.dev/owner"
)

// Reasons of events on a job.
const (
	// ReasonWriteRefused says that the API server refuses a write that gpugate makes for the job.
	ReasonWriteRefused = "WriteRefused"
	// ReasonResumed says that applying its manifest suspended an admitted job, which goes on.
	ReasonResumed = "Resumed"
)
