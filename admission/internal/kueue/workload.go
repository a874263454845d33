package kueue

import (
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/utils/ptr"

	"github.com/gpugate/gpugate/admission/internal/jobs"
	"github.com/gpugate/gpugate/api/v1alpha1"
)

const workloadKind = "Workload"

// What Kueue puts on the pods of an admitted Workload.
const (
	WorkloadAnnotation = "kueue.x-k8s.io/workload"
	PodSetLabel        = "kueue.x-k8s.io/podset"
)

// WorkloadGVK is the kind of a Workload.
var WorkloadGVK = GroupVersion.WithKind(workloadKind)

// IsWorkload reports whether the job is one of Kueue's Workloads.
func IsWorkload(job v1alpha1.JobReference) bool {
	return job.Kind == workloadKind && job.APIVersion == GroupVersion.String()
}

// Workload is what gpugate knows about one. It is never modified once made.
type Workload struct {
	metav1.ObjectMeta

	// Job is the Workload as any other job, except that it names no Queue.
	Job        *jobs.Job
	LocalQueue string
	// MinCounts has the pod sets that Kueue may shrink to fit the quota.
	MinCounts map[string]int

	// Gated is true while it has gpugate's gate, and OtherGates are the rest.
	Gated      bool
	OtherGates []string
	// Parked is true if gpugate deactivated it, and Deactivated if someone else did.
	Parked, Deactivated bool

	// Reservation is nil unless it holds quota.
	Reservation *Reservation
	// Pending is Kueue's word on why it holds none.
	Pending string

	// OfPods is true if its pods exist beforehand. Kueue deletes those to stop it.
	OfPods bool
	// Retrying is true while Kueue counts its failures, which deactivation would reset.
	Retrying bool
	// Shifting is true if it shares its pods with other Workloads, as the slices of
	// an elastic job do. It cannot be judged or stopped alone.
	Shifting bool
}

// Reservation is the quota that Kueue gave to a Workload.
type Reservation struct {
	ClusterQueue string
	Since        time.Time
	Assignment
	// Running is true once its admission checks have passed, and until it is evicted.
	Running bool
}

// IsHeld reports whether gpugate keeps the Workload from getting quota.
func (w *Workload) IsHeld() bool { return w.Gated || w.Parked }

type workloadObject struct {
	Spec struct {
		QueueName string `json:"queueName"`
		Priority  int32  `json:"priority"`
		PodSets   []struct {
			Name     string                 `json:"name"`
			Template corev1.PodTemplateSpec `json:"template"`
			Count    int                    `json:"count"`
			MinCount *int                   `json:"minCount"`
		} `json:"podSets"`
	} `json:"spec"`
	Status struct {
		Conditions []metav1.Condition `json:"conditions"`
		Admission  *struct {
			ClusterQueue      string `json:"clusterQueue"`
			PodSetAssignments []struct {
				Name          string                         `json:"name"`
				Flavors       map[corev1.ResourceName]string `json:"flavors"`
				ResourceUsage corev1.ResourceList            `json:"resourceUsage"`
				Count         *int                           `json:"count"`
			} `json:"podSetAssignments"`
		} `json:"admission"`
		ReclaimablePods []struct {
			Name  string `json:"name"`
			Count int    `json:"count"`
		} `json:"reclaimablePods"`
		RequeueState *struct{} `json:"requeueState"`
	} `json:"status"`
}

// ReadWorkload reads a Workload. What is wrong with it goes in its job's Problem.
func ReadWorkload(obj *unstructured.Unstructured) *Workload {
	var source workloadObject
	err := runtime.DefaultUnstructuredConverter.FromUnstructured(obj.Object, &source)
	conditions := source.Status.Conditions

	w := &Workload{
		ObjectMeta: metav1.ObjectMeta{
			Namespace: obj.GetNamespace(), Name: obj.GetName(), UID: obj.GetUID(),
			ResourceVersion: obj.GetResourceVersion(), OwnerReferences: obj.GetOwnerReferences(),
		},
		LocalQueue: source.Spec.QueueName,
		Parked:     isParked(obj),
		Retrying:   source.Status.RequeueState != nil,
	}
	w.Gated, w.OtherGates = gatesOf(obj)
	w.Deactivated = !isActive(obj) && !w.Parked
	w.OfPods = w.hasOwner("Pod", "StatefulSet", "LeaderWorkerSet")
	w.Shifting = obj.GetAnnotations()["kueue.x-k8s.io/elastic-job"] == "true" ||
		obj.GetLabels()["kueue.x-k8s.io/concurrent-admission-parent"] == "true" || w.hasOwner(workloadKind)
	w.Job = &jobs.Job{
		Ref:             v1alpha1.JobReference{APIVersion: GroupVersion.String(), Kind: workloadKind, Name: w.Name, UID: w.UID},
		Namespace:       w.Namespace,
		ResourceVersion: w.ResourceVersion,
		Created:         obj.GetCreationTimestamp().Time,
		Priority:        new(source.Spec.Priority),
		Finished:        meta.IsStatusConditionTrue(conditions, "Finished"),
	}
	if err != nil {
		w.Job.Problem = "the Workload cannot be read: " + err.Error()
		return w
	}
	if w.Job.Finished {
		w.Job.FinishedAt = meta.FindStatusCondition(conditions, "Finished").LastTransitionTime.Time
		return w
	}

	reserved := meta.FindStatusCondition(conditions, "QuotaReserved")
	switch {
	case reserved == nil:
	case reserved.Status != metav1.ConditionTrue:
		w.Pending = reserved.Message
	case source.Status.Admission != nil:
		w.Reservation = &Reservation{
			ClusterQueue: source.Status.Admission.ClusterQueue,
			Since:        reserved.LastTransitionTime.Time,
			Assignment:   newAssignment(),
			Running:      meta.IsStatusConditionTrue(conditions, "Admitted") && !meta.IsStatusConditionTrue(conditions, "Evicted"),
		}
	}
	w.readPodSets(&source)
	return w
}

func (w *Workload) hasOwner(kinds ...string) bool {
	return slices.ContainsFunc(w.OwnerReferences, func(owner metav1.OwnerReference) bool { return slices.Contains(kinds, owner.Kind) })
}

func (w *Workload) readPodSets(source *workloadObject) {
	// Pods that will not be made again need neither room nor quota.
	done := map[string]int{}
	for _, pods := range source.Status.ReclaimablePods {
		done[pods.Name] = pods.Count
	}
	for _, set := range source.Spec.PodSets {
		count := max(0, set.Count-done[set.Name])
		if w.Reservation != nil {
			count = w.readAssignment(source, set.Name, set.Count, count)
		}
		if set.MinCount != nil && *set.MinCount < count {
			w.MinCounts = map[string]int{set.Name: *set.MinCount} // Kueue allows one.
		}
		spec := &set.Template.Spec
		spec.SchedulingGates = slices.DeleteFunc(spec.SchedulingGates, func(gate corev1.PodSchedulingGate) bool {
			return strings.HasPrefix(gate.Name, GroupVersion.Group+"/")
		})
		w.Job.AddPodSet(jobs.PodSet{Name: set.Name, Count: count, Real: w.OfPods}, &set.Template)
	}
}

// readAssignment adds a pod set's quota to the reservation, and returns how many pods it is for.
func (w *Workload) readAssignment(source *workloadObject, podSet string, asked, left int) int {
	for _, assigned := range source.Status.Admission.PodSetAssignments {
		count := ptr.Deref(assigned.Count, asked)
		if assigned.Name != podSet || count == 0 {
			continue
		}
		left = min(left, count)
		for name, flavor := range assigned.Flavors {
			w.Reservation.addFlavor(podSet, flavor)
			w.Reservation.Usage[flavorResource{flavor, name}] += amountOf(name, assigned.ResourceUsage[name]) / int64(count) * int64(left)
		}
	}
	return left
}
