package simulate_test

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/gpugate/gpugate/admission/internal/simulate"
	"github.com/gpugate/gpugate/admission/internal/trace"
	"github.com/gpugate/gpugate/api/v1alpha1"
	"github.com/gpugate/gpugate/internal/fixture"
)

func TestJobsWaitForGPUsOnEveryKindOfNode(t *testing.T) {
	withMIG := fixture.Node{MIG: map[string]int{"1g.10gb": 7}}
	for name, cluster := range map[string][]runtime.Object{
		"device plugin":         nodes(2, plugin),
		"DRA":                   append(nodes(2, withMIG), fixture.DeviceClass(fixture.GPUClass), fixture.DeviceClass(fixture.MIGClass)),
		"DRA with no class":     nodes(2, fixture.Node{}),
		"one node of each kind": append(nodes(1, fixture.Node{}), fixture.Node{Name: "n01", GPUs: 8, DevicePlugin: true}.Node()),
	} {
		t.Run(name, func(t *testing.T) {
			result := expectStarts(t, cluster, []trace.Job{row(0, 100, 1, 5), row(0, 200, 1, 3), row(10, 200, 2, 8), row(20, 50, 1, 8)}, 0, 0, 200, 20)
			equal(t, "the gang's nodes", result.Jobs[2].Nodes, []string{"n00", "n01"})
			equal(t, "evictions", result.Summary.Evictions, 0)
			equal(t, "usable GPUs", result.Timeline[0].GPUs, 16)
		})
	}
}

func TestSummaryCountsFromTheFirstSubmission(t *testing.T) {
	const hour = 3600
	cluster := append(nodes(2, plugin), fixture.Node{Name: "no-gpus"}.Node())
	result := expectStarts(t, cluster, []trace.Job{row(10*hour, 2*hour, 1, 4), row(11*hour, 2*hour, 2, 8)}, 10*hour, 12*hour)
	all := simulate.Waits{Jobs: 2, MeanSeconds: hour / 2, P95Seconds: hour, LongestSeconds: hour}
	equal(t, "summary", result.Summary, simulate.Summary{
		Jobs: 2, Finished: 2, MakespanSeconds: 4 * hour,
		Waits: simulate.WaitGroups{
			All:     all,
			Small:   simulate.Waits{Jobs: 1},
			Gangs:   simulate.Waits{Jobs: 1, MeanSeconds: hour, MedianSeconds: hour, P95Seconds: hour, LongestSeconds: hour},
			ByQueue: map[string]simulate.Waits{"default": all},
		},
		Utilization: 40.0 / 64, GPUHours: 64, UsedGPUHours: 40, IdleGPUHoursWhileWaiting: 12, NodeHours: 8, PeakNodes: 2,
		EvictionsByReason: map[string]int{},
	})
}

func TestFractionsOfSecondsAndJobsOfNoLength(t *testing.T) {
	first := row(0, 0, 1, 8)
	first.Submit = 100 * time.Millisecond
	first.Duration = 12200 * time.Millisecond
	expectStarts(t, nodes(1, plugin), []trace.Job{first, row(1, 0, 1, 8), row(2, 5, 1, 8)}, 0.1, 12.3, 12.3)
}

func TestCPUsAreCounted(t *testing.T) {
	expectStarts(t, nodes(1, plugin), []trace.Job{row(0, 100, 1, 1, cpus(40)), row(0, 100, 1, 1, cpus(40))}, 0, 100)
}

func TestALimitEndsAJob(t *testing.T) {
	result := expectStarts(t, nodes(1, plugin), []trace.Job{row(0, 900, 1, 8, limit(time.Minute)), row(1, 10, 1, 8, limit(time.Hour))}, 0, 60)
	equal(t, "timed out", []bool{result.Jobs[0].TimedOut, result.Jobs[1].TimedOut}, []bool{true, false})
}

func TestATeamGoesToItsNamespacesDefaultQueue(t *testing.T) {
	namespace := fixture.Namespace("vision")
	namespace.Labels = map[string]string{v1alpha1.LabelDefaultQueue: "lab"}
	cluster := append(nodes(4, plugin), fixture.Queue("lab", fixture.MaxGPUs(8)), fixture.Queue("default"), namespace)
	expectStarts(t, cluster, []trace.Job{row(0, 100, 1, 8, team("vision")), row(1, 9, 1, 8, team("vision"))}, 0, 100)
}

func TestTeamsGoToTheQueueOfTheirName(t *testing.T) {
	onlyC := queue("c", func(s *v1alpha1.QueueSpec) {
		s.NamespaceSelector = &metav1.LabelSelector{MatchLabels: map[string]string{corev1.LabelMetadataName: "c"}}
	})
	cluster := append(nodes(4, plugin), fixture.Queue("a", fixture.MaxGPUs(8)), fixture.Queue("default"), onlyC)
	result := expectStarts(t, cluster, []trace.Job{row(0, 100, 1, 8, team("a")), row(1, 9, 1, 8, team("a")), row(2, 9, 1, 8, team("B & B")), row(3, 9, 1, 8, team("c"))}, 0, 100, 2, 3)
	equal(t, "the queue of a team that has none", result.Jobs[2].Queue, "default")
}

func TestPriorityOrdersAndPreempts(t *testing.T) {
	rows := []trace.Job{row(0, 100, 1, 8), row(10, 100, 1, 8, priority(-1)), row(20, 30, 1, 8, priority(5))}
	expectStarts(t, nodes(1, plugin), rows, 0, 130, 100)

	preempting := queue("default", func(s *v1alpha1.QueueSpec) { s.Preemption.WithinQueue = true })
	result := expectStarts(t, append(nodes(1, fixture.Node{}), preempting), rows, 50, 150, 20)
	equal(t, "the victim", result.Jobs[0], simulate.JobResult{
		Queue: "default", StartSeconds: new(50.0), EndSeconds: new(150.0), WaitSeconds: 30, Nodes: []string{"n00"}, Evictions: 1,
	})
	equal(t, "evictions", result.Summary.EvictionsByReason, map[string]int{v1alpha1.ReasonPreempted: 1})
}

func TestJobsThatCanNeverRunAreListed(t *testing.T) {
	rows := []trace.Job{row(0, 10, 1, 9), row(0, 10, 3, 8), row(0, 10, 20000, 1), row(0, 10, 1, 2, team("tiny")), row(5, 10, 1, 8)}
	cluster := append(nodes(2, plugin), fixture.Queue("default"), fixture.Queue("tiny", fixture.MaxGPUs(1)))
	result := expectStarts(t, cluster, rows, never, never, never, never, 5)
	var reasons []string
	for _, job := range result.Jobs {
		reasons = append(reasons, job.Reason)
	}
	equal(t, "reasons", reasons, []string{v1alpha1.ReasonNoFit, v1alpha1.ReasonNoFit, v1alpha1.ReasonInvalid, v1alpha1.ReasonQuotaExceeded, ""})
	equal(t, "idle GPU-hours", result.Summary.IdleGPUHoursWhileWaiting, 0)
}

func TestOnlyUsableGPUsCount(t *testing.T) {
	tainted := func(name, key string) runtime.Object {
		return fixture.Node{Name: name, GPUs: 8, DevicePlugin: true, Taints: []corev1.Taint{{Key: key, Effect: corev1.TaintEffectNoSchedule}}}.Node()
	}
	rule := &resourcev1.DeviceTaintRule{ObjectMeta: metav1.ObjectMeta{Name: "broken"}, Spec: resourcev1.DeviceTaintRuleSpec{
		DeviceSelector: &resourcev1.DeviceTaintSelector{Device: new("gpu-0")},
		Taint:          resourcev1.DeviceTaint{Key: "broken", Effect: resourcev1.DeviceTaintEffectNoSchedule},
	}}
	cluster := append(nodes(1, fixture.Node{}), rule, tainted("gpu", fixture.GPUResource), tainted("kept", "dedicated"), tainted("starting", fixture.StartupTaint.Key))
	rows := []trace.Job{row(0, 100, 1, 8), row(1, 100, 1, 7), row(2, 100, 1, 1)}
	equal(t, "usable GPUs", expectStarts(t, cluster, rows, 0, 1, 100).Timeline[0].GPUs, 15)

	options := simulate.DefaultOptions
	options.Tolerate = []string{"dedicated"}
	equal(t, "the last start with the taint tolerated", *replay(t, rows, cluster, options).Jobs[2].StartSeconds, 2)
}

func TestASnapshotKeepsOnlyThePodsThatAreNoWorkload(t *testing.T) {
	bound := func(name string, option fixture.JobOption) runtime.Object {
		pod := fixture.Pod(name, option)
		pod.Spec.NodeName = "n00"
		return pod
	}
	ticket := &v1alpha1.Ticket{Spec: v1alpha1.TicketSpec{Queue: "default", JobRef: v1alpha1.JobReference{UID: "old"}}}
	ticket.Status.Admission = &v1alpha1.Admission{}
	cluster := append(nodes(1, plugin), ticket, bound("train", fixture.Limit(fixture.GPUResource, "8")), bound("system", fixture.Limit("cpu", "30")))
	result := expectStarts(t, cluster, []trace.Job{row(0, 10, 1, 8, cpus(34)), row(0, 10, 1, 1, cpus(35))}, 0, never)
	equal(t, "notes", result.Notes, []string{"the replay starts with every GPU free: the pods that use devices or belong to jobs (1) are left out"})
}

func TestAnInterruptEndsTheRun(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	options := simulate.DefaultOptions
	options.Progress = func(int) { cancel() }
	defer cancel()
	if _, err := simulate.Run(ctx, []trace.Job{row(0, 10, 1, 1)}, nodes(1, plugin), options); !errors.Is(err, context.Canceled) {
		t.Errorf("got %v", err)
	}
}

func TestRandomTracesFinishAlikeAndNeverOverfillANode(t *testing.T) {
	cluster := append(nodes(2, fixture.Node{}), gpuPool(3), fixture.Queue("all", fixture.MaxGPUs(32)))
	for _, name := range []string{"a", "b", "c"} {
		cluster = append(cluster, queue(name, func(s *v1alpha1.QueueSpec) {
			s.Parent = "all"
			s.Quotas = []v1alpha1.Quota{{Resource: fixture.GPUResource, Min: new(resource.MustParse("8"))}}
			s.Preemption = v1alpha1.Preemption{WithinQueue: true, Reclaim: true}
		}))
	}
	for seed := range uint64(4) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			random := rand.New(rand.NewPCG(seed, 0))
			rows := make([]trace.Job, 60)
			for i := range rows {
				rows[i] = row(60*random.IntN(300), random.IntN(3600), 1+random.Int64N(2), 1+random.Int64N(8), team(string("abc"[i%3])), priority(random.Int64N(3)))
			}
			options := simulate.DefaultOptions
			options.Cloud.BrokenShare = 0.2
			options.Cloud.Seed = seed
			result := replay(t, rows, cluster, options)
			equal(t, "a second run", replay(t, rows, cluster, options), result)
			equal(t, "finished", result.Summary.Finished, len(rows))
			equal(t, "bind timeouts", result.Summary.EvictionsByReason[v1alpha1.ReasonBindTimeout], 0)

			for _, starter := range result.Jobs {
				used := map[string]int64{}
				for i, job := range result.Jobs {
					for _, node := range job.Nodes {
						if *job.StartSeconds <= *starter.StartSeconds && *starter.StartSeconds < *job.EndSeconds {
							used[node] += rows[i].GPUsPerPod
						}
					}
				}
				if slices.ContainsFunc(starter.Nodes, func(node string) bool { return used[node] > 8 }) {
					t.Fatalf("at second %v the nodes run %v GPUs", *starter.StartSeconds, used)
				}
			}
		})
	}
}
