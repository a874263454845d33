package e2e

import (
	"errors"
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/gpugate/gpugate/internal/fixture"
)

// landDaemons plays a DaemonSet controller that is late. The jobs must have left room for its pods.
func (d *placementDuel) landDaemons() {
	createForEach(d, func(c *placementCase) (pods []*corev1.Pod) {
		if c.daemonSet == nil {
			return nil
		}
		for _, node := range c.nodes {
			pod := &corev1.Pod{Spec: *c.daemonSet.Spec.Template.Spec.DeepCopy(), ObjectMeta: metav1.ObjectMeta{
				Namespace: c.name, Name: "daemon-" + node, Labels: c.daemonSet.Spec.Template.Labels,
				OwnerReferences: []metav1.OwnerReference{*metav1.NewControllerRef(c.daemonSet, appsv1.SchemeGroupVersion.WithKind("DaemonSet"))},
			}}
			pod.Spec.NodeSelector[corev1.LabelHostname] = node
			pods = append(pods, pod)
		}
		return pods
	})
	d.await(func() error {
		d.look()
		var errs []error
		for _, c := range d.cases {
			unqueued := d.pods[client.ObjectKey{Namespace: c.name}]
			errs = append(errs, allBound(unqueued, len(unqueued)))
		}
		return errors.Join(errs...)
	})
}

// disturbGangs takes one pod from a gang in each case that has no refused job. Its replacement
// must bind, or else the gang joins the refused jobs, for the scheduler to confirm that there is no room.
func (d *placementDuel) disturbGangs(refused map[*placementCase]*batchv1.Job) {
	disturbed := map[*placementCase]*batchv1.Job{}
	d.settle(func() {
		for _, c := range d.cases {
			// Nothing would replace a pod of a group.
			i := slices.IndexFunc(c.jobs, func(job *batchv1.Job) bool { return *job.Spec.Parallelism > 1 && job.UID != "" })
			if i >= 0 && refused[c] == nil {
				disturbed[c] = c.jobs[i]
				d.disturb(c, &d.pods[client.ObjectKeyFromObject(c.jobs[i])][0])
			}
		}
	})
	for c, job := range disturbed {
		if evictions := d.Ticket(job).Status.Evictions; evictions != nil {
			d.t.Errorf("%s: %s was stopped: %+v", c, job.Name, evictions)
		}
		if d.verdicts[client.ObjectKeyFromObject(job)].Status == metav1.ConditionTrue {
			d.tally["gangs disturbed, and whole again"]++
		} else {
			d.tally["gangs disturbed, and left without room"]++
			refused[c] = job
		}
	}
}

func (d *placementDuel) disturb(c *placementCase, pod *corev1.Pod) {
	node := &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: pod.Spec.NodeName}}
	d.Get(node)
	kind := c.pick(0, "outside pod", "lost GPU", "failed pod")
	d.tally["gangs disturbed by: "+kind]++
	switch gpus, hasPlugin := node.Status.Allocatable[fixture.GPUResource]; {
	case kind == "failed pod":
		d.UpdateStatus(pod, func() {
			pod.Status.Phase = corev1.PodFailed
			pod.Status.Reason = "UnexpectedAdmissionError"
		})
		return
	case kind == "outside pod":
		outsider := fixture.Pod("outsider", fixture.InNamespace(c.name), fixture.Limit(corev1.ResourceCPU, node.Status.Allocatable.Cpu().String()))
		outsider.Spec.NodeName = node.Name
		d.Create(outsider)
	case hasPlugin:
		d.UpdateStatus(node, func() {
			node.Status.Allocatable[fixture.GPUResource] = *resource.NewQuantity(gpus.Value()-1, resource.DecimalSI)
		})
	default:
		slice := &resourcev1.ResourceSlice{ObjectMeta: metav1.ObjectMeta{Name: node.Name}}
		d.Update(slice, func() { slice.Spec.Devices = slice.Spec.Devices[1:] })
	}
	if err := d.Client.Delete(d.t.Context(), pod, client.GracePeriodSeconds(0)); err != nil {
		d.t.Fatal(err)
	}
}
