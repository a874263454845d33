package engine_test

import (
	"flag"
	"fmt"
	"maps"
	"os"
	"slices"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/types"
	"pgregory.net/rapid"

	"github.com/gpugate/gpugate/admission/internal/engine"
	"github.com/gpugate/gpugate/admission/internal/pinning"
	"github.com/gpugate/gpugate/api/v1alpha1"
)

func TestMain(m *testing.M) {
	// Flags on the command line override these.
	for name, value := range map[string]string{"rapid.seed": "1", "rapid.checks": "100", "rapid.steps": "40", "rapid.nofailfile": "true"} {
		if err := flag.Set(name, value); err != nil {
			panic(err)
		}
	}
	os.Exit(m.Run())
}

// model drives a world at random. Writes land late and in any order, and a restart
// loses those that have not.
type model struct {
	*world
	nodes  []string
	limits map[string]int
	// decided is the engine's latest word on each job.
	decided map[types.UID]*v1alpha1.Ticket
	// owed are preemptors that must be admitted unless something else happens first.
	owed map[string]bool
}

var teams = []string{"a", "b", "c"}

func TestRandomHistories(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		m := &model{world: newWorld(t), limits: map[string]int{}, decided: map[types.UID]*v1alpha1.Ticket{}}
		m.onDecision = m.checkAdmissions
		m.editQueue(t, "org")
		for _, team := range teams {
			m.editQueue(t, team)
			m.addNode(t)
		}
		t.Repeat(map[string]func(*rapid.T){
			"submit":        m.submitAtRandom,
			"submit again":  m.submitAtRandom,
			"submit calmly": m.submitAndCheckBenefit,
			"finish":        func(t *rapid.T) { m.edit(m.anyJob(t), finished) },
			"delete":        func(t *rapid.T) { m.deleteJob(m.anyJob(t)) },
			"resize":        func(t *rapid.T) { m.edit(m.anyJob(t), pods(rapid.IntRange(1, 3).Draw(t, "pods"))) },
			"edit a quota":  func(t *rapid.T) { m.editQueue(t, rapid.SampledFrom([]string{"org", "a", "b", "c"}).Draw(t, "queue")) },
			"add a node":    m.addNode,
			"lose a node":   func(t *rapid.T) { m.loseNode(rapid.SampledFrom(m.nodes).Draw(t, "node")) },
			"restart":       func(*rapid.T) { m.restart(); m.decided = maps.Clone(m.tickets) },
			"wait":          func(t *rapid.T) { m.pass(time.Duration(rapid.IntRange(1, 900).Draw(t, "seconds")) * time.Second) },
			"":              m.takeSomeSteps,
		})

		m.pass(2 * time.Hour)
		evictions := m.evictions()
		m.pass(24 * time.Hour)
		if m.evictions() != evictions || !m.next.IsZero() {
			t.Fatalf("the system does not come to rest: %v", m.reasons())
		}
		for name, job := range m.jobs {
			ticket := m.ticket(name)
			if verdictOf(ticket).Reason == "" || ticket.Status.Admission == nil && !job.Suspended && !job.Finished {
				t.Fatalf("job %s is lost, or runs without an admission: %+v", name, ticket)
			}
			if admission := ticket.Status.Admission; admission != nil && len(pinning.StoredAssignments(admission.PodSets)) != len(m.nodesOf(name)) {
				t.Fatalf("job %s holds %+v, but runs on %v", name, admission.PodSets, m.nodesOf(name))
			}
		}
	})
}

func (m *model) anyJob(t *rapid.T) string {
	if len(m.jobs) == 0 {
		t.Skip("no job")
	}
	return rapid.SampledFrom(slices.Sorted(maps.Keys(m.jobs))).Draw(t, "job")
}

func (m *model) addNode(t *rapid.T) {
	m.nodes = append(m.nodes, fmt.Sprint("node-", len(m.nodes)))
	m.addNodes(rapid.SampledFrom([]int{4, 8}).Draw(t, "gpus"), nil, m.nodes[len(m.nodes)-1])
}

func (m *model) editQueue(t *rapid.T, name string) {
	if name == "org" {
		m.limits[name] = rapid.IntRange(12, 40).Draw(t, "max")
		m.set(queue(name, atMost(m.limits[name])))
		return
	}
	m.limits[name] = rapid.IntRange(8, 32).Draw(t, "max")
	options := []queueOption{under("org"), atMost(m.limits[name]), guaranteed(rapid.IntRange(0, 8).Draw(t, "min"))}
	for _, option := range []queueOption{withinQueue, reclaiming, blocking} {
		if rapid.Bool().Draw(t, "option") {
			options = append(options, option)
		}
	}
	m.set(queue(name, options...))
}

func (m *model) submitAtRandom(t *rapid.T) {
	options := []jobOption{
		inQueue(rapid.SampledFrom(teams).Draw(t, "queue")), pods(rapid.IntRange(1, 3).Draw(t, "pods")),
		priority(rapid.IntRange(0, 3).Draw(t, "priority")), stopAfter(time.Duration(rapid.IntRange(0, 2).Draw(t, "exit")) * 30 * time.Second),
	}
	if rapid.IntRange(0, 4).Draw(t, "elastic") == 4 {
		options = append(options, annotated(v1alpha1.AnnotationMinPods, "1"))
	}
	m.submit(fmt.Sprint("job-", m.serial), rapid.SampledFrom([]int{1, 2, 4, 8}).Draw(t, "gpus"), options...)
}

// submitAndCheckBenefit checks that every job that evicts in a quiet cluster gets to run.
func (m *model) submitAndCheckBenefit(t *rapid.T) {
	m.pass(20 * time.Minute)
	m.owed = map[string]bool{}
	m.submitAtRandom(t)
	m.pass(5 * time.Minute)
	if len(m.owed) > 0 {
		t.Fatalf("%v evicted others and did not run: %v", m.owed, m.reasons())
	}
	m.owed = nil
}

func (m *model) takeSomeSteps(t *rapid.T) {
	for range rapid.IntRange(0, 3).Draw(t, "steps") {
		m.decide()
		for _, uid := range slices.Sorted(maps.Keys(m.unwritten)) {
			if rapid.Bool().Draw(t, "write") {
				m.write(uid)
			}
		}
		m.runCluster()
	}
}

func seatsOf(ticket *v1alpha1.Ticket) []pinning.StoredAssignment {
	if ticket == nil || ticket.Status.Admission == nil {
		return nil
	}
	return pinning.StoredAssignments(ticket.Status.Admission.PodSets)
}

func gpusOf(seats []pinning.StoredAssignment) (gpus int) {
	for _, seat := range seats {
		count := seat.Usage.Devices["gpu.nvidia.com"]
		gpus += int(count.Value())
	}
	return gpus
}

// checkAdmissions runs on every decision.
func (m *model) checkAdmissions(intents []engine.Intent) {
	grew := map[string]bool{}
	for _, intent := range intents {
		ticket := intent.Ticket
		if len(seatsOf(ticket)) > len(seatsOf(m.decided[intent.UID])) {
			grew[ticket.Spec.Queue], grew["org"] = true, true
			delete(m.owed, "default/"+ticket.Spec.JobRef.Name)
		}
		if m.owed != nil && slices.ContainsFunc(intent.Events, func(e engine.Event) bool { return e.Reason == preempted }) {
			m.owed[ticket.Status.Evictions.By] = true
		}
		m.decided[intent.UID] = ticket
	}

	used, planned := map[string]int{}, map[string][]pinning.StoredAssignment{}
	for uid, ticket := range m.decided {
		for _, seat := range seatsOf(ticket) {
			planned[seat.Node] = append(planned[seat.Node], seat)
		}
		// Whichever writes land first, the stored Tickets must be within the limits too.
		if stored := m.tickets[uid]; gpusOf(seatsOf(stored)) > gpusOf(seatsOf(ticket)) {
			ticket = stored
		}
		used[ticket.Spec.Queue] += gpusOf(seatsOf(ticket))
		used["org"] += gpusOf(seatsOf(ticket))
	}
	// Pods that outlive their admission count too.
	for _, pod := range m.pods {
		if m.objects["*v1.Node/"+pod.Spec.NodeName] != nil && seatsOf(m.decided[pod.job.Ref.UID]) == nil && seatsOf(m.tickets[pod.job.Ref.UID]) == nil {
			used[pod.job.Queue] += pod.job.gpus
			used["org"] += pod.job.gpus
		}
	}
	for name := range grew {
		if used[name] > m.limits[name] {
			m.t.Fatalf("an admission took queue %s to %d GPUs, over its max of %d", name, used[name], m.limits[name])
		}
	}
	for node, seats := range planned {
		if capacity := m.devicesOn(node); m.objects["*v1.Node/"+node] != nil && gpusOf(seats) > capacity {
			m.t.Fatalf("%d GPUs are planned on node %s, which has %d", gpusOf(seats), node, capacity)
		}
	}
}

func (m *model) devicesOn(node string) int {
	count := len(m.freeDevices(node))
	for _, pod := range m.pods {
		if pod.Spec.NodeName == node {
			count += pod.job.gpus
		}
	}
	return count
}
