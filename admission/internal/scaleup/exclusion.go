package scaleup

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/gpugate/gpugate/admission/internal/names"
	"github.com/gpugate/gpugate/api/v1alpha1"
)

const (
	// annotationExcluded holds the number of hostnames that a placeholder excludes, and their hash.
	// Its affinity would not tell, since a job or a webhook may have added to that.
	annotationExcluded = "gpugate.dev/excluded-nodes"
	// maxNeedlessHostnames bounds how far a placeholder grows with the names of nodes that have gone.
	maxNeedlessHostnames = 32
)

// Exclusion names the nodes that the autoscaler must not count on. It is no part of a placeholder's
// name: the node affinity of a gated pod may be narrowed, so further nodes are excluded in place.
type Exclusion struct {
	// Hostnames are in the order in which they were excluded.
	Hostnames []string
	// Preferred is for Karpenter, which ignores a pod that requires anything of a hostname,
	// and holds to a preference while it can buy a node.
	Preferred bool
}

// Exclude returns the exclusion of these nodes, in the form that the autoscaler heeds.
func Exclude(nodes []*corev1.Node, autoscaler v1alpha1.Autoscaler) Exclusion {
	return Exclusion{Hostnames: sets.List(hostnamesOf(nodes)), Preferred: autoscaler == v1alpha1.Karpenter}
}

func hostnamesOf(nodes []*corev1.Node) sets.Set[string] {
	hostnames := sets.New[string]()
	for _, node := range nodes {
		hostnames.Insert(node.Labels[corev1.LabelHostname])
	}
	return hostnames.Delete("")
}

// After returns the exclusion as an extension of that of an earlier signal, which may be nil, so
// that its placeholders can stay. They cannot if they exclude a node that is now allowed.
func (e Exclusion) After(earlier *Signal, allowed []*corev1.Node) Exclusion {
	if earlier == nil {
		return e
	}
	before, now := sets.New(earlier.Excluded.Hostnames...), sets.New(e.Hostnames...)
	added := now.Difference(before)
	if before.Intersection(hostnamesOf(allowed)).Len() > 0 || added.Len() > 0 && before.Difference(now).Len() > maxNeedlessHostnames {
		return e
	}
	e.Hostnames = slices.Concat(earlier.Excluded.Hostnames, sets.List(added))
	return e
}

// Amend returns a copy of an existing placeholder that has the whole exclusion, or
// nil if it excludes other nodes, and so has to be made anew.
func (e Exclusion) Amend(pod *corev1.Pod) *corev1.Pod {
	mark := pod.Annotations[annotationExcluded]
	count, _, _ := strings.Cut(mark, "/")
	has, _ := strconv.Atoi(count) // Any other text fails the comparison with the mark.
	if has < 0 || has > len(e.Hostnames) || mark != e.markOf(has) {
		return nil
	}
	pod = pod.DeepCopy()
	if has < len(e.Hostnames) {
		e.addTo(&pod.Spec, has)
		metav1.SetMetaDataAnnotation(&pod.ObjectMeta, annotationExcluded, e.markOf(len(e.Hostnames)))
	}
	return pod
}

func (e Exclusion) markOf(count int) string {
	if count == 0 {
		return ""
	}
	return fmt.Sprintf("%d/%s", count, names.Hash(e.Preferred, e.Hostnames[:count]))
}

// addTo completes a spec that has the first so many hostnames. A required term may only gain expressions.
func (e Exclusion) addTo(spec *corev1.PodSpec, has int) {
	switch {
	case has == len(e.Hostnames):
	case e.Preferred:
		prefer(spec, hostnameTerm(corev1.NodeSelectorOpNotIn, e.Hostnames))
	default:
		requireOneOf(spec, []corev1.NodeSelectorTerm{hostnameTerm(corev1.NodeSelectorOpNotIn, e.Hostnames[has:])})
	}
}
