package probe_test

import (
	"fmt"
	"io"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/gpugate/gpugate/api/v1alpha1"
	"github.com/gpugate/gpugate/internal/process"
	"github.com/gpugate/gpugate/internal/standin"
	"github.com/gpugate/gpugate/internal/testenv"
)

// node is a machine that has joined a cluster.
type node struct {
	*machine
	cluster *testenv.Cluster
	object  *corev1.Node
	probe   *process.Process
	// conditionType is the condition that the methods look at.
	conditionType corev1.NodeConditionType

	mutex    sync.Mutex
	versions []*corev1.Node
}

// newNode takes labels as "key=value". Its probe is not yet running.
func newNode(t *testing.T, gpus standin.State, labels ...string) *node {
	n := &node{
		machine: newMachine(t, gpus), cluster: testenv.Shared(t), conditionType: v1alpha1.ConditionGPUReady,
		object: &corev1.Node{
			ObjectMeta: metav1.ObjectMeta{Name: "gpu-node"},
			Status:     corev1.NodeStatus{Conditions: []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionTrue}}},
		},
	}
	n.cluster.Create(n.object)
	n.label(labels...)
	watcher, err := n.cluster.Clientset.CoreV1().Nodes().Watch(t.Context(), metav1.SingleObject(n.object.ObjectMeta))
	n.must(err)
	go func() {
		for event := range watcher.ResultChan() {
			if event.Type == watch.Modified {
				n.mutex.Lock()
				n.versions = append(n.versions, event.Object.(*corev1.Node))
				n.mutex.Unlock()
			}
		}
	}()
	return n
}

func (n *node) label(labels ...string) {
	n.cluster.Update(n.object, func() {
		for _, label := range labels {
			key, value, _ := strings.Cut(label, "=")
			metav1.SetMetaDataLabel(&n.object.ObjectMeta, key, value)
		}
	})
}

// start runs the probe, in place of the one that is running.
func (n *node) start(flags ...string) {
	if n.probe != nil {
		n.probe.Kill()
	}
	n.probe = testenv.Run(n.t, n.command("run", append([]string{
		"--node-name", n.object.Name, "--kubeconfig", n.cluster.Kubeconfig(), "--startup-interval=100ms", "--interval=100ms",
		"--heartbeat=1h", "--metrics-bind-address=127.0.0.1:0", "--health-probe-bind-address=127.0.0.1:0",
	}, flags...)...))
}

func (n *node) conditionOf(object *corev1.Node) corev1.NodeCondition {
	for _, condition := range object.Status.Conditions {
		if condition.Type == n.conditionType {
			return condition
		}
	}
	return corev1.NodeCondition{}
}

func (n *node) condition() corev1.NodeCondition {
	n.object.Annotations = nil // Get would keep those that have gone.
	n.cluster.Get(n.object)
	return n.conditionOf(n.object)
}

func describe(condition corev1.NodeCondition) string {
	return fmt.Sprintf("%s/%s", condition.Status, condition.Reason)
}

const ready = "True/" + passed

// await waits for a condition such as "False/GPULost" with each of the texts in its message.
func (n *node) await(want string, texts ...string) (got corev1.NodeCondition) {
	n.t.Helper()
	testenv.Eventually(n.t, func() error {
		if got = n.condition(); describe(got) != want || !containsAll(got.Message, texts) {
			return fmt.Errorf("the condition is %s (%s), want %s %q", describe(got), got.Message, want, texts)
		}
		return nil
	})
	return got
}

// history returns every value that the condition has had, one for each write of the node.
func (n *node) history() (conditions []string) {
	n.t.Helper()
	last := n.condition()
	testenv.Eventually(n.t, func() error {
		n.mutex.Lock()
		defer n.mutex.Unlock()
		conditions = nil
		caughtUp := last.Status == ""
		for _, version := range n.versions {
			if condition := n.conditionOf(version); condition.Status != "" {
				conditions = append(conditions, describe(condition))
			}
			caughtUp = caughtUp || version.ResourceVersion == n.object.ResourceVersion
		}
		return testenv.Equal("the watch has caught up", caughtUp, true)
	})
	return conditions
}

// expectHistory fails the test unless the condition went through these values and no others.
func (n *node) expectHistory(want ...string) {
	n.t.Helper()
	n.must(testenv.Equal("history of the condition", slices.Compact(n.history()), want))
}

// awaitChecks waits until at least count checks have begun and ended after the call.
func (n *node) awaitChecks(count int) {
	n.t.Helper()
	want := len(n.journal("init")) + count + 1
	testenv.Eventually(n.t, func() error { return testenv.Equal("checks", min(len(n.journal("init")), want), want) })
}

func (n *node) awaitHeartbeatAfter(old corev1.NodeCondition) (got corev1.NodeCondition) {
	n.t.Helper()
	testenv.Eventually(n.t, func() error {
		got = n.condition()
		return testenv.Equal("the heartbeat was renewed", got.LastHeartbeatTime.After(old.LastHeartbeatTime.Time), true)
	})
	return got
}

func (n *node) awaitEvent(reason string, texts ...string) {
	n.t.Helper()
	testenv.Eventually(n.t, func() error {
		events := n.cluster.Events(n.object)
		if !slices.ContainsFunc(events, func(e corev1.Event) bool { return e.Reason == reason && containsAll(e.Message, texts) }) {
			return fmt.Errorf("no event %s %q among %v", reason, texts, events)
		}
		return nil
	})
}

var servingLine = regexp.MustCompile(`msg=Serving address=(\S+)`)

// awaitPage waits until the probe serves the path with status 200 and each of the texts.
func (n *node) awaitPage(path string, texts ...string) (page string) {
	n.t.Helper()
	testenv.Eventually(n.t, func() error {
		address := servingLine.FindStringSubmatch(n.probe.Log())
		if address == nil {
			return fmt.Errorf("the probe is not serving")
		}
		response, err := http.Get("http://" + address[1] + path)
		if err != nil {
			return err
		}
		defer response.Body.Close()
		body, err := io.ReadAll(response.Body)
		if page = string(body); response.StatusCode != http.StatusOK || !containsAll(page, texts) {
			return fmt.Errorf("%s is %s, want 200 and %q:\n%s", path, response.Status, texts, page)
		}
		return err
	})
	return page
}

func (n *node) clear() {
	n.t.Helper()
	if code, output := exit(n.t, n.command("clear", "--timeout=2m")); code != 0 {
		n.t.Fatalf("clear: exit %d: %s", code, output)
	}
}
