package decide

import (
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

func TestWake(t *testing.T) {
	for _, tc := range []struct {
		name string
		node corev1.Node
		want time.Time
	}{
		{"for a heartbeat", gpuNode("n", healthy), epoch.Add(5 * time.Minute)},
		{"for the startup timeout", gpuNode("n", starting), epoch.Add(30 * time.Minute)},
		{"for a recovery", gpuNode("n", healthy, markedBy("r")), epoch.Add(10 * time.Second)},
		{"for nothing", gpuNode("n"), time.Time{}},
	} {
		c := cluster{rules: one(continuous, expiresIn5m), nodes: []corev1.Node{tc.node}}
		expect(t, "wake "+tc.name, c.pass(0).Wake, tc.want)
	}
}

func TestEachRelapseDoublesTheRecovery(t *testing.T) {
	c := cluster{rules: one(continuous), nodes: gpuNodes("n", 1)}
	now := time.Duration(0)
	failAndRecover := func() time.Duration {
		broken(&c.nodes[0])
		c.settle(now)
		healthy(&c.nodes[0])
		began := now
		for c.settle(now); c.namesWith("sick") != ""; c.settle(now) {
			now += time.Second
		}
		return (now - began) / time.Second
	}
	var got []time.Duration
	for range 8 {
		got = append(got, failAndRecover())
	}
	expect(t, "seconds to recover", got, []time.Duration{10, 20, 40, 80, 160, 320, 640, 640})
	now += relapseWindow
	expect(t, "seconds to recover after a long calm", failAndRecover(), 10)
}

func TestFlickeringConditionChangesTheTaintOnce(t *testing.T) {
	c := cluster{rules: one(continuous), nodes: gpuNodes("n", 1)}
	changes := 0
	for i := range 100 {
		[]nodeOption{broken, healthy}[i%2](&c.nodes[0])
		changes += len(c.pass(time.Duration(i) * 4 * time.Second).Changes)
	}
	expect(t, "changes", changes, 1)
}

func TestSharedTaintStaysUntilEveryRuleLetsGo(t *testing.T) {
	c := cluster{
		rules: rules{gpuRule("a", continuous), gpuRule("b", continuous, onlyNet, lifts("net"))},
		nodes: gpuNodes("n", 1, broken, reports("Net", "False", 0)),
	}
	c.settle(0)
	expect(t, "taints with both rules", taintKeys(c.nodes[0]), "sick")
	c.rules = c.rules[1:]
	c.settle(0)
	expect(t, "taints with one rule", taintKeys(c.nodes[0]), "sick")
	c.rules = nil
	c.settle(0)
	expect(t, "taints with no rule", taintKeys(c.nodes[0]), "")
	expect(t, "annotations", len(c.nodes[0].Annotations), 0)
}

func TestRebootVoidsEarlierHeartbeats(t *testing.T) {
	boots := func(id string, at time.Duration) nodeOption {
		return func(n *corev1.Node) {
			n.Status.NodeInfo.BootID = id
			reports(corev1.NodeReady, "True", at)(n)
		}
	}
	c := cluster{rules: one(continuous, expiresIn5m), nodes: gpuNodes("n", 1, healthy, boots("first", time.Second))}
	expect(t, "stale in the first boot", c.settle(time.Second).Statuses["r"].Stale, 0)

	boots("second", time.Minute)(&c.nodes[0])
	expect(t, "events after a reboot", reasons(c.pass(time.Minute)), "UnhealthyTaintAdded ConditionStale")

	reports("GPU", "True", 2*time.Minute)(&c.nodes[0])
	reports(corev1.NodeReady, "True", 3*time.Minute)(&c.nodes[0])
	expect(t, "stale after a new check", c.settle(3 * time.Minute).Statuses["r"].Stale, 0)
}

func TestDeletion(t *testing.T) {
	doomed := func(plan Plan) string {
		if plan.Deletion == nil {
			return ""
		}
		return plan.Deletion.Node.Name
	}
	t.Run("takes the oldest, after its taint and in its turn", func(t *testing.T) {
		c := cluster{rules: one(deletesNodes), nodes: gpuNodes("n", 3, starting)}
		c.nodes[1].CreationTimestamp = metav1.NewTime(epoch.Add(-time.Second))
		c.pass(0)
		expect(t, "deleted along with the taint", doomed(c.pass(time.Hour)), "")
		expect(t, "deleted", doomed(c.pass(time.Hour)), "n1")
		c.nextDeletion = epoch.Add(61 * time.Minute)
		expect(t, "deleted out of turn", doomed(c.pass(time.Hour)), "")
		expect(t, "wake", c.last.Wake, c.nextDeletion)
	})
	t.Run("waits a full timeout after a restart", func(t *testing.T) {
		c := cluster{rules: one(deletesNodes), nodes: gpuNodes("n", 1, starting)}
		expect(t, "deleted at first sight", doomed(c.settle(time.Hour)), "")
		expect(t, "deleted", doomed(c.settle(90*time.Minute)), "n0")
	})
	t.Run("takes a node that Karpenter gave its taint late", func(t *testing.T) {
		c := cluster{rules: one(deletesNodes), nodes: gpuNodes("n", 1, starting)}
		taints := c.nodes[0].Spec.Taints
		c.nodes[0].Spec.Taints = []corev1.Taint{{Key: "karpenter.sh/unregistered", Effect: corev1.TaintEffectNoExecute}}
		c.pass(0)
		c.nodes[0].Spec.Taints = taints
		c.settle(time.Second)
		expect(t, "deleted", doomed(c.settle(time.Hour)), "n0")
	})
	t.Run("spares a node that has run", func(t *testing.T) {
		c := cluster{rules: one(deletesNodes), nodes: gpuNodes("n", 1, broken)}
		c.pass(0)
		starting(&c.nodes[0])
		c.settle(time.Hour)
		expect(t, "taints when one is put back", taintKeys(c.nodes[0]), "startup")
		expect(t, "deleted", doomed(c.settle(2*time.Hour)), "")
		expect(t, "taints after the timeout", taintKeys(c.nodes[0]), "startup sick")
	})
	for name, interrupt := range map[string]func(*cluster){
		"its label was gone":  func(c *cluster) { c.nodes[0].Labels = nil },
		"its rule was gone":   func(c *cluster) { c.rules = nil },
		"its rule had a typo": func(c *cluster) { c.rules = one(deletesNodes, badSelector) },
	} {
		t.Run("spares a node that ran before "+name, func(t *testing.T) {
			c := cluster{rules: one(deletesNodes), nodes: gpuNodes("n", 1, broken)}
			c.pass(0)
			starting(&c.nodes[0])
			interrupt(&c)
			c.pass(time.Minute)
			c.rules, c.nodes = one(deletesNodes), gpuNodes("n", 1, broken, starting)
			c.settle(time.Hour)
			expect(t, "deleted", doomed(c.settle(2*time.Hour)), "")
		})
	}
	t.Run("takes a node that has passed only another rule", func(t *testing.T) {
		c := cluster{rules: append(one(deletesNodes), gpuRule("a", onlyNet, lifts("net"))), nodes: gpuNodes("n", 1, starting)}
		c.pass(0)
		expect(t, "deleted", doomed(c.settle(time.Hour)), "n0")
	})
	for name, c := range map[string]cluster{
		"spares an ignored node":  {rules: one(deletesNodes), nodes: gpuNodes("n", 1, starting, ignored)},
		"is no part of a dry run": {rules: one(deletesNodes, dryRun), nodes: gpuNodes("n", 1, starting)},
		"is not the default":      {rules: one(), nodes: gpuNodes("n", 1, starting)},
	} {
		t.Run(name, func(t *testing.T) {
			c.pass(0)
			expect(t, "deleted", doomed(c.settle(time.Hour)), "")
		})
	}
}
