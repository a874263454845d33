package nodestate

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/gpugate/gpugate/api/v1alpha1"
	"github.com/gpugate/gpugate/internal/autoscalers"
)

const unregisteredKey = "karpenter.sh/unregistered"

// IsUnregistered reports whether Karpenter has yet to give a new node the taints of its NodePool.
func IsUnregistered(node *corev1.Node) bool {
	return slices.ContainsFunc(node.Spec.Taints, func(taint corev1.Taint) bool { return taint.Key == unregisteredKey })
}

// wellKnownAgentKeys are taints that a new node has until the agent of that name has started on it.
var wellKnownAgentKeys = []string{
	"cni.istio.io/not-ready",
	"disk.csi.azure.com/agent-not-ready",
	"ebs.csi.aws.com/agent-not-ready",
	"efs.csi.aws.com/agent-not-ready",
	"file.csi.azure.com/agent-not-ready",
	"fsx.csi.aws.com/agent-not-ready",
	"ignore-taint.cluster-autoscaler.kubernetes.io/cilium-agent-not-ready",
	unregisteredKey,
	"node.cilium.io/agent-not-ready",
	"node.cloudprovider.kubernetes.io/uninitialized",
	"node.cluster.x-k8s.io/uninitialized",
	corev1.TaintNodeNetworkUnavailable,
	"s3.csi.aws.com/agent-not-ready",
}

// agentTaint is a taint that the nodes with some labels lose by themselves.
type agentTaint struct {
	key      string
	selector map[string]string
}

// WithPools returns a Classifier that also knows the startup taints that pools list for their nodes.
func (c Classifier) WithPools(pools []*v1alpha1.GPUPool, nodePools []*autoscalers.NodePool) Classifier {
	c.agents = nil
	for _, pool := range pools {
		for _, taint := range pool.Spec.StartupTaints {
			c.agents = append(c.agents, agentTaint{taint.Key, pool.Spec.NodeSelector})
		}
	}
	for _, pool := range nodePools {
		for _, taint := range pool.StartupTaints {
			c.agents = append(c.agents, agentTaint{taint.Key, map[string]string{autoscalers.LabelNodePool: pool.Name}})
		}
	}
	return c
}

// AgentKeys returns the keys of all other agents' startup taints.
func (c Classifier) AgentKeys() []string {
	keys := slices.Clone(wellKnownAgentKeys)
	for _, agent := range c.agents {
		keys = append(keys, agent.key)
	}
	return keys
}

// LiftsAtStartup reports whether the node loses the taint as it starts: it is a startup
// taint of a rule's, or of another agent's.
func (c Classifier) LiftsAtStartup(node *corev1.Node, taint corev1.Taint) bool {
	if c.IsStartupTaint(taint) {
		return true
	}
	return taint.Effect != corev1.TaintEffectPreferNoSchedule && (slices.Contains(wellKnownAgentKeys, taint.Key) ||
		slices.ContainsFunc(c.agents, func(agent agentTaint) bool {
			return agent.key == taint.Key && labels.ValidatedSetSelector(agent.selector).Matches(labels.Set(node.Labels))
		}))
}

// HasStartupTaint reports whether the node has a taint that it loses as it starts.
func (c Classifier) HasStartupTaint(node *corev1.Node) bool {
	return slices.ContainsFunc(node.Spec.Taints, func(taint corev1.Taint) bool { return c.LiftsAtStartup(node, taint) })
}
