package engine_test

import (
	"encoding/json"
	"os"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/yaml"

	"github.com/gpugate/gpugate/api/v1alpha1"
)

// stored is what the last release wrote for the jobs of upgradeWorld.
type stored struct {
	Tickets []*v1alpha1.Ticket `json:"tickets"`
	// Stamps are those of each job's pods.
	Stamps map[string][]string `json:"stamps"`
}

func upgradeWorld(t *testing.T) *world {
	inPools := func(pools ...string) queueOption { return func(s *v1alpha1.QueueSpec) { s.Pools = pools } }
	w := newWorld(t, queue("fixed", withinQueue, inPools("owned"), reservingAfter(10*time.Minute)), queue("growing", scalingUp, inPools("cloud")))
	owned := w.addPool("owned", 3)
	w.addPool("cloud", 2).outOfStock = true
	for _, name := range []string{"a", "b", "c"} {
		w.set(owned.NodeNamed(name).Objects()...)
	}
	w.submit("gang", 8, pods(2), priority(9), inQueue("fixed"))
	w.submit("victim", 8, stopAfter(time.Minute), inQueue("fixed"))
	w.submit("z-gang", 8, pods(2), inQueue("fixed"))
	w.submit("y-small", 8, inQueue("fixed"))
	w.submit("x-small", 8, inQueue("fixed"))
	w.submit("grower", 8, inQueue("growing"))
	return w
}

// restore replaces the world's Tickets and pods by those of the file.
func (w *world) restore(t *testing.T, path string) {
	var file stored
	data, err := os.ReadFile(path)
	if err == nil {
		err = yaml.UnmarshalStrict(data, &file)
	}
	if err != nil {
		t.Fatal(err)
	}
	for _, ticket := range file.Tickets {
		job := w.jobs[ticket.Spec.JobRef.Name]
		job.Ref, w.tickets[ticket.Spec.JobRef.UID] = ticket.Spec.JobRef, ticket
		if admission := ticket.Status.Admission; admission != nil {
			job.Suspended, job.Stopped, job.Admission = false, false, admission.ID
		}
		for _, stamp := range file.Stamps[job.Ref.Name] {
			w.createPod(job)
			pod := w.pods[len(w.pods)-1]
			pod.Annotations, pod.Spec.SchedulingGates = map[string]string{v1alpha1.AnnotationStamp: stamp}, nil
			w.createClaim(pod)
			w.bind(pod)
			if job.Suspended {
				pod.DeletionTimestamp, pod.goneAt = new(metav1.NewTime(w.now.Add(time.Minute))), w.now.Add(30*time.Second)
			}
		}
	}
	w.restart()
}

func TestAnUpgradeEvictsAndReordersNothing(t *testing.T) {
	w := upgradeWorld(t)
	w.now = w.now.Add(11*time.Minute + 30*time.Second)
	w.submit("urgent", 8, priority(5), inQueue("fixed"))
	w.restore(t, "testdata/released-tickets.yaml")
	decisions := func() map[string]string {
		all := map[string]string{}
		for name := range w.jobs {
			ticket := w.ticket(name)
			data, _ := json.Marshal([]any{ticket.Spec, verdictOf(ticket).Reason, ticket.Status.Admission, ticket.Status.ScaleUp, ticket.Status.Preempting})
			all[name] = string(data)
		}
		return all
	}
	before := decisions()
	w.settle()
	equal(t, "decisions", decisions(), before)

	w.pass(time.Minute)
	w.expect(admitted, "gang", "urgent")
	for _, next := range [][2]string{{"urgent", "victim"}, {"gang", "z-gang"}, {"victim", "y-small"}, {"y-small", "x-small"}} {
		w.edit(next[0], finished)
		w.expect(admitted, next[1])
	}
	equal(t, "evictions", w.evictions(), 0)
}
