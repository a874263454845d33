package scaleup

import (
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/utils/lru"
)

var (
	// zoneLabel matches Kubernetes' own, and those of clouds and storage drivers. An autoscaler can be asked for a zone.
	zoneLabel = regexp.MustCompile(`^(topology|failure-domain)\..*/zone(-id)?$`)
	// placeLabel matches those that say where in a zone a node is, or which machine it is. A new node has its own.
	placeLabel = regexp.MustCompile(`(?i)topology|(^|[-./_])(clique|computedomain|rack|(sub)?block|switch|host(name)?|(instance|machine|node|host)-?id)($|[-./_])`)
)

// IsZone reports whether the label names a node's zone.
func IsZone(label string) bool { return zoneLabel.MatchString(label) }

// placeLabels saves matching the hundred labels of a node again and again.
var placeLabels = lru.New(4096)

func isOfOnePlace(label string) bool {
	if known, ok := placeLabels.Get(label); ok {
		return known.(bool)
	}
	is := placeLabel.MatchString(label) && !IsZone(label) && label != corev1.LabelTopologyRegion
	placeLabels.Add(label, is)
	return is
}

// Domain is a node label that new nodes are asked to have. The zero value leaves
// the choice to the autoscaler.
type Domain struct {
	Label, Value string
}

// IsIn reports whether the node is in the domain.
func IsIn(node *corev1.Node, domain Domain) bool {
	return domain.Label == "" || node.Labels[domain.Label] == domain.Value
}

// Domains returns where nodes may be bought for a job that keeps its pods under
// one value of sameLabel, if not empty, and whose scheduling reads the given labels.
func (p *Pool) Domains(sameLabel string, readLabels []string) []Domain {
	for _, label := range append([]string{sameLabel}, readLabels...) {
		var domains []Domain
		for _, value := range p.valuesOf(label) {
			domains = append(domains, Domain{label, value})
		}
		if len(domains) > 0 {
			return domains
		}
	}
	return []Domain{{}}
}

// valuesOf returns the listed values of a label, or else the zones that the pool is known to reach.
func (p *Pool) valuesOf(label string) []string {
	if listed := p.Spec.Domains[label]; len(listed) > 0 || !IsZone(label) {
		return listed
	}
	if value, ok := p.declaredLabels()[label]; ok {
		return []string{value}
	}
	zones := sets.New(p.Shape.Labels[label])
	for _, member := range p.Members {
		zones.Insert(member.Node.Labels[label])
	}
	for _, nodePool := range p.nodePools {
		zones.Insert(nodePool.Values(label)...)
	}
	return sets.List(zones.Delete(""))
}

func (p *Pool) declaredLabels() map[string]string {
	if p.Spec.Node == nil {
		return p.Spec.NodeSelector
	}
	return overlay(p.Spec.Node.Labels, p.Spec.NodeSelector)
}

// labelsOfNewNode has a zone or a rack only if that is declared or asked for.
func (p *Pool) labelsOfNewNode(name string, domain Domain) map[string]string {
	nodeLabels := overlay(map[string]string{corev1.LabelOSStable: "linux"}, p.Shape.Labels)
	isLearnedZone := IsZone(domain.Label) && p.Shape.Labels[domain.Label] == domain.Value
	maps.DeleteFunc(nodeLabels, func(label, _ string) bool {
		return isOfOnePlace(label) || IsZone(label) && !isLearnedZone
	})
	maps.Copy(nodeLabels, p.declaredLabels())
	for label := range p.Spec.Domains {
		delete(nodeLabels, label)
	}
	maps.Copy(nodeLabels, p.Spec.NodeSelector)
	if domain.Label != "" {
		nodeLabels[domain.Label] = domain.Value
	}
	nodeLabels[corev1.LabelHostname] = name
	return nodeLabels
}

// WhyNotTogether says what to declare if new nodes are not known to share a value of
// the label, and is otherwise empty. One that was only learned may be a rack's, whatever its name.
func (p *Pool) WhyNotTogether(label string, domain Domain) string {
	_, declared := p.declaredLabels()[label]
	_, assumed := p.NewNode(0, domain).Node.Labels[label]
	isOfMachine := strings.HasPrefix(label, "nvidia.com/") || strings.Contains(label, "kubernetes.io/") || IsZone(label)
	switch {
	case label == "" || label == domain.Label || assumed && (declared || isOfMachine):
		return ""
	case IsZone(label):
		return fmt.Sprintf("pool %s does not say which %s its new nodes have: list the values in its spec.domains", p.Name, label)
	default:
		return fmt.Sprintf("pool %s does not say which %s its new nodes have: list the values in its spec.domains if the autoscaler's "+
			"templates have that label, or else give each value a node group and a GPUPool with the label in spec.node.labels", p.Name, label)
	}
}

// UnlistedDomain returns one of the labels that names a place, and whose values the pool does not list, or "".
func (p *Pool) UnlistedDomain(labels []string) string {
	for _, label := range labels {
		_, declared := p.declaredLabels()[label]
		if (IsZone(label) || isOfOnePlace(label) && label != corev1.LabelHostname) && !declared && len(p.Spec.Domains[label]) == 0 {
			return label
		}
	}
	return ""
}

// topologyKeys returns the labels that a pod's rules about other pods read.
func topologyKeys(pod *corev1.Pod) (keys []string) {
	for _, constraint := range pod.Spec.TopologySpreadConstraints {
		if constraint.WhenUnsatisfiable == corev1.DoNotSchedule {
			keys = append(keys, constraint.TopologyKey)
		}
	}
	if affinity := pod.Spec.Affinity; affinity != nil && affinity.PodAffinity != nil {
		for _, term := range affinity.PodAffinity.RequiredDuringSchedulingIgnoredDuringExecution {
			keys = append(keys, term.TopologyKey)
		}
	}
	return slices.DeleteFunc(keys, func(key string) bool { return !IsZone(key) })
}
