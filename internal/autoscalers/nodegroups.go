package autoscalers

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"unicode"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/yaml"

	"github.com/gpugate/gpugate/api/v1alpha1"
)

// StatusKey is the ConfigMap that Cluster Autoscaler writes after each scan.
var StatusKey = types.NamespacedName{Namespace: metav1.NamespaceSystem, Name: "cluster-autoscaler-status"}

const statusField = "status"

// NodeGroup is one of Cluster Autoscaler's.
type NodeGroup struct {
	Name string
	// Target is the size that the cloud has been asked for.
	Target, Max int
	// Backoff, if set, is the error for which the autoscaler leaves the group alone.
	Backoff string
}

// NodeGroups are sorted by name.
type NodeGroups []NodeGroup

// storedStatus has the fields that are read.
type storedStatus struct {
	NodeGroups []struct {
		Name   string `json:"name"`
		Health struct {
			Target int `json:"cloudProviderTarget"`
			Max    int `json:"maxSize"`
		} `json:"health"`
		ScaleUp struct {
			Status  string `json:"status"`
			Backoff struct {
				Code    string `json:"errorCode,omitempty"`
				Message string `json:"errorMessage,omitempty"`
			} `json:"backoffInfo,omitzero"`
		} `json:"scaleUp"`
	} `json:"nodeGroups"`
}

// parseStatus returns nil for the plain text that versions before 1.30 wrote.
func parseStatus(configMap *corev1.ConfigMap) NodeGroups {
	var status storedStatus
	if yaml.Unmarshal([]byte(configMap.Data[statusField]), &status) != nil {
		return nil
	}
	var groups NodeGroups
	for _, g := range status.NodeGroups {
		group := NodeGroup{Name: g.Name, Target: g.Health.Target, Max: g.Health.Max}
		if info := g.ScaleUp.Backoff; g.ScaleUp.Status == "Backoff" {
			group.Backoff = cmp.Or(strings.Trim(info.Code+": "+info.Message, ": "), "no cause is given")
		}
		groups = append(groups, group)
	}
	slices.SortFunc(groups, func(a, b NodeGroup) int { return cmp.Compare(a.Name, b.Name) })
	return groups
}

// Of returns the groups of a pool. The status has no labels, so a group goes to those of
// all pools whose name, or a value of whose selector, is the longest run of words in its own name.
func (groups NodeGroups) Of(pool *v1alpha1.GPUPool, all []*v1alpha1.GPUPool) NodeGroups {
	return groups.Where(func(group NodeGroup) bool {
		own := likeness(group, pool)
		return own > 0 && !slices.ContainsFunc(all, func(other *v1alpha1.GPUPool) bool { return likeness(group, other) > own })
	})
}

func likeness(group NodeGroup, pool *v1alpha1.GPUPool) (longest int) {
	// What comes before the last slash is a project, a namespace or the like.
	name := group.Name[strings.LastIndex(group.Name, "/")+1:]
	for _, text := range slices.AppendSeq([]string{pool.Name}, maps.Values(pool.Spec.NodeSelector)) {
		if hasWords(name, text) {
			longest = max(longest, len(text))
		}
	}
	return longest
}

// In returns the groups that are named for a domain, as for the zone "us-east-1a" by those
// words or by "1a". It returns all if none is.
func (groups NodeGroups) In(domain string) NodeGroups {
	for _, text := range []string{domain, domain[strings.LastIndex(domain, "-")+1:]} {
		if named := groups.Where(func(group NodeGroup) bool { return hasWords(group.Name, text) }); len(named) > 0 {
			return named
		}
	}
	return groups
}

// Where returns the groups that match.
func (groups NodeGroups) Where(match func(NodeGroup) bool) NodeGroups {
	return slices.DeleteFunc(slices.Clone(groups), func(group NodeGroup) bool { return !match(group) })
}

func hasWords(name, text string) bool {
	spaced := func(s string) string {
		words := strings.FieldsFunc(strings.ToLower(s), func(r rune) bool { return !unicode.IsLetter(r) && !unicode.IsDigit(r) })
		return " " + strings.Join(words, " ") + " "
	}
	return text != "" && strings.Contains(spaced(name), spaced(text))
}

// Sizes returns the most nodes that the groups may have, and the most while their back-offs last.
func (groups NodeGroups) Sizes() (most, mostNow int) {
	for _, group := range groups {
		most += max(group.Max, group.Target)
		if group.Backoff == "" {
			mostNow += max(group.Max, group.Target)
		} else {
			mostNow += group.Target
		}
	}
	return most, mostNow
}

// String says what bounds each group.
func (groups NodeGroups) String() string {
	var parts []string
	for _, group := range groups {
		if group.Backoff == "" {
			parts = append(parts, fmt.Sprintf("node group %s has a maximum size of %d", group.Name, group.Max))
		} else {
			parts = append(parts, fmt.Sprintf("node group %s is in backoff (%.300s)", group.Name, group.Backoff))
		}
	}
	return strings.Join(parts, ", and ")
}
