package engine_test

import (
	"flag"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"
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

// dice make a history's choices: rapid's, which shrink a failure, or seeded ones, which never change.
type dice func(low, high int) int

func rapidDice(t *rapid.T) dice {
	return func(low, high int) int { return rapid.IntRange(low, high).Draw(t, "choice") }
}

func (roll dice) oneIn(n int) bool { return roll(1, n) == n }

func pick[T any](roll dice, values ...T) T { return values[roll(0, len(values)-1)] }

// model drives a world at random. Writes land late and in any order, and a restart
// loses those that have not.
type model struct {
	*world
	roll   dice
	nodes  []string
	limits map[string]int
	// dryRunsSeen is the count of dry runs at the last decision.
	dryRunsSeen int
	// submitted numbers the jobs.
	submitted int
	// decided is the engine's latest word on each job.
	decided map[types.UID]*v1alpha1.Ticket
	// owed are preemptors that must be admitted unless something else happens first.
	owed map[string]bool
}

var teams = []string{"a", "b", "c"}

func newModel(t failer, roll dice) *model {
	m := &model{world: newWorld(t), roll: roll, limits: map[string]int{}, decided: map[types.UID]*v1alpha1.Ticket{}}
	m.onDecision = m.checkAdmissions
	for _, name := range []string{"p", "q"}[:roll(0, 2)] {
		m.addPool(name, roll(1, 3))
	}
	m.editQueue("org")
	for _, team := range teams {
		m.editQueue(team)
		m.addNode()
	}
	return m
}

func (m *model) actions() map[string]func() {
	onAnyJob := func(action func(name string)) func() {
		return func() {
			if len(m.jobs) > 0 {
				action(pick(m.roll, slices.Sorted(maps.Keys(m.jobs))...))
			}
		}
	}
	return map[string]func(){
		"submit":        m.submitAtRandom,
		"submit again":  m.submitAtRandom,
		"submit calmly": m.submitAndCheckBenefit,
		"finish":        onAnyJob(func(name string) { m.edit(name, finished) }),
		"delete":        onAnyJob(m.deleteJob),
		"resize":        onAnyJob(func(name string) { m.edit(name, pods(m.roll(1, 3))) }),
		"edit a quota":  func() { m.editQueue(pick(m.roll, "org", "a", "b", "c")) },
		"add a node":    m.addNode,
		"lose a node":   func() { m.loseNode(pick(m.roll, m.nodes...)) },
		"node returns":  m.registerAgain,
		"pods refused":  onAnyJob(m.refusePodsForAWhile),
		"change stock":  m.changeStock,
		"restart":       func() { m.restart(); m.decided = maps.Clone(m.tickets) },
		"wait":          func() { m.pass(time.Duration(m.roll(1, 900)) * time.Second) },
	}
}

func TestRandomHistories(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		m := newModel(t, rapidDice(t))
		m.stepsPerTenant = pick(m.roll, 0, 1, 100, 100_000)
		m.restart()
		actions := map[string]func(*rapid.T){"": func(*rapid.T) { m.takeSomeSteps() }}
		for _, some := range []map[string]func(){m.actions(), m.chargeActions()} {
			for name, action := range some {
				actions[name] = func(*rapid.T) { action() }
			}
		}
		t.Repeat(actions)
		m.checkAtRest()
		m.checkAllStart()
	})
}

func (m *model) checkAtRest() {
	for _, pool := range m.pools {
		pool.outOfStock = false
	}
	m.pass(3 * time.Hour)
	evictions := m.evictions()
	m.pass(24 * time.Hour)
	// A new engine plans every job afresh, so it shows any that the old one failed to wake.
	running := len(m.pods)
	m.crashAfterReport()
	m.decided = maps.Clone(m.tickets)
	m.settle()
	if len(m.pods) != running {
		m.t.Fatalf("a restart started or stopped pods: %v", m.reasons())
	}
	m.pass(time.Hour)
	// A job that the autoscaler is asked about goes on asking.
	if m.evictions() != evictions || !m.next.IsZero() && m.signals == 0 {
		m.t.Fatalf("the system does not come to rest: %v", m.reasons())
	}
	for name, job := range m.jobs {
		ticket := m.ticket(name)
		if verdictOf(ticket).Reason == "" || ticket.Status.Admission == nil && !job.Suspended && !job.Finished {
			m.t.Fatalf("job %s is lost, or runs without an admission: %+v", name, ticket)
		}
		if admission := ticket.Status.Admission; admission != nil && len(assignmentsOf(ticket)) != len(m.nodesOf(name)) {
			m.t.Fatalf("job %s holds %+v, but runs on %v", name, admission.PodSets, m.nodesOf(name))
		}
	}
}

func (m *model) addNode() {
	m.nodes = append(m.nodes, fmt.Sprint("node-", len(m.nodes)))
	m.addNodes(pick(m.roll, 4, 8), nil, m.nodes[len(m.nodes)-1])
}

// registerAgain deletes a Node for a moment, while its pods run on.
func (m *model) registerAgain() {
	if node := m.objects["*v1.Node/"+pick(m.roll, m.nodes...)]; node != nil {
		m.unset(node)
		m.pass(3 * time.Second)
		m.set(node)
	}
}

func (m *model) refusePodsForAWhile(name string) {
	m.jobs[name].podLimit = new(0)
	m.checkQuotaIsGivenBack(name)
	m.jobs[name].podLimit = nil
}

// checkQuotaIsGivenBack takes its pods from a job that cannot run any others.
func (m *model) checkQuotaIsGivenBack(name string) {
	job := m.jobs[name]
	for _, pod := range slices.Clone(m.pods) {
		if pod.job == job {
			m.removePod(pod)
		}
	}
	m.pass(15 * time.Minute)
	if ticket := m.ticket(name); ticket.Status.Admission != nil && m.now.Sub(ticket.Status.Admission.AdmittedAt.Time) > 14*time.Minute {
		m.t.Fatalf("job %s holds quota with no pod: %+v", name, ticket.Status)
	}
}

func (m *model) changeStock() {
	if len(m.pools) > 0 {
		pool := pick(m.roll, m.pools...)
		pool.outOfStock = !pool.outOfStock
	}
}

func (m *model) editQueue(name string) {
	if name == "org" {
		m.limits[name] = m.roll(12, 64)
		m.set(queue(name, atMost(m.limits[name]), fading(pick(m.roll, 0, time.Hour))))
		return
	}
	m.limits[name] = m.roll(8, 32)
	options := []queueOption{under("org"), atMost(m.limits[name]), guaranteed(m.roll(0, 8)), reservingAfter(pick(m.roll, 10*time.Minute, 0))}
	for _, option := range []queueOption{withinQueue, reclaiming, blocking} {
		if m.roll.oneIn(2) {
			options = append(options, option)
		}
	}
	if m.roll.oneIn(3) {
		options = append(options, shortFirst, weighing(m.roll(0, 3)))
	}
	if len(m.pools) > 0 && !m.roll.oneIn(3) {
		options = append(options, scalingUp)
	}
	m.set(queue(name, options...))
}

func (m *model) submitAtRandom() {
	options := []jobOption{
		inQueue(pick(m.roll, teams...)), pods(m.roll(1, 3)), priority(m.roll(0, 3)),
		stopAfter(time.Duration(m.roll(0, 2)) * 30 * time.Second), deadline(pick(m.roll, 0, 0, 10*time.Minute, time.Hour)),
	}
	if m.roll.oneIn(5) {
		options = append(options, annotated(v1alpha1.AnnotationMinPods, "1"))
	}
	m.submitted++
	name := fmt.Sprint("job-", m.submitted)
	m.submit(name, pick(m.roll, 1, 2, 4, 8), options...)
	m.jobs[name].gpus = m.sizeOfTemplate(m.jobs[name])
}

// submitAndCheckBenefit checks that every job that evicts in a quiet cluster gets to run.
func (m *model) submitAndCheckBenefit() {
	m.pass(20 * time.Minute)
	m.owed = map[string]bool{}
	m.submitAtRandom()
	m.pass(5 * time.Minute)
	// A back-off that ends just now may have let a job evict, whose victims are still leaving.
	for name := range m.owed {
		if !m.ticket(strings.TrimPrefix(name, "default/")).Status.Preempting {
			m.t.Fatalf("%s evicted others and did not run: %v", name, m.reasons())
		}
	}
	m.owed = nil
}

func (m *model) takeSomeSteps() {
	for range m.roll(0, 3) {
		m.decide()
		// One roll for all, so that the rest of a history does not depend on how much is written.
		lands := m.roll(0, 1<<16)
		for i, uid := range slices.Sorted(maps.Keys(m.unwritten)) {
			if lands>>(i%16)&1 == 1 {
				m.write(uid)
			}
		}
		m.runCluster()
	}
}

func assignmentsOf(ticket *v1alpha1.Ticket) []pinning.StoredAssignment {
	if ticket == nil || ticket.Status.Admission == nil {
		return nil
	}
	return pinning.StoredAssignments(ticket.Status.Admission.PodSets)
}

func gpusOf(assignments []pinning.StoredAssignment) (gpus int) {
	for _, assignment := range assignments {
		count := assignment.Usage.Devices["gpu.nvidia.com"]
		gpus += int(count.Value())
	}
	return gpus
}

// checkAdmissions runs on every decision.
func (m *model) checkAdmissions(intents []engine.Intent) {
	defer m.checkGuarantees(m.plainAdmissions(intents))
	grew := map[string]bool{}
	for _, intent := range intents {
		ticket := intent.Ticket
		if len(assignmentsOf(ticket)) > len(assignmentsOf(m.decided[intent.UID])) {
			grew[ticket.Spec.Queue], grew["org"] = true, true
			delete(m.owed, "default/"+ticket.Spec.JobRef.Name)
		}
		if m.owed != nil && slices.ContainsFunc(intent.Events, func(e engine.Event) bool { return e.Reason == preempted && e.Evicted }) {
			m.owed[ticket.Status.Evictions.By] = true
		}
		m.decided[intent.UID] = ticket
	}

	running := map[types.UID]int{}
	for _, pod := range m.pods {
		if pod.Spec.NodeName != "" {
			running[pod.job.Ref.UID] += pod.gpus()
		}
	}
	used, planned := map[string]int{}, map[string]int{}
	for uid, ticket := range m.decided {
		for _, assignment := range assignmentsOf(ticket) {
			planned[assignment.Node] += m.leastUseOf(ticket, assignment)
		}
		// Whichever writes land first, the stored Tickets must be within the limits too, and so must what really runs.
		gpus := max(gpusOf(assignmentsOf(ticket)), m.chargeAfterACrash(uid), running[uid])
		used[ticket.Spec.Queue] += gpus
		used["org"] += gpus
	}
	for name := range grew {
		if used[name] > m.limits[name] {
			m.t.Fatalf("an admission took queue %s to %d GPUs, over its max of %d", name, used[name], m.limits[name])
		}
	}
	for node, gpus := range planned {
		if capacity := m.devicesOn(node); m.objects["*v1.Node/"+node] != nil && gpus > capacity {
			m.t.Fatalf("%d GPUs are planned on node %s, which has %d", gpus, node, capacity)
		}
	}
}

// chargeAfterACrash counts a stored assignment by its pod, if that runs.
func (m *model) chargeAfterACrash(uid types.UID) (gpus int) {
	vacant := assignmentsOf(m.tickets[uid])
	for _, pod := range m.pods {
		isThere := func(a pinning.StoredAssignment) bool { return pod.job.Ref.UID == uid && a.Node == pod.Spec.NodeName }
		if i := slices.IndexFunc(vacant, isThere); i >= 0 {
			vacant = slices.Delete(vacant, i, i+1)
			gpus += pod.gpus()
		}
	}
	for _, assignment := range vacant {
		gpus += m.leastUseOf(m.tickets[uid], assignment)
	}
	return gpus
}

// leastUseOf allows for a template that has shrunk since the assignment was made.
func (m *model) leastUseOf(ticket *v1alpha1.Ticket, assignment pinning.StoredAssignment) int {
	gpus := gpusOf([]pinning.StoredAssignment{assignment})
	if job := m.jobs[ticket.Spec.JobRef.Name]; job != nil {
		return min(gpus, job.gpus)
	}
	return gpus
}

func (m *model) devicesOn(node string) int {
	count := len(m.freeDevices(node))
	for _, pod := range m.pods {
		if pod.Spec.NodeName == node {
			count += pod.gpus()
		}
	}
	return count
}
