package engine_test

import (
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/gpugate/gpugate/api/v1alpha1"
)

func (w *world) ticket(name string) *v1alpha1.Ticket { return w.tickets[w.jobs[name].Ref.UID] }

func verdictOf(ticket *v1alpha1.Ticket) metav1.Condition {
	if ticket != nil {
		if condition := meta.FindStatusCondition(ticket.Status.Conditions, v1alpha1.ConditionAdmitted); condition != nil {
			return *condition
		}
	}
	return metav1.Condition{}
}

func (w *world) reasons() map[string]string {
	reasons := map[string]string{}
	for name := range w.jobs {
		reasons[name] = verdictOf(w.ticket(name)).Reason
	}
	return reasons
}

// expect settles, and checks the reasons of the named jobs.
func (w *world) expect(reason string, names ...string) {
	w.t.Helper()
	w.settle()
	for _, name := range names {
		if got := verdictOf(w.ticket(name)); got.Reason != reason {
			w.t.Fatalf("job %s is %s (%s), want %s; all: %v", name, got.Reason, got.Message, reason, w.reasons())
		}
	}
}

func (w *world) nodesOf(name string) (nodes []string) {
	for _, pod := range w.pods {
		if pod.job == w.jobs[name] && pod.Spec.NodeName != "" {
			nodes = append(nodes, pod.Spec.NodeName)
		}
	}
	slices.Sort(nodes)
	return nodes
}

func (w *world) eventsOf(name string) (reasons []string) {
	for _, event := range w.events[name] {
		reasons = append(reasons, event.Reason)
	}
	return reasons
}

func (w *world) evictions() (count int) {
	for _, events := range w.events {
		for _, event := range events {
			if event.Evicted {
				count++
			}
		}
	}
	return count
}

func (w *world) status(queue string) v1alpha1.QueueStatus {
	w.settle()
	for _, report := range w.engine.Report().Queues {
		if report.Queue.Name == queue {
			return report.Status
		}
	}
	w.t.Fatalf("no queue %s", queue)
	return v1alpha1.QueueStatus{}
}

func (w *world) used(queue string) int64 {
	used := w.status(queue).Used["gpus"]
	return used.Value()
}

func (w *world) expectMessage(name, text string) {
	w.t.Helper()
	w.settle()
	if message := verdictOf(w.ticket(name)).Message; !strings.Contains(message, text) {
		w.t.Fatalf("the message of job %s lacks %q: %s", name, text, message)
	}
}
