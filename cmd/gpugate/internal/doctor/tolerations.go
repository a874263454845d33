package doctor

import (
	"fmt"
	"slices"
	"strings"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	corev1helpers "k8s.io/component-helpers/scheduling/corev1"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"
	"k8s.io/klog/v2"

	"github.com/gpugate/gpugate/api/v1alpha1"
	"github.com/gpugate/gpugate/cmd/gpugate/internal/kube"
	"github.com/gpugate/gpugate/internal/nodestate"
)

// readinessDaemons are those that a GPU node needs before it can be ready, by
// a part of the DaemonSet's name or of one of its images.
var readinessDaemons = []struct {
	role  string
	parts []string
}{
	{"reports whether the GPUs work", []string{"gpugate-probe"}},
	{"advertises the GPUs", []string{"nvidia-device-plugin", "nvidia-gpu-device-plugin", "k8s-device-plugin", "dra-driver-gpu", "dra-driver-nvidia", "nvidia-dra-driver"}},
	{"installs the GPU driver", []string{"nvidia-driver", "nvidia-gpu-driver", "nvidia/driver", "cos-gpu-installer"}},
	{"sets up the GPUs", []string{"container-toolkit", "nvidia-operator-validator", "mig-manager", "fabric-manager", "fabricmanager"}},
	{"labels GPU nodes", []string{"node-feature-discovery", "nfd-worker", "gpu-feature-discovery"}},
	{"connects the node's pods", []string{"kube-proxy", "calico-node", "cilium", "aws-node", "flannel", "azure-cns", "antrea-agent"}},
}

func checkTolerations(c *Cluster, _ time.Time) []Finding {
	var findings []Finding
	for i := range c.daemonSets.Items {
		daemonSet := &c.daemonSets.Items[i]
		role := c.roleOf(daemonSet)
		if role == "" {
			continue
		}
		if keys := c.untolerated(daemonSet); len(keys) > 0 {
			findings = append(findings, Finding{
				Problem: fmt.Sprintf("DaemonSet %s/%s %s, but does not tolerate %s. A node with such a taint and that pod wait for each other for ever.",
					daemonSet.Namespace, daemonSet.Name, role, strings.Join(keys, " or ")),
				Fix: fmt.Sprintf("Add the toleration {key: %s, operator: Exists} where the DaemonSet comes from; for the GPU Operator that is daemonsets.tolerations.",
					strings.Join(keys, ", operator: Exists} and {key: ")),
			})
		}
	}
	return findings
}

// untolerated returns the keys of the rules' taints that would keep the DaemonSet off
// its nodes. The unhealthy taint counts too: a driver upgrade brings it on, and then
// needs a new pod.
func (c *Cluster) untolerated(daemonSet *appsv1.DaemonSet) (keys []string) {
	for _, rule := range c.rules {
		for _, taint := range []*corev1.Taint{&rule.Spec.Taint, rule.Spec.UnhealthyTaint} {
			if taint != nil && taint.Effect != corev1.TaintEffectPreferNoSchedule && !slices.Contains(keys, taint.Key) &&
				!corev1helpers.TolerationsTolerateTaint(klog.Background(), daemonSet.Spec.Template.Spec.Tolerations, taint, true) &&
				c.mayRunUnder(daemonSet, rule) {
				keys = append(keys, taint.Key)
			}
		}
	}
	return keys
}

// roleOf says why readiness needs the DaemonSet, or returns "".
func (c *Cluster) roleOf(daemonSet *appsv1.DaemonSet) string {
	spec := &daemonSet.Spec.Template.Spec
	if publishes(spec) || detectorPublishes(spec) {
		return readinessDaemons[0].role
	}
	// Its name begins like that of the CNI.
	if strings.Contains(daemonSet.Name, "termination-handler") {
		return ""
	}
	clues := daemonSet.Name
	for _, container := range spec.Containers {
		clues += " " + container.Image
	}
	for _, daemon := range readinessDaemons {
		if slices.ContainsFunc(daemon.parts, func(part string) bool { return strings.Contains(clues, part) }) {
			return daemon.role
		}
	}
	// With no probe of ours, the detector is what is left to write a rule's conditions.
	if strings.Contains(clues, "node-problem-detector") && !c.hasProbeDaemonSet() {
		return readinessDaemons[0].role
	}
	return ""
}

// mayRunUnder reports whether the DaemonSet is meant for the rule's nodes. Only a
// ready node can tell, since a starting one lacks labels that other daemons add.
func (c *Cluster) mayRunUnder(daemonSet *appsv1.DaemonSet, rule *v1alpha1.ReadinessRule) bool {
	ready := c.nodesWhere(func(node *corev1.Node, state nodestate.State) bool {
		return state == nodestate.Usable && kube.Selects(rule, node)
	})
	if len(ready) == 0 {
		return daemonSet.Spec.Template.Spec.NodeSelector[corev1.LabelOSStable] != string(corev1.Windows)
	}
	affinity := nodeaffinity.GetRequiredNodeAffinity(&corev1.Pod{Spec: daemonSet.Spec.Template.Spec})
	return slices.ContainsFunc(ready, func(node *corev1.Node) bool {
		matches, _ := affinity.Match(node) // the API server has validated it
		return matches
	})
}
