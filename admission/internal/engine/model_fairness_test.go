package engine_test

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/gpugate/gpugate/admission/internal/engine"
	"github.com/gpugate/gpugate/api/v1alpha1"
)

// plainAdmissions returns the jobs that start in a decision on nothing but their turn: no
// room was made or bought for them, and they have no limit by which to use what is reserved.
func (m *model) plainAdmissions(intents []engine.Intent) (names []string) {
	// A job that awaits its dry run still shows its last reason.
	awaited := m.dryRuns != m.dryRunsSeen
	m.dryRunsSeen = m.dryRuns
	for _, intent := range intents {
		before := cmp.Or(m.decided[intent.UID], &v1alpha1.Ticket{}).Status
		if admission := intent.Ticket.Status.Admission; !awaited && admission != nil && admission.ExpiresAt == nil && before.Admission == nil && !before.Preempting && before.ScaleUp == nil {
			names = append(names, intent.Ticket.Spec.JobRef.Name)
		}
	}
	return names
}

// checkGuarantees fails if a job borrowed room that would have done for the next job of a
// queue within its guarantee.
func (m *model) checkGuarantees(started []string) {
	used, next := map[string]int{}, map[string]*v1alpha1.Ticket{}
	for _, job := range m.jobs {
		ticket := m.decided[job.Ref.UID]
		if ticket == nil || job.Finished {
			continue
		}
		used[job.Queue] += gpusOf(assignmentsOf(ticket))
		isInLine := ticket.Status.Admission == nil || len(assignmentsOf(ticket)) < job.PodSets[0].Count
		if first := next[job.Queue]; isInLine && (first == nil ||
			cmp.Or(cmp.Compare(first.Spec.Priority, ticket.Spec.Priority), ticket.Spec.QueuedAt.Compare(first.Spec.QueuedAt.Time)) < 0) {
			next[job.Queue] = ticket
		}
	}
	spec := func(team string) v1alpha1.QueueSpec { return m.objects["*v1alpha1.Queue/"+team].(*v1alpha1.Queue).Spec }
	guarantee := func(team string) int { return int(spec(team).Quotas[0].Min.Value()) }
	for _, name := range started {
		borrower := m.jobs[name]
		taken := assignmentsOf(m.decided[borrower.Ref.UID])
		if used[borrower.Queue]-gpusOf(taken) < guarantee(borrower.Queue) {
			continue
		}
		for team, ticket := range next {
			job := m.jobs[ticket.Spec.JobRef.Name]
			count, charged := job.PodSets[0].Count, 0
			for _, pod := range m.pods {
				if pod.job.Queue == team && len(assignmentsOf(m.decided[pod.job.Ref.UID])) == 0 || pod.job.Queue == team && pod.DeletionTimestamp != nil {
					charged += pod.gpus()
				}
			}
			isWithin := used[team]+charged+count*job.gpus <= guarantee(team)
			lacksRoom := slices.Contains([]string{noFit, quotaExceeded}, verdictOf(ticket).Reason) && !ticket.Status.Preempting
			if team != borrower.Queue && spec(team).Order == "" && isWithin && lacksRoom && job.gpus <= borrower.gpus && count <= len(taken) {
				m.t.Fatalf("job %s borrowed ahead of %s, which is within its guarantee: %+v", name, job.Ref.Name, ticket.Status)
			}
		}
	}
}

// checkAllStart ends each job once it runs, until only those are left that could never fit.
func (m *model) checkAllStart() {
	for _, name := range slices.Sorted(maps.Keys(m.jobs)) {
		if job := m.jobs[name]; job.Finished || !m.couldFit(job) {
			m.deleteJob(name)
		}
	}
	for len(m.jobs) > 0 {
		m.pass(2 * time.Hour)
		waiting := len(m.jobs)
		for _, name := range slices.Sorted(maps.Keys(m.jobs)) {
			if len(m.nodesOf(name)) > 0 || m.jobs[name].Finished {
				m.deleteJob(name)
			}
		}
		if len(m.jobs) == waiting {
			m.t.Fatalf("no job starts on an idle cluster: %v", m.reasons())
		}
	}
}

func (m *model) couldFit(job *modelJob) bool {
	needed, room := job.PodSets[0].Count, 0
	if job.Annotations[v1alpha1.AnnotationMinPods] != "" {
		needed = 1
	}
	for _, node := range m.nodes {
		if m.objects["*v1.Node/"+node] != nil {
			room += m.devicesOn(node) / job.gpus
		}
	}
	return needed <= room && needed*job.gpus <= min(m.limits[job.Queue], m.limits["org"])
}
