package engine_test

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/gpugate/gpugate/admission/internal/pinning"
	"github.com/gpugate/gpugate/api/v1alpha1"
	"github.com/gpugate/gpugate/internal/fixture"
)

type modelPod struct {
	*corev1.Pod
	job    *modelJob
	goneAt time.Time
	claim  *resourcev1.ResourceClaim
	// claimed is the size of a claim that was made before its template changed.
	claimed int
}

func (pod *modelPod) gpus() int { return cmp.Or(pod.claimed, pod.job.gpus) }

// runCluster gives the job and claim controllers, the kubelets, the scheduler and the cloud one turn.
func (w *world) runCluster() {
	w.runCloud()
	active := map[*modelJob]int{}
	for _, pod := range slices.Clone(w.pods) {
		job := pod.job
		unwanted := w.jobs[job.Ref.Name] != job || job.Suspended || active[job] >= job.PodSets[0].Count
		switch {
		case job.Finished, pod.DeletionTimestamp != nil && !w.now.Before(pod.goneAt), unwanted && pod.Spec.NodeName == "":
			w.removePod(pod)
		case pod.DeletionTimestamp != nil:
		case unwanted:
			w.terminate(pod)
		default:
			active[job]++
			w.createClaim(pod)
			w.bind(pod)
		}
	}
	for _, name := range slices.Sorted(maps.Keys(w.jobs)) {
		job := w.jobs[name]
		if end := w.deadlineOf(name); !end.IsZero() && !w.now.Before(end) {
			w.edit(name, finished)
		}
		if job.Suspended && !job.Stopped {
			w.edit(name, func(j *modelJob) { j.Stopped = true })
		}
		for n := active[job]; n < job.PodSets[0].Count && !job.Suspended && !job.Finished && (job.podLimit == nil || n < *job.podLimit); n++ {
			w.createPod(job)
		}
	}
}

// deadlineOf returns when the job's own controller ends it, or zero.
func (w *world) deadlineOf(name string) time.Time {
	job, ticket := w.jobs[name], w.ticket(name)
	if job.Deadline == 0 || job.Finished || job.outlivesDeadline || ticket == nil || ticket.Status.Admission == nil {
		return time.Time{}
	}
	return ticket.Status.Admission.AdmittedAt.Add(job.Deadline)
}

func (w *world) terminate(pod *modelPod) {
	pod.DeletionTimestamp, pod.goneAt, w.busy = new(metav1.NewTime(w.now.Add(90*time.Second))), w.now.Add(pod.job.stopAfter), true
	w.engine.Set(pod.DeepCopy())
}

func (w *world) createPod(job *modelJob) {
	w.serial++
	name := fmt.Sprintf("%s-%06d", job.Ref.Name, w.serial)
	pod := &corev1.Pod{Spec: *job.PodSets[0].Template.Spec.DeepCopy(), ObjectMeta: metav1.ObjectMeta{
		Namespace: "default", Name: name, UID: types.UID(name), CreationTimestamp: metav1.NewTime(w.now),
		OwnerReferences: []metav1.OwnerReference{{APIVersion: "batch/v1", Kind: "Job", Name: job.Ref.Name, UID: job.Ref.UID, Controller: new(true)}},
	}}
	pod.Spec.SchedulingGates = []corev1.PodSchedulingGate{{Name: v1alpha1.SchedulingGate}}
	if job.mutate != nil {
		job.mutate(pod)
	}
	w.pods, w.busy = append(w.pods, &modelPod{Pod: pod, job: job}), true
	w.engine.Set(pod.DeepCopy())
}

func (w *world) createClaim(pod *modelPod) {
	if pod.Status.ResourceClaimStatuses == nil && !pod.job.noClaims {
		pod.Status.ResourceClaimStatuses = []corev1.PodResourceClaimStatus{{Name: pod.Spec.ResourceClaims[0].Name, ResourceClaimName: &pod.Name}}
		w.busy = true
		w.engine.Set(pod.DeepCopy())
	}
}

// bind fails the test if a pod was pinned to a node that lacks its GPUs.
func (w *world) bind(pod *modelPod) {
	stamp := pinning.StampOf(pod.Pod)
	if stamp == nil || pod.job.noClaims || pod.Spec.NodeName != "" || w.stuck[stamp.Node] || w.objects["*v1.Node/"+stamp.Node] == nil {
		return
	}
	w.bindTo(pod, stamp.Node)
}

func (w *world) bindTo(pod *modelPod, node string) {
	free := w.freeDevices(node)
	if len(free) < pod.gpus() {
		w.t.Fatalf("pod %s needs %d GPUs, but node %s has only %d free", pod.Name, pod.gpus(), node, len(free))
	}
	pod.claim = fixture.Claim(pod.Name, fixture.GPUClass, pod.gpus())
	pod.claim.Status.ReservedFor = []resourcev1.ResourceClaimConsumerReference{{Resource: "pods", Name: pod.Name, UID: pod.UID}}
	pod.claim.Status.Allocation = &resourcev1.AllocationResult{}
	// Take the last devices, where the plan took the first.
	for _, device := range free[len(free)-pod.gpus():] {
		results := &pod.claim.Status.Allocation.Devices.Results
		*results = append(*results, resourcev1.DeviceRequestAllocationResult{Request: pod.claim.Spec.Devices.Requests[0].Name, Driver: fixture.GPUDriver, Pool: node, Device: device})
	}
	pod.Spec.NodeName = node
	w.set(pod.claim)
	w.engine.Set(pod.DeepCopy())
}

func (w *world) freeDevices(node string) (free []string) {
	for _, object := range w.objects {
		if slice, ok := object.(*resourcev1.ResourceSlice); ok && *slice.Spec.NodeName == node {
			for _, device := range slice.Spec.Devices {
				free = append(free, device.Name)
			}
		}
	}
	for _, pod := range w.pods {
		if pod.Spec.NodeName == node {
			for _, result := range pod.claim.Status.Allocation.Devices.Results {
				free = slices.DeleteFunc(free, func(name string) bool { return name == result.Device })
			}
		}
	}
	return free
}

// removePod lets the engine decide between the pod's end and its claim's.
func (w *world) removePod(pod *modelPod) {
	w.pods = slices.DeleteFunc(w.pods, func(other *modelPod) bool { return other == pod })
	w.engine.Delete(pod.Pod)
	if pod.claim != nil {
		w.decide()
		w.unset(pod.claim)
	}
	w.busy = true
}
