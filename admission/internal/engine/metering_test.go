package engine_test

import (
	"maps"
	"math"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/gpugate/gpugate/api/v1alpha1"
	"github.com/gpugate/gpugate/internal/accounting"
	"github.com/gpugate/gpugate/internal/fixture"
	"github.com/gpugate/gpugate/internal/nodestate"
)

// metered is a world whose usage records are stored.
type metered struct {
	*world
	t *testing.T
}

func newMetered(t *testing.T, objects ...client.Object) metered {
	w := metered{newWorld(t, objects...), t}
	w.options.Metered = true
	w.recover()
	return w
}

// recover replaces the engine after a crash. The old one decides nothing in between.
func (w metered) recover() {
	w.restart()
	w.settle()
	w.engine.StartMetering(accounting.Latest(w.records(), w.now), w.now)
}

func (w metered) records() []v1alpha1.UsageRecord {
	byName := map[string]v1alpha1.UsageRecord{}
	for _, record := range w.usage {
		byName[record.Name] = *record
	}
	return slices.Collect(maps.Values(byName))
}

// expectHours takes keys such as "Used a" for a state and a queue.
func (w metered) expectHours(want map[string]float64) {
	w.t.Helper()
	at := w.now
	w.pass(time.Second)
	got := map[string]float64{}
	for _, entry := range accounting.Entries(w.records(), at) {
		got[strings.TrimSpace(string(entry.State)+" "+entry.Queue)] += entry.GPUHours
	}
	for key, hours := range got {
		got[key] = math.Round(hours*10) / 10
	}
	maps.DeleteFunc(got, func(_ string, hours float64) bool { return hours == 0 })
	equal(w.t, "GPU-hours", got, want)
}

func finishedAt(at time.Time) jobOption {
	return func(j *modelJob) {
		j.Finished = true
		j.FinishedAt = at
	}
}

func TestUsageOutlivesJobsAndNeedsNoQuota(t *testing.T) {
	unlimited := queue("b")
	unlimited.Spec.Quotas = nil
	w := newMetered(t, queue("a"), unlimited)
	w.addNodes(8, nil, "node")
	w.submit("long", 2, inQueue("a"), pods(2))
	w.submit("short", 3, inQueue("b"))
	w.pass(time.Hour)
	w.deleteJob("short")
	w.pass(time.Minute)

	written := len(w.usage)
	w.pass(50*time.Hour - time.Minute)
	w.recover()
	w.pass(time.Hour)
	equal(t, "writes at rest and at a restart", len(w.usage), written)

	w.deleteJob("long")
	w.pass(time.Hour)
	w.expectHours(map[string]float64{"Used a": 4 * 52, "Used b": 3, "Idle": 8*53 - 4*52 - 3})
	equal(t, "days", len(w.records()), 3)
}

func TestUsageIsExactAcrossAnOutage(t *testing.T) {
	w := newMetered(t, queue("a"), queue("b"), queue("c"))
	w.addNodes(8, nil, "node")
	w.submit("runs", 1, inQueue("a"))
	w.submit("ends", 2, inQueue("b"))
	w.pass(23 * time.Hour)
	// The crash comes before this admission is in a record.
	w.submit("late", 4, inQueue("c"))
	w.settle()

	w.now = w.now.Add(3 * time.Hour)
	w.edit("ends", finishedAt(w.now.Add(-time.Hour)))
	w.recover()
	w.recover()
	w.expectHours(map[string]float64{"Used a": 26, "Used b": 2 * 25, "Used c": 4 * 3, "Idle": 8*26 - 26 - 50 - 12})
}

func TestPreemptedRunsAreCountedOnceWheneverTheCrashComes(t *testing.T) {
	for name, crash := range map[string]func(metered){
		"never":             func(w metered) { w.settle() },
		"before the record": func(w metered) { w.settle(); w.recover() },
		"after the record":  func(w metered) { w.pass(time.Second); w.recover() },
		"before the Ticket": func(w metered) {
			w.decide()
			w.decide()
			w.now = w.now.Add(2 * time.Second)
			w.decide()
			w.recover()
		},
	} {
		t.Run(name, func(t *testing.T) {
			w := newMetered(t, queue("default", withinQueue))
			w.addNodes(8, nil, "node")
			w.submit("victim", 8)
			w.pass(2 * time.Hour)
			w.submit("urgent", 8, priority(1))
			crash(w)
			w.pass(time.Hour)
			w.expect(admitted, "urgent")
			w.expectHours(map[string]float64{"Used default": 24, "Preempted default": 16})
		})
	}
}

func TestGPUsKeptForAGangAreNotIdle(t *testing.T) {
	w := newMetered(t, queue("default", reservingAfter(time.Hour)))
	w.addNodes(8, nil, "a", "b")
	w.submit("blocker", 1)
	w.settle()
	w.submit("gang", 8, pods(2))
	w.pass(2 * time.Hour)
	w.submit("small", 1)
	w.pass(time.Hour)
	w.expectHours(map[string]float64{"Used default": 3, "Idle": 15, "Kept default": 30})
}

func TestBootingAndBrokenNodesArePaidFor(t *testing.T) {
	w := newMetered(t, queue("default"))
	machine := fixture.Node{Name: "node", GPUs: 8}
	tainted := func(key string) *corev1.Node {
		node := machine.Node()
		node.Spec.Taints = []corev1.Taint{{Key: key, Effect: corev1.TaintEffectNoSchedule}}
		return node
	}
	// The node shows no GPUs for the first part of its boot.
	w.set(tainted(nodestate.DefaultStartupTaintKey))
	w.pass(15 * time.Minute)
	w.set(machine.Slices()[0])
	w.pass(15 * time.Minute)
	w.set(machine.Node())
	w.submit("job", 2)
	w.pass(time.Hour)
	w.set(tainted(nodestate.DefaultUnhealthyTaintKey))
	w.unset(machine.Slices()[0])
	w.pass(2 * time.Hour)
	w.loseNode("node")
	w.pass(time.Hour)
	w.expectHours(map[string]float64{"Booting": 4, "Used default": 6, "Idle": 6, "Broken": 12})
}

func TestPodsInNoQueueAreNotIdle(t *testing.T) {
	w := newMetered(t, queue("default"))
	w.addNodes(8, nil, "node")
	pod := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: "notebook", UID: "notebook"}, Spec: corev1.PodSpec{
		NodeName:   "node",
		Containers: []corev1.Container{{Resources: corev1.ResourceRequirements{Requests: corev1.ResourceList{fixture.GPUResource: *amount(3)}}}},
	}}
	w.set(pod)
	w.pass(time.Hour)
	w.unset(pod)
	w.pass(time.Hour)
	w.expectHours(map[string]float64{"Unqueued": 3, "Idle": 13})
}

func TestAWorkloadIsCountedOnce(t *testing.T) {
	k := newKueue(t)
	w := metered{k.world, t}
	k.options.Metered = true
	k.restart()
	k.addNodes("node")
	k.settle()
	k.engine.StartMetering(nil, k.now)
	k.create("workload", func(w *modelWorkload) { w.gated = true })
	k.settle()
	k.start("workload", "node")
	k.pass(30 * time.Minute)
	k.restart()
	k.settle()
	k.engine.StartMetering(accounting.Latest(w.records(), k.now), k.now)
	k.pass(30 * time.Minute)
	w.expectHours(map[string]float64{"Used " + k.ticketOf("workload").Spec.Queue: 8})
}

func TestTheManagerCountsWhatRunsOnWorkers(t *testing.T) {
	f := newFleet(t)
	manager := metered{f.manager, t}
	manager.options.Metered = true
	crash := func() {
		f.restart()
		f.connect(f.east, f.west)
		f.settle()
		manager.engine.StartMetering(accounting.Latest(manager.records(), manager.now), manager.now)
	}
	crash()
	f.east.addNodes(8, nil, "a")
	f.submit("train")
	f.expectOn(f.east, "train")
	f.pass(3 * time.Minute)
	crash()
	f.pass(3 * time.Minute)

	f.west.addNodes(8, nil, "a")
	f.east.submit("local", 8, priority(1))
	f.pass(3 * time.Minute)
	f.expectOn(f.west, "train")

	byPool := map[string]float64{}
	for _, entry := range accounting.Entries(manager.records(), manager.now) {
		byPool[string(entry.State)+" "+entry.Queue+" "+entry.Pool] += entry.GPUHours
	}
	for key, hours := range byPool {
		byPool[key] = math.Round(hours*10) / 10
	}
	equal(t, "GPU-hours", byPool, map[string]float64{"Used default worker/east": 0.8, "Preempted default worker/east": 0.8, "Used default worker/west": 0.4})
}

func TestAFinishedTicketKeepsItsRun(t *testing.T) {
	w := newWorld(t, queue("default"))
	w.addNodes(8, map[string]string{"nvidia.com/gpu.product": "H100"}, "a", "b")
	w.submit("job", 8, pods(2))
	start := w.now
	w.pass(time.Hour)
	// A job gives back each node as it runs out of work.
	w.edit("job", pods(1))
	w.pass(time.Hour)
	w.edit("job", finished)
	w.settle()
	w.restart()
	w.settle()

	run := w.ticket("job").Status.LastRun
	equal(t, "times", []time.Duration{run.AdmittedAt.Sub(start), run.EndedAt.Sub(start)}, []time.Duration{0, 2 * time.Hour})
	equal(t, "reason", run.Reason, v1alpha1.ReasonFinished)
	equal(t, "nodes", run.PodSets[0].Nodes, []v1alpha1.NodeAssignment{{Name: "a", Pods: 1}, {Name: "b", Pods: 1}})
	equal(t, "devices", new(run.PodSets[0].PerPod.Devices[fixture.GPUClass]).Value(), 8)
	equal(t, "products", len(run.Products), 1)
}
