package scaleup

import (
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/gpugate/gpugate/api/v1alpha1"
)

const (
	repelLabelPrefix = "placeholder.gpugate.dev/"
	wholeNodeTag     = "node"
	gpuResource      = "nvidia.com/gpu"
)

// NodeGroup returns count claimless placeholders that each need a node of the pool to
// themselves. They fit on no node that runs a queued job.
func (p *Pool) NodeGroup(count int, domain Domain, startupKeys []string) Group {
	group := Group{Count: count, Repels: []string{wholeNodeTag}}
	spec := &group.Spec
	spec.NodeSelector = maps.Clone(p.Spec.NodeSelector)
	if domain.Label != "" {
		spec.NodeSelector[domain.Label] = domain.Value
	}
	if instanceType := p.instanceType(); instanceType != "" {
		spec.NodeSelector[corev1.LabelInstanceTypeStable] = instanceType
	} else if p.Autoscaler == v1alpha1.Karpenter && p.Shape != nil {
		spec.Containers = []corev1.Container{{Resources: tooMuchForSmallerNodes(p.Shape)}}
	}
	spec.Tolerations = p.tolerations(startupKeys)
	avoidPods(spec, corev1.PodAffinityTerm{
		LabelSelector: &metav1.LabelSelector{MatchExpressions: []metav1.LabelSelectorRequirement{
			{Key: v1alpha1.LabelQueue, Operator: metav1.LabelSelectorOpExists},
		}},
		NamespaceSelector: &metav1.LabelSelector{},
		TopologyKey:       corev1.LabelHostname,
	})
	return group
}

// tooMuchForSmallerNodes stands in for an instance type that is unknown. Sizes double from one to the next.
func tooMuchForSmallerNodes(shape *v1alpha1.NodeShape) corev1.ResourceRequirements {
	if gpus := shape.Allocatable[gpuResource]; !gpus.IsZero() {
		all := corev1.ResourceList{gpuResource: gpus}
		return corev1.ResourceRequirements{Requests: all, Limits: all}
	}
	most := resource.NewQuantity(shape.Allocatable.Cpu().Value()/5*3, resource.DecimalSI)
	return corev1.ResourceRequirements{Requests: corev1.ResourceList{corev1.ResourceCPU: *most}}
}

// Keep returns a placeholder that makes Karpenter keep a node, and cannot make it buy one:
// it prefers that node, and fits on any.
func Keep(node *corev1.Node) Group {
	group := Group{Count: 1}
	group.Spec.Tolerations = []corev1.Toleration{{Operator: corev1.TolerationOpExists}}
	prefer(&group.Spec, hostnameTerm(corev1.NodeSelectorOpIn, []string{node.Labels[corev1.LabelHostname]}))
	return group
}

// CanHold reports whether a placeholder could stand for this member. If it could
// not, counting one for it would buy another node.
func (p *Pool) CanHold(node *corev1.Node, startupKeys []string) bool {
	return Selects(p.Spec, node.Labels) && p.isOfInstanceType(node) && tolerates(p.tolerations(startupKeys), node.Spec.Taints)
}

func (p *Pool) tolerations(startupKeys []string) []corev1.Toleration {
	// Clouds put the GPU taint on their GPU pools whether or not a shape declares it.
	keys := append([]string{gpuResource}, startupKeys...)
	var taints []corev1.Taint
	for _, shape := range []*v1alpha1.NodeShape{p.Spec.Node, p.Learned} {
		if shape != nil {
			taints = append(taints, shape.Taints...)
		}
	}
	for _, nodePool := range p.nodePools {
		taints = append(taints, nodePool.Taints...)
	}
	for _, taint := range taints {
		keys = append(keys, taint.Key)
	}
	return tolerate(keys)
}

// tolerate also covers the not-ready taint, which every node registers with.
func tolerate(keys []string) []corev1.Toleration {
	keys = append(slices.Clone(keys), corev1.TaintNodeNotReady)
	slices.Sort(keys)
	var tolerations []corev1.Toleration
	for _, key := range slices.Compact(keys) {
		tolerations = append(tolerations, corev1.Toleration{Key: key, Operator: corev1.TolerationOpExists})
	}
	return tolerations
}

// podSpec completes the group's spec to that of a pod.
func (g *Group) podSpec(settings Settings) corev1.PodSpec {
	spec := *g.Spec.DeepCopy()
	settings.apply(&spec)
	for _, tag := range g.Repels {
		avoidPods(&spec, corev1.PodAffinityTerm{
			LabelSelector: &metav1.LabelSelector{MatchLabels: map[string]string{repelLabelPrefix + tag: "true"}},
			TopologyKey:   corev1.LabelHostname,
		})
	}
	return spec
}

func (g *Group) tag(labels map[string]string) {
	for _, tag := range g.Repels {
		labels[repelLabelPrefix+tag] = "true"
	}
}

func avoidPods(spec *corev1.PodSpec, term corev1.PodAffinityTerm) {
	if spec.Affinity == nil {
		spec.Affinity = &corev1.Affinity{}
	}
	if spec.Affinity.PodAntiAffinity == nil {
		spec.Affinity.PodAntiAffinity = &corev1.PodAntiAffinity{}
	}
	terms := &spec.Affinity.PodAntiAffinity.RequiredDuringSchedulingIgnoredDuringExecution
	*terms = append(*terms, term)
}

func hostnameTerm(operator corev1.NodeSelectorOperator, hostnames []string) corev1.NodeSelectorTerm {
	return corev1.NodeSelectorTerm{MatchExpressions: []corev1.NodeSelectorRequirement{{Key: corev1.LabelHostname, Operator: operator, Values: hostnames}}}
}

func nodeAffinityOf(spec *corev1.PodSpec) *corev1.NodeAffinity {
	if spec.Affinity == nil {
		spec.Affinity = &corev1.Affinity{}
	}
	if spec.Affinity.NodeAffinity == nil {
		spec.Affinity.NodeAffinity = &corev1.NodeAffinity{}
	}
	return spec.Affinity.NodeAffinity
}

func prefer(spec *corev1.PodSpec, term corev1.NodeSelectorTerm) {
	nodeAffinityOf(spec).PreferredDuringSchedulingIgnoredDuringExecution = []corev1.PreferredSchedulingTerm{{Weight: 100, Preference: term}}
}

// requireOneOf narrows a pod's node affinity. Terms are alternatives, so both
// lists are multiplied out.
func requireOneOf(spec *corev1.PodSpec, terms []corev1.NodeSelectorTerm) {
	affinity := nodeAffinityOf(spec)
	if affinity.RequiredDuringSchedulingIgnoredDuringExecution == nil {
		affinity.RequiredDuringSchedulingIgnoredDuringExecution = &corev1.NodeSelector{NodeSelectorTerms: make([]corev1.NodeSelectorTerm, 1)}
	}
	selector := affinity.RequiredDuringSchedulingIgnoredDuringExecution
	var product []corev1.NodeSelectorTerm
	for _, a := range selector.NodeSelectorTerms {
		for _, b := range terms {
			product = append(product, corev1.NodeSelectorTerm{
				MatchExpressions: slices.Concat(a.MatchExpressions, b.MatchExpressions),
				MatchFields:      slices.Concat(a.MatchFields, b.MatchFields),
			})
		}
	}
	selector.NodeSelectorTerms = product
}
