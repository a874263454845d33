// Package jobs reads every kind of job into one form.
package jobs

import (
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/gpugate/gpugate/api/v1alpha1"
)

// Job is what admission needs to know about a job of any kind. It is never
// modified once made.
type Job struct {
	Ref             v1alpha1.JobReference
	Namespace       string
	ResourceVersion string
	Created         time.Time
	Labels          map[string]string
	Annotations     map[string]string

	// Queue is the name of the Queue that the job asks for.
	Queue         string
	PodSets       []PodSet
	PriorityClass string
	// Priority, if set, was worked out by another queue, and overrides the class.
	Priority *int32
	// Deadline is the longest that the job may run, or zero.
	Deadline time.Duration
	// Controller is the controller of a plain pod or a group's pods, which makes their successors.
	Controller types.UID
	// Service is what those pods were made for, and Revision is that of its template.
	Service  Service
	Revision string
	// ManagedBy is the controller that the job names in place of its usual one.
	ManagedBy string

	// Suspended is true when the job's switch is off.
	Suspended bool
	// SuspendedByApply is true when an admitted job was suspended only because its manifest was applied again.
	SuspendedByApply bool
	// Stopped is true when it is suspended and its own controller has caught up,
	// so that it can be resumed.
	Stopped bool
	// Finished is true once the job has succeeded or failed for good.
	Finished bool
	// FinishedAt is when the job says that it ended, or zero. It means nothing until Finished is true.
	FinishedAt time.Time
	// Endless is true for a job that cannot finish, and runs until it is stopped.
	Endless bool
	// Replica is true for one such pod, which its controller replaces.
	Replica bool
	// Admission is the ID of the admission that last resumed the job.
	Admission string

	// Problem says why the job cannot be queued as it is written.
	Problem string
	// Blocker says what else a job that is not running must wait for, whatever room there is.
	Blocker string

	// Gated is true when a batch Job's template has the scheduling gate.
	Gated bool
	// Started is true when a batch Job has a start time, which freezes its
	// template before Kubernetes 1.36.
	Started bool
	// Members are the pods of a plain pod or a pod group that are not being
	// deleted, oldest first.
	Members []*Member
}

// PodSet is a number of like pods.
type PodSet struct {
	Name string
	// Template is the pods' template without what gpugate adds to it, and with the owner
	// and the labels that the job's controller would give the pods.
	Template *corev1.PodTemplateSpec
	// Key is equal for templates that yield the same pod in the same namespace.
	// It ignores the owner and the volumes that the job's controller adds, and generated
	// labels unless the pod's own scheduling rules may read them.
	Key string
	// SchedulingKey is equal for templates in one namespace that agree in what scheduling
	// reads. They may differ in images, commands, environment, time limits and the labels
	// that name their jobs. Unlike Key it is never stored, so it may change in any release.
	SchedulingKey string
	// Labels, if set, are those that the job's controller adds, which tell the set's pods from the job's others.
	Labels map[string]string
	// Count is how many pods the job wants at once from now on: it falls as a
	// Job runs out of completions.
	Count int
	// Late is true when the absence of these pods is no fault, as when the job's
	// controller makes them only after others have started or ended.
	Late bool
	// Real is true when Template comes from a pod that exists. It needs no dry
	// run, which a ResourceQuota would count a second time.
	Real bool
}
