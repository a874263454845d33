package ticket

import (
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/gpugate/gpugate/api/v1alpha1"
)

// noteWidest keeps the pod sets of an admission at its largest, since a job gives back
// its nodes as it runs out of work.
func (t *Ticket) noteWidest() {
	if podSets := t.object.Status.Admission.PodSets; countPods(podSets) >= countPods(t.widest) {
		t.widest = podSets
	}
}

func countPods(podSets []v1alpha1.PodSetAdmission) (pods int32) {
	for _, set := range podSets {
		for _, node := range set.Nodes {
			pods += node.Pods
		}
	}
	return pods
}

// endRun records the present admission, if there is one, as the last run.
func (t *Ticket) endRun() {
	admission := t.object.Status.Admission
	if admission == nil {
		return
	}
	t.noteWidest()
	products := sets.New[string]()
	for _, set := range t.widest {
		for _, node := range set.Nodes {
			if admission.Cluster == "" && t.tracker.ProductOf != nil {
				products.Insert(t.tracker.ProductOf(node.Name))
			}
		}
	}
	t.object.Status.LastRun = &v1alpha1.Run{
		AdmittedAt: admission.AdmittedAt, EndedAt: t.now(), Reason: v1alpha1.ReasonFinished,
		Cluster: admission.Cluster, Products: sets.List(products.Delete("")), PodSets: t.widest,
	}
	t.widest = nil
}

// SetEndedAt moves the end of the run that was just revoked back to when the job says it
// finished, which may be long ago after an outage. A time outside the run is ignored.
func (t *Ticket) SetEndedAt(at time.Time) {
	// The job's time counts only seconds.
	if run := t.object.Status.LastRun; at.Unix() >= run.AdmittedAt.Unix() && at.Unix() < run.EndedAt.Unix() {
		set(t, &run.EndedAt, metav1.NewTime(at))
	}
}
