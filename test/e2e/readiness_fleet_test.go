package e2e

import (
	"io"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp/cmpopts"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/gpugate/gpugate/api/v1alpha1"
	"github.com/gpugate/gpugate/internal/fixture"
	"github.com/gpugate/gpugate/internal/nodestate"
	"github.com/gpugate/gpugate/internal/process"
	"github.com/gpugate/gpugate/internal/testenv"
)

// readinessFleet is a cluster with one ReadinessRule and a controller that runs only readiness.
type readinessFleet struct {
	*testenv.Cluster
	t          testing.TB
	rule       *v1alpha1.ReadinessRule
	controller *process.Process
	metrics    string
}

func newReadinessFleet(t testing.TB, c *testenv.Cluster, change func(*v1alpha1.ReadinessRuleSpec)) *readinessFleet {
	f := &readinessFleet{Cluster: c, t: t, rule: fixture.ReadinessRule()}
	f.rule.Spec.RecoverAfter = &metav1.Duration{}
	if change != nil {
		change(&f.rule.Spec)
	}
	c.Create(f.rule)
	return f
}

func (f *readinessFleet) start() {
	f.t.Helper()
	var err error
	if f.metrics, err = process.FreeAddress(); err != nil {
		f.t.Fatal(err)
	}
	f.controller = f.StartController("--admission=false", "--metrics-bind-address="+f.metrics)
}

// add creates a GPU node. An empty status leaves GPUReady out.
func (f *readinessFleet) add(name string, status corev1.ConditionStatus, taints ...corev1.Taint) *corev1.Node {
	f.t.Helper()
	node := fixture.Node{Name: name, GPUs: 8, Taints: taints}.Node()
	if status != "" {
		setGPUReadyCondition(node, status, time.Now())
	}
	f.Create(node)
	return node
}

func (f *readinessFleet) report(node *corev1.Node, status corev1.ConditionStatus) {
	f.t.Helper()
	f.UpdateStatus(node, func() { setGPUReadyCondition(node, status, time.Now()) })
}

func setGPUReadyCondition(node *corev1.Node, status corev1.ConditionStatus, at time.Time) {
	others := slices.DeleteFunc(node.Status.Conditions, func(c corev1.NodeCondition) bool { return c.Type == v1alpha1.ConditionGPUReady })
	node.Status.Conditions = append(others, corev1.NodeCondition{
		Type: v1alpha1.ConditionGPUReady, Status: status, Message: "checked 100% of GPUs", LastHeartbeatTime: metav1.NewTime(at),
	})
}

func (f *readinessFleet) waitForTaints(node *corev1.Node, keys ...string) {
	f.t.Helper()
	testenv.Eventually(f.t, func() error {
		node.Annotations = nil // Get would keep those that have gone.
		f.Get(node)
		var got []string
		for _, taint := range node.Spec.Taints {
			got = append(got, taint.Key)
		}
		return testenv.Equal("taints of "+node.Name, got, keys)
	})
}

// waitForStatus waits until the controller has seen the rule as it is, and counts as wanted.
func (f *readinessFleet) waitForStatus(want v1alpha1.ReadinessRuleStatus) {
	f.t.Helper()
	testenv.Eventually(f.t, func() error {
		got := &v1alpha1.ReadinessRule{ObjectMeta: metav1.ObjectMeta{Name: f.rule.Name}}
		f.Get(got)
		f.rule, want.ObservedGeneration = got, got.Generation
		return testenv.Equal("status", got.Status, want, cmpopts.IgnoreFields(want, "Conditions"))
	})
}

func (f *readinessFleet) unhealthyNodes() []string {
	f.t.Helper()
	var nodes corev1.NodeList
	f.List(&nodes)
	var names []string
	for _, node := range nodes.Items {
		if slices.ContainsFunc(node.Spec.Taints, nodestate.Classifier{}.IsUnhealthyTaint) {
			names = append(names, node.Name)
		}
	}
	return names
}

func (f *readinessFleet) waitForHeldBack(count int) {
	f.t.Helper()
	testenv.Eventually(f.t, func() error {
		var nodes corev1.NodeList
		f.List(&nodes)
		marked := slices.DeleteFunc(nodes.Items, func(node corev1.Node) bool { return !nodestate.IsHeldBack(&node) })
		return testenv.Equal("nodes marked as held back", len(marked), count)
	})
}

// metric returns the sum of the controller's series whose text has every one of the parts.
func (f *readinessFleet) metric(parts ...string) float64 {
	f.t.Helper()
	return scrape(f.t, f.metrics, parts...)
}

func scrape(t testing.TB, address string, parts ...string) float64 {
	t.Helper()
	var page []byte
	testenv.Eventually(t, func() error {
		response, err := http.Get("http://" + address + "/metrics")
		if err != nil {
			return err
		}
		defer response.Body.Close()
		page, err = io.ReadAll(response.Body)
		return err
	})
	sum := 0.0
	for line := range strings.Lines(string(page)) {
		if line[0] != '#' && !slices.ContainsFunc(parts, func(part string) bool { return !strings.Contains(line, part) }) {
			value, err := strconv.ParseFloat(strings.TrimSpace(line[strings.LastIndex(line, " "):]), 64)
			if err != nil {
				t.Fatal(err)
			}
			sum += value
		}
	}
	return sum
}

func (f *readinessFleet) waitForMetric(want float64, parts ...string) {
	f.t.Helper()
	testenv.Eventually(f.t, func() error { return testenv.Equal(strings.Join(parts, " "), f.metric(parts...), want) })
}

// requests returns how many API requests the controller has made with these methods.
func (f *readinessFleet) requests(methods ...string) float64 {
	f.t.Helper()
	sum := 0.0
	for _, method := range methods {
		sum += f.metric("rest_client_requests_total", `method="`+method+`"`)
	}
	return sum
}
