package ui

import (
	"fmt"
	"net/http/httptest"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/gpugate/gpugate/api/v1alpha1"
	"github.com/gpugate/gpugate/cmd/gpugate/internal/status"
	"github.com/gpugate/gpugate/internal/nodestate"
)

const markup = `<img src=x onerror="alert(1)"> &amp;`

func largeCluster() *status.Overview {
	now := metav1.Now()
	train := status.QueuedJob{Namespace: "a", Kind: "Job", Name: "train", Queue: "research", Ticket: "train-1"}
	serve := status.QueuedJob{Namespace: "b", Kind: "Pod", Name: "serve", Queue: "robotics", Ticket: "serve-1"}
	overview := &status.Overview{Report: &status.Report{
		Queues: []status.Queue{
			{Name: "research", Parent: "site", Quotas: []status.Quota{{Name: "gpus", Used: resource.MustParse("8"), Min: new(resource.MustParse("16")), Max: new(resource.MustParse("32"))}}},
			{Name: "robotics", Parent: "site", Notes: []string{markup}},
			{Name: "site"},
		},
		Waiting: []status.Job{{QueuedJob: train, Position: 3, QueuedAt: metav1.NewTime(now.Add(-5 * time.Hour)), Reason: "NoFit", Message: markup,
			ExpectedStart: v1alpha1.ExpectedStart{Likely: new(metav1.NewTime(now.Add(150 * time.Minute)))}}},
		Running: []status.RunningJob{{QueuedJob: serve, AdmittedAt: now, Pods: 1, GPUs: 2, Nodes: []string{"node-0000"}}},
		Pools:   []status.Pool{{Name: "h100", Ready: 4999, Asked: 2, GrowingFor: []string{"a/train"}}},
	}}
	for i := range 5000 {
		overview.GPUNodes = append(overview.GPUNodes, status.GPUNode{
			Node: status.Node{Name: fmt.Sprintf("node-%04d", i), State: nodestate.Usable}, Pool: "h100",
			GPUs: []status.GPUGroup{{State: "used", Count: 4, Job: &train}, {State: "used", Count: 2, Job: &serve}, {State: "free", Count: 2}},
		})
	}
	overview.GPUNodes[4321].Node = status.Node{Name: "node-4321", State: nodestate.Unhealthy, Cause: markup}
	overview.GPUNodes[4321].GPUs = []status.GPUGroup{{State: "unhealthy", Count: 8}}
	return overview
}

func TestPage(t *testing.T) {
	b := startBrowser(t)
	cluster := &shownCluster{story: status.Story{QueuedAt: metav1.Now(), Events: []status.Event{{At: metav1.Now(), Reason: "Preempted", Message: markup}}}}
	server := httptest.NewServer(Handler(cluster))
	defer server.Close()
	run := func(name string, test func(b *browser)) {
		t.Run(name, func(t *testing.T) {
			b := &browser{t, b.session}
			cluster.overview.Store(largeCluster())
			b.open(server.URL)
			b.shows("connection", "Live")
			test(b)
		})
	}

	run("shows queues, jobs and pools, with all text as text", func(b *browser) {
		b.shows("summary", "29,994of 40,000 GPUs in use")
		b.shows("queues", "site no quota 0 0 R research 8 gpus 16 guaranteed · 32 at most", markup)
		b.shows("jobs", "research 3 job/train a 5h 0m in 2h", markup)
		b.shows("pools", "4,999 ready 2 asked for", "a/train")
	})
	run("tells queues and states apart without color", func(b *browser) {
		b.shows("nodes", "node-0000 R R R R Ro Ro node-0001", "! unhealthy 8")
		b.shows("history", "30 of 48 GPU-hours")
		b.tabTo("Table")
		b.press(enter)
		b.shows("history", "Jan 2 research 30 0 0 0 0 18")
	})
	run("finds one of 5,000 nodes by keyboard", func(b *browser) {
		b.tabTo("unhealthy")
		b.press(enter)
		b.shows("nodes", "! ! ! ! ! ! ! ! node-4321 Unhealthy "+markup)
		b.open(server.URL)
		b.shows("nodes", "1–200 of 5,000")
		b.tabTo("Next")
		b.press(enter + enter)
		b.shows("nodes", "401–600 of 5,000", "node-0400")
		b.evaluate("document.getElementById('filter').focus()")
		b.press("4999")
		b.shows("nodes", "1 node R R R R Ro Ro node-4999")
	})
	run("opens a job's story, and keeps the focus through an update", func(b *browser) {
		b.tabTo("job/train")
		b.press(enter)
		b.shows("story", "job/train", "Preempted", markup)
		changed := largeCluster()
		changed.Waiting[0].Position = 1
		cluster.overview.Store(changed)
		b.shows("jobs", "research 1 job/train")
		b.press(escape)
		b.until("the focus is back", func() (string, bool) { return b.focused(), b.focused() == "job/train" })
	})
	run("says what the viewer may not see", func(b *browser) {
		cluster.overview.Store(&status.Overview{Forbidden: []string{"Queues", "GPUPools", "Nodes"}, GPUNodes: []status.GPUNode{}, Report: &status.Report{
			Queues: []status.Queue{}, Pools: []status.Pool{}, Waiting: []status.Job{},
			Shares: []status.Share{{Queue: "research", Namespace: "a", GPUs: 8}}, Warnings: []string{"you may list only the jobs of namespace a"},
		}})
		b.shows("nodes", "You may not list Nodes")
		b.shows("queues", "You may not list Queues", "research a 8")
		b.shows("notices", "only the jobs of namespace a")
	})
	if logged := b.errors(); len(logged) > 0 {
		t.Errorf("the page logged %v", logged)
	}
	run("says when the cluster or the server is out of reach", func(b *browser) {
		lost := largeCluster()
		lost.Unreachable = "connection refused"
		cluster.overview.Store(lost)
		b.shows("notices", "out of reach: connection refused")
		b.shows("connection", "Out of date")
		server.Close()
		b.shows("notices", "does not answer")
		b.shows("nodes", "node-0000")
	})
}
