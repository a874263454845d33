package controller

import (
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/gpugate/gpugate/api/v1alpha1"
)

func TestWritesAreDeferredDuringABurstButNotForEver(t *testing.T) {
	var b burstDetector
	now := time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)
	write := func(count int, gap time.Duration) {
		for range count {
			now = now.Add(gap)
			b.observeWrite(now)
		}
	}
	write(2*burstWrites, burstGap)
	if b.defers(now, now) {
		t.Error("slow writes pass for a burst")
	}
	write(burstWrites, burstGap/2)
	if !b.defers(now.Add(-maxDeferral/2), now) {
		t.Error("a write is not deferred in the middle of a burst")
	}
	if b.defers(now.Add(-maxDeferral), now) {
		t.Error("an endless burst keeps a write waiting")
	}
	if b.defers(now, now.Add(burstGap)) {
		t.Error("a write is deferred after the burst")
	}
}

func TestOnlyTheRecordOfBindingMayWait(t *testing.T) {
	ticket := func(admission string, conditions ...string) *v1alpha1.Ticket {
		ticket := &v1alpha1.Ticket{Status: v1alpha1.TicketStatus{Admission: &v1alpha1.Admission{ID: admission}}}
		for _, kind := range append([]string{v1alpha1.ConditionAdmitted}, conditions...) {
			ticket.Status.Conditions = append(ticket.Status.Conditions, metav1.Condition{Type: kind})
		}
		return ticket
	}
	const bound = v1alpha1.ConditionPodsScheduled
	for name, test := range map[string]struct {
		stored, wanted *v1alpha1.Ticket
		mayWait        bool
	}{
		"the pods have bound":       {ticket("1"), ticket("1", bound), true},
		"that is stored already":    {ticket("1", bound), ticket("1", bound), false},
		"the Ticket was deleted":    {nil, ticket("1", bound), false},
		"the admission differs too": {ticket("1"), ticket("2", bound), false},
		"more pods are wanted too":  {ticket("1"), ticket("1", bound, v1alpha1.ConditionWantsMorePods), false},
	} {
		if got := onlyRecordsBinding(test.stored, test.wanted); got != test.mayWait {
			t.Errorf("%s: got %t, want %t", name, got, test.mayWait)
		}
	}
}
