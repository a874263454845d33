package e2e

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/gpugate/gpugate/api/v1alpha1"
	"github.com/gpugate/gpugate/internal/fixture"
	"github.com/gpugate/gpugate/internal/nodestate"
	"github.com/gpugate/gpugate/internal/process"
	"github.com/gpugate/gpugate/internal/standin"
	"github.com/gpugate/gpugate/internal/testenv"
)

// newContinuousFleet has a rule that watches running nodes too.
func newContinuousFleet(t *testing.T, maxUnhealthy string, staleAfter time.Duration) *readinessFleet {
	return newReadinessFleet(t, testenv.Shared(t), func(s *v1alpha1.ReadinessRuleSpec) {
		s.EnforcementMode = v1alpha1.EnforcementContinuous
		s.MaxUnhealthy, s.StaleAfter = new(intstr.Parse(maxUnhealthy)), &metav1.Duration{Duration: staleAfter}
	})
}

func TestReadinessTaintsAFailedNodeUntilItRecoversOrIsIgnored(t *testing.T) {
	f := newContinuousFleet(t, "1", 0)
	f.Update(f.rule, func() {
		f.rule.Spec.UnhealthyTaint = &corev1.Taint{Key: "example.com/sick", Value: "gpu", Effect: corev1.TaintEffectNoSchedule}
		f.rule.Spec.RecoverAfter.Duration = 2 * time.Second
	})
	node := f.add("a", corev1.ConditionFalse)
	f.start()
	f.waitForTaints(node, "example.com/sick")
	f.WaitForEvent(node, "UnhealthyTaintAdded", "nvidia.com/GPUReady is False")

	began := time.Now()
	f.report(node, corev1.ConditionTrue)
	f.waitForTaints(node)
	if took := time.Since(began); took < 2*time.Second {
		t.Errorf("the taint came off after %s, before recoverAfter", took)
	}
	f.WaitForEvent(node, "UnhealthyTaintRemoved", "recovered")

	f.report(node, corev1.ConditionFalse)
	f.waitForTaints(node, "example.com/sick")
	f.Update(node, func() { node.Annotations[v1alpha1.AnnotationIgnoreHealth] = "true" })
	f.waitForTaints(node)
	f.waitForStatus(v1alpha1.ReadinessRuleStatus{Nodes: 1, Failing: 1})
}

func TestReadinessKeepsToMaxUnhealthyAcrossARestartAndThenIsQuiet(t *testing.T) {
	f := newContinuousFleet(t, "20%", time.Hour)
	var nodes []*corev1.Node
	for i := range 11 {
		nodes = append(nodes, f.add(fmt.Sprintf("n%02d", i), corev1.ConditionTrue))
	}
	f.start()
	f.waitForStatus(v1alpha1.ReadinessRuleStatus{Nodes: 11, Ready: 11})
	for _, node := range slices.Backward(nodes[1:]) {
		f.report(node, corev1.ConditionFalse)
	}
	f.waitForStatus(v1alpha1.ReadinessRuleStatus{Nodes: 11, Ready: 1, Unhealthy: 3, Failing: 7, HeldBack: 7})
	f.WaitForEvent(f.rule, v1alpha1.ReasonMaxUnhealthyReached, "20%")
	f.waitForMetric(7, "gpugate_readiness_held_back_nodes")
	f.waitForHeldBack(7)
	tainted := f.unhealthyNodes()

	f.controller.Kill()
	f.start()
	f.waitForMetric(7, "gpugate_readiness_held_back_nodes")
	testenv.Consistently(t, 3*time.Second, func() error {
		f.report(nodes[0], corev1.ConditionTrue)
		return testenv.Equal("writes to nodes and rules", f.requests("PATCH", "PUT", "DELETE"), 0)
	})

	// A node that recovers makes room for the next.
	f.report(&corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: tainted[0]}}, corev1.ConditionTrue)
	f.waitForStatus(v1alpha1.ReadinessRuleStatus{Nodes: 11, Ready: 2, Unhealthy: 3, Failing: 6, HeldBack: 6})
}

func TestReadinessTaintsABrokenNodeBesideAPausedOneAndShowsTheSpared(t *testing.T) {
	f := newContinuousFleet(t, "20%", 0)
	paused, broken, spared := f.add("a", corev1.ConditionTrue), f.add("b", corev1.ConditionTrue), f.add("c", corev1.ConditionTrue)
	f.UpdateStatus(paused, func() {
		setGPUReadyCondition(paused, corev1.ConditionUnknown, time.Now())
		paused.Status.Conditions[1].Reason = v1alpha1.ReasonPaused
	})
	f.start()
	f.waitForTaints(paused, nodestate.DefaultUnhealthyTaintKey)
	f.report(broken, corev1.ConditionFalse)
	f.waitForTaints(broken, nodestate.DefaultUnhealthyTaintKey)

	f.report(spared, corev1.ConditionFalse)
	f.waitForHeldBack(1)
	runCLI(t, f.Cluster, "status").expect(0, "1 Failing, 2 Unhealthy", "maxUnhealthy is reached")
	f.report(spared, corev1.ConditionTrue)
	f.waitForHeldBack(0)
}

func TestReadinessCleansUpAfterADeletedRule(t *testing.T) {
	for name, down := range map[string]bool{"while running": false, "while down": true} {
		t.Run(name, func(t *testing.T) {
			f := newContinuousFleet(t, "100%", 0)
			f.Update(f.rule, func() { f.rule.Spec.StartupTimeout.Duration = time.Second })
			failed, stuck := f.add("failed", corev1.ConditionFalse), f.add("stuck", "", fixture.StartupTaint)
			fenced := f.add("fenced", corev1.ConditionFalse, *f.rule.Spec.UnhealthyTaint)
			f.start()
			f.waitForTaints(failed, nodestate.DefaultUnhealthyTaintKey)
			f.waitForTaints(stuck, fixture.StartupTaint.Key, nodestate.DefaultUnhealthyTaintKey)

			if down {
				f.controller.Kill()
			}
			f.Delete(f.rule)
			var rules v1alpha1.ReadinessRuleList
			if f.List(&rules); len(rules.Items) > 0 {
				t.Errorf("the rule is still there, with finalizers %v", rules.Items[0].Finalizers)
			}
			if down {
				f.start()
			}
			f.waitForTaints(failed)
			f.waitForTaints(stuck, fixture.StartupTaint.Key)
			f.waitForTaints(fenced, nodestate.DefaultUnhealthyTaintKey)
			f.waitForMetric(0, "gpugate_readiness_nodes")
			if len(failed.Annotations)+len(stuck.Annotations) > 0 {
				t.Errorf("annotations are left: %v, %v", failed.Annotations, stuck.Annotations)
			}
		})
	}
}

func TestReadinessInstallsOnRunningNodesBesideAnotherTaintWriter(t *testing.T) {
	f := newContinuousFleet(t, "100%", time.Hour)
	running := []*corev1.Node{f.add("probed", corev1.ConditionTrue), f.add("unprobed", "")}
	var booting []*corev1.Node
	for i := range 10 {
		booting = append(booting, f.add(fmt.Sprint("booting-", i), corev1.ConditionFalse, fixture.StartupTaint))
	}
	f.start()
	f.waitForStatus(v1alpha1.ReadinessRuleStatus{Nodes: 12, Starting: 10, Ready: 1, Unreported: 1})

	// The other writer keeps adding taints from the moment that a node is ready
	// until it has been lifted, so the two writes collide.
	for _, node := range booting {
		f.report(node, corev1.ConditionTrue)
		var theirs []string
		for len(theirs) < 50 && (len(theirs) == 0 || node.Spec.Taints[0].Key == fixture.StartupTaint.Key) {
			key := fmt.Sprint("theirs-", len(theirs))
			f.Update(node, func() {
				node.Spec.Taints = append(node.Spec.Taints, corev1.Taint{Key: key, Effect: corev1.TaintEffectNoSchedule})
			})
			theirs = append(theirs, key)
		}
		f.waitForTaints(node, theirs...)
	}

	f.report(running[1], corev1.ConditionTrue)
	f.waitForStatus(v1alpha1.ReadinessRuleStatus{Nodes: 12, Ready: 12})
	f.waitForMetric(0, "gpugate_readiness_actions_total", "Unhealthy")
	for _, node := range running {
		f.waitForTaints(node)
	}
}

func TestReadinessExpiresTheWordOfDeadProbes(t *testing.T) {
	f := newContinuousFleet(t, "1", time.Hour)
	dir := t.TempDir()
	state := filepath.Join(dir, "state")
	library, err := standin.Build(t.Context(), dir)
	if err == nil {
		err = standin.Healthy(8).Write(state)
	}
	if err != nil {
		t.Fatal(err)
	}
	startProbe := func(node *corev1.Node) *process.Process {
		cmd := exec.Command(testenv.Binary(t, "gpugate-probe"), "run", "--node-name="+node.Name, "--kubeconfig="+f.Kubeconfig(),
			"--nvml-library="+library, "--state-dir="+filepath.Join(dir, node.Name), "--heartbeat=1s",
			"--metrics-bind-address=0", "--health-probe-bind-address=0")
		cmd.Env = append(os.Environ(), standin.StateEnv+"="+state)
		return testenv.Run(t, cmd)
	}
	var nodes []*corev1.Node
	var probes []*process.Process
	for _, name := range []string{"a", "b", "c"} {
		node := f.add(name, "", fixture.StartupTaint)
		nodes, probes = append(nodes, node), append(probes, startProbe(node))
	}
	f.start()
	f.waitForStatus(v1alpha1.ReadinessRuleStatus{Nodes: 3, Ready: 3})

	// The limit is short only during the outage, so that a slow machine cannot
	// make a live probe look stale.
	for _, probe := range probes {
		probe.Kill()
	}
	f.Update(f.rule, func() { f.rule.Spec.StaleAfter.Duration = 4 * time.Second })
	f.waitForStatus(v1alpha1.ReadinessRuleStatus{Nodes: 3, Unhealthy: 1, Failing: 2, Stale: 3, HeldBack: 2})
	f.waitForMetric(3, "gpugate_readiness_stale_nodes")
	for _, node := range nodes {
		f.WaitForEvent(node, "ConditionStale", "nvidia.com/GPUReady has had no heartbeat")
		f.Get(node)
		if slices.ContainsFunc(node.Spec.Taints, func(t corev1.Taint) bool { return t.Effect == corev1.TaintEffectNoExecute }) {
			t.Errorf("node %s has a taint that evicts: %v", node.Name, node.Spec.Taints)
		}
	}
	if got := f.unhealthyNodes(); len(got) != 1 {
		t.Errorf("tainted nodes: got %v, want one", got)
	}

	for _, node := range nodes {
		startProbe(node)
	}
	testenv.Eventually(t, func() error {
		return testenv.Equal("a taint came off", f.metric("gpugate_readiness_actions_total", "UnhealthyTaintRemoved") > 0, true)
	})
	f.Update(f.rule, func() { f.rule.Spec.StaleAfter.Duration = time.Hour })
	f.waitForStatus(v1alpha1.ReadinessRuleStatus{Nodes: 3, Ready: 3})
}

func TestReadinessDoubtsATrueFromBeforeAReboot(t *testing.T) {
	f := newContinuousFleet(t, "1", time.Hour)
	node := f.add("a", "")
	f.UpdateStatus(node, func() { setGPUReadyCondition(node, corev1.ConditionTrue, time.Now().Add(-time.Minute)) })
	f.start()
	f.waitForStatus(v1alpha1.ReadinessRuleStatus{Nodes: 1, Ready: 1})

	f.UpdateStatus(node, func() {
		node.Status.NodeInfo.BootID = "second"
		node.Status.Conditions[0].LastHeartbeatTime = metav1.Now()
	})
	f.waitForTaints(node, nodestate.DefaultUnhealthyTaintKey)
	f.WaitForEvent(node, "ConditionStale", "since the node rebooted")

	f.report(node, corev1.ConditionTrue)
	f.waitForTaints(node)
}
