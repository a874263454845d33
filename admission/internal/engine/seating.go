package engine

import (
	"fmt"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/gpugate/gpugate/admission/internal/jobs"
	"github.com/gpugate/gpugate/admission/internal/pinning"
	"github.com/gpugate/gpugate/admission/internal/placement"
	"github.com/gpugate/gpugate/api/v1alpha1"
	"github.com/gpugate/gpugate/internal/nodestate"
)

// seated is a seat and the live pod on it, if any.
type seated struct {
	pinning.StoredAssignment
	pod *trackedPod
}

func seatPods(seats []pinning.StoredAssignment, live []*trackedPod) []seated {
	type key struct{ podSet, node string }
	pods := map[key][]*trackedPod{}
	for _, pod := range live {
		k := key{pod.podSet, pod.stamp.Node}
		pods[k] = append(pods[k], pod)
	}
	seating := make([]seated, len(seats))
	for i, seat := range seats {
		seating[i].StoredAssignment = seat
		if k := (key{seat.PodSet, seat.Node}); len(pods[k]) > 0 {
			seating[i].pod, pods[k] = pods[k][0], pods[k][1:]
		}
	}
	return seating
}

func seatsOf(seating []seated) []pinning.StoredAssignment {
	seats := make([]pinning.StoredAssignment, len(seating))
	for i := range seating {
		seats[i] = seating[i].StoredAssignment
	}
	return seats
}

func (en *entry) podSet(name string) *jobs.PodSet {
	for i := range en.job.PodSets {
		if en.job.PodSets[i].Name == name {
			return &en.job.PodSets[i]
		}
	}
	return nil
}

// keepPlan fits an admitted job's plan to its pods and nodes as they are now, and
// releases the pods that have a seat.
func (e *Engine) keepPlan(en *entry) {
	seating := seatPods(en.plan.seats, e.livePods(en))
	repriced := e.settle(seating)
	if e.evictIfUnbound(en, seating) || repriced && e.evictIfOverQuota(en, seatsOf(seating)) {
		return
	}
	// While a job cannot be read, its counts say nothing.
	if en.job.Problem == "" {
		seating = e.dropLostSeats(en, e.dropSpareSeats(en, seating))
	}
	if repriced || len(seating) != len(en.plan.seats) {
		e.setSeats(en, seatsOf(seating))
	}

	e.reserve(en, seating)
	if en.isRunning() && en.job.Problem == "" {
		e.release(en, seating)
	}
	e.noteScheduled(en, seating)
	if !e.evictIfPodsMissing(en, seating) {
		e.askForMore(en)
	}
}

// settle charges each newly settled pod what it really uses. The scheduler may have
// taken another of a claim's alternatives than the plan did.
func (e *Engine) settle(seating []seated) (repriced bool) {
	for i := range seating {
		seat := &seating[i]
		if seat.pod == nil || seat.pod.settled {
			continue
		}
		usage, settled := e.cluster.Settled(seat.pod.Pod)
		if seat.pod.settled = settled; settled && !pinning.SameUsage(usage, seat.Usage) {
			seat.Usage, repriced = usage, true
		}
	}
	return repriced
}

// dropSpareSeats gives back the empty seats of a job that wants fewer pods than before.
func (e *Engine) dropSpareSeats(en *entry, seating []seated) []seated {
	spare := map[string]int{}
	for _, seat := range seating {
		spare[seat.PodSet]++
	}
	for _, set := range en.job.PodSets {
		spare[set.Name] -= set.Count
	}
	return slices.DeleteFunc(seating, func(seat seated) bool {
		if seat.pod != nil || spare[seat.PodSet] <= 0 {
			return false
		}
		spare[seat.PodSet]--
		e.shed(en, seat.StoredAssignment)
		return true
	})
}

// dropLostSeats gives up seats whose node is gone. One whose node is cordoned or
// unhealthy is given up only when a pod needs it, or its own pod was evicted and cannot
// be stopped, since health never evicts.
func (e *Engine) dropLostSeats(en *entry, seating []seated) []seated {
	homeless := map[string]int{}
	for _, pod := range en.pods {
		if pod.awaitsRelease() {
			homeless[pod.podSet]++
		}
	}
	for _, seat := range seating {
		if seat.pod == nil && homeless[seat.PodSet] > 0 && e.accepts(en, seat.StoredAssignment) {
			homeless[seat.PodSet]--
		}
	}
	unreachable := map[string]bool{}
	for _, pod := range e.overduePods(en) {
		unreachable[pod.Spec.NodeName] = true
	}
	var lost string
	seating = slices.DeleteFunc(seating, func(seat seated) bool {
		vacant := seat.pod == nil || seat.pod.DeletionTimestamp != nil
		needed := homeless[seat.PodSet] > 0 || unreachable[seat.Node]
		if !vacant || e.nodes[seat.Node] != nil && (!needed || e.accepts(en, seat.StoredAssignment)) {
			return false
		}
		homeless[seat.PodSet]--
		lost = seat.Node
		e.shed(en, seat.StoredAssignment)
		return true
	})
	if admission := en.ticket.Status.Admission; lost != "" && admission.RecoveringSince == nil {
		admission.RecoveringSince, en.plan.lostNode = new(metav1.NewTime(e.now)), lost
	}
	return seating
}

func (e *Engine) shed(en *entry, seat pinning.StoredAssignment) {
	en.plan.shed, en.plan.shedIn = append(en.plan.shed, seat), e.revision+1
}

// accepts reports whether the seat's node would take a new pod.
func (e *Engine) accepts(en *entry, seat pinning.StoredAssignment) bool {
	set := en.podSet(seat.PodSet)
	if set == nil {
		return false
	}
	if pod := e.plannedPod(en, set); en.plan.pods[set.Key].isReal {
		return e.cluster.Accepts(seat.Node, pod)
	}
	// A bare template proves nothing, as its real pod may gain a toleration.
	node, state := e.cluster.Node(seat.Node)
	return node != nil && state == nodestate.Usable && !node.Spec.Unschedulable
}

// plannedPod returns the real pod of one of an admitted job's sets. The plan keeps
// it, since the cache may drop it while the job runs.
func (e *Engine) plannedPod(en *entry, set *jobs.PodSet) *placement.Pod {
	s := en.plan.pods[set.Key]
	if s == nil {
		if s = e.shapeOf(en.namespace, set); en.plan.pods == nil {
			en.plan.pods = map[string]*shape{}
		}
		en.plan.pods[set.Key] = s
	}
	if !s.answered {
		e.verify(s, en.namespace, set)
		if last := len(s.waiters) - 1; last < 0 || s.waiters[last] != en {
			s.waiters = append(s.waiters, en)
		}
	}
	return s.pod
}

// reserve keeps room for each seat whose pod the cluster's table does not count yet.
func (e *Engine) reserve(en *entry, seating []seated) {
	var slots []placement.Assignment
	en.plan.unbound = nil
	for _, seat := range seating {
		if seat.pod == nil || !seat.pod.isBound() {
			en.plan.unbound = append(en.plan.unbound, seat.StoredAssignment)
		}
		if set := en.podSet(seat.PodSet); set != nil && (seat.pod == nil || !seat.pod.settled) {
			slots = append(slots, placement.Assignment{PodSet: seat.PodSet, Pod: e.plannedPod(en, set), Node: seat.Node})
		}
	}
	if e.cluster.Reserve(en.uid, slots) {
		e.needCycle, e.out.Changed = true, true
	}
}

// noteScheduled records the first time that every seat has had a bound pod. Pods
// that have ended count, since short ones may never all run at the same moment.
func (e *Engine) noteScheduled(en *entry, seating []seated) {
	if en.hasScheduled() || !en.isRunning() {
		return
	}
	missing := map[string]int{}
	for _, seat := range seating {
		if set := en.podSet(seat.PodSet); set != nil && (!set.Late || seat.pod != nil) {
			missing[seat.PodSet]++
		}
	}
	admittedAt := en.ticket.Status.Admission.AdmittedAt.Truncate(time.Second)
	for _, pod := range en.pods {
		if pod.stamp != nil && pod.isBound() && !pod.stamp.ReleasedAt.Time.Before(admittedAt) {
			missing[pod.podSet]--
		}
	}
	for _, count := range missing {
		if count > 0 {
			return
		}
	}
	e.markScheduled(en)
}

func (e *Engine) markScheduled(en *entry) {
	e.setCondition(en, v1alpha1.ConditionPodsScheduled, metav1.ConditionTrue, v1alpha1.ReasonPodsBound, "all planned pods were bound")
	if evictions := en.ticket.Status.Evictions; evictions != nil {
		evictions.BindTimeouts, evictions.AvoidNodes = 0, nil
	}
	e.needCycle = true
}

// askForMore puts an admitted job in line for the pods that have no seat.
func (e *Engine) askForMore(en *entry) {
	admission := en.ticket.Status.Admission
	missing, essential := en.shortfall()
	if admission.RecoveringSince != nil && essential == 0 {
		admission.RecoveringSince = nil
		e.unwritten.Insert(en)
	}
	if missing == 0 {
		e.removeCondition(en, v1alpha1.ConditionWantsMorePods)
		e.leaveLine(en)
		return
	}

	reason, message := v1alpha1.ReasonQueueNotFound, fmt.Sprintf("queue %q does not exist", en.ticket.Spec.Queue)
	if queue := e.tree.Queue(en.ticket.Spec.Queue); queue != nil {
		reason, message = e.screenQueue(queue, en.namespace)
		// A stopped queue lets its jobs finish, which may take a replacement node.
		if reason == v1alpha1.ReasonOnHold && admission.RecoveringSince != nil {
			reason = ""
		}
	}
	if _, err := termsOf(en.job); err != nil {
		reason, message = v1alpha1.ReasonInvalid, err.Error()
	}
	if reason == "" {
		e.joinLine(en)
		return
	}
	e.leaveLine(en)
	e.setWaiting(en, reason, message)
	if admission.RecoveringSince != nil {
		e.evictForLostNode(en)
	}
}

// shortfall counts the pods that have no seat, and those of them that the job cannot do without.
func (en *entry) shortfall() (missing, essential int) {
	t, _ := termsOf(en.job)
	floors, seats := t.floors(en.job.PodSets), en.seatCounts()
	for i, set := range en.job.PodSets {
		missing += max(0, set.Count-seats[set.Name])
		essential += max(0, floors[i]-seats[set.Name])
	}
	return missing, essential
}

func (en *entry) seatCounts() map[string]int {
	if !en.isAdmitted() {
		return nil
	}
	counts := map[string]int{}
	for _, seat := range en.plan.seats {
		counts[seat.PodSet]++
	}
	return counts
}
