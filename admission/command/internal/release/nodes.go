package release

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/gpugate/gpugate/api/v1alpha1"
	"github.com/gpugate/gpugate/internal/nodestate"
)

// placeholderKinds has each kind before those that it refers to.
var placeholderKinds = []schema.GroupVersionKind{
	{Group: "autoscaling.x-k8s.io", Kind: "ProvisioningRequest"},
	corev1.SchemeGroupVersion.WithKind("Pod"),
	corev1.SchemeGroupVersion.WithKind("PodTemplate"),
	resourcev1.SchemeGroupVersion.WithKind("ResourceClaim"),
	resourcev1.SchemeGroupVersion.WithKind("ResourceClaimTemplate"),
}

// deletePlaceholders returns what it had to leave.
func (r *Releaser) deletePlaceholders(ctx context.Context) []string {
	elsewhere := sets.New[string]()
	for _, kind := range placeholderKinds {
		var ours []*object
		for _, placeholder := range r.list(ctx, kind, client.MatchingLabels{v1alpha1.LabelPlaceholder: "true"}) {
			if placeholder.GetNamespace() == r.ControllerNamespace {
				ours = append(ours, placeholder)
			} else {
				elsewhere.Insert(placeholder.GetNamespace())
			}
		}
		each(ours, func(placeholder *object) { r.delete(ctx, placeholder, "placeholder deleted") })
	}
	var left []string
	for _, namespace := range sets.List(elsewhere) {
		left = append(left, fmt.Sprintf("Namespace %s has objects labelled as placeholders. If the controller ran there,\nrun this again with --controller-namespace=%[1]s.", namespace))
	}
	return left
}

// untaintNodes removes the taints that gpugate has recorded as its own. It returns
// those that gpugate would have lifted, which only their owner can judge.
func (r *Releaser) untaintNodes(ctx context.Context) []string {
	var rules []*v1alpha1.ReadinessRule
	for _, obj := range r.list(ctx, v1alpha1.GroupVersion.WithKind("ReadinessRule")) {
		if rule := new(v1alpha1.ReadinessRule); runtime.DefaultUnstructuredConverter.FromUnstructured(obj.Object, rule) == nil {
			rules = append(rules, rule)
		}
	}
	nodes := r.list(ctx, corev1.SchemeGroupVersion.WithKind("Node"))
	each(nodes, func(node *object) { r.edit(ctx, node, "unhealthy taint removed; its GPUs may be broken", untaint) })
	r.unfenceGPUs(ctx, nodes)

	classifier := nodestate.NewClassifier(rules)
	tainted := map[string][]string{}
	for _, node := range nodes {
		for _, fields := range taintsOf(node) {
			if taint := toTaint(fields); classifier.IsStartupTaint(taint) || classifier.IsUnhealthyTaint(taint) {
				tainted[taint.Key] = append(tainted[taint.Key], node.GetName())
			}
		}
	}
	var left []string
	for _, key := range slices.Sorted(maps.Keys(tainted)) {
		left = append(left, fmt.Sprintf("Some nodes have the taint %s. gpugate did not add it, and without the\n"+
			"controller will not lift it. Take it out of their pool's template, and once their GPUs work:\n  kubectl taint nodes %s %[1]s-", key, strings.Join(tainted[key], " ")))
	}
	return left
}

// unfenceGPUs drops the nodes' records first, from which a controller would make the rules again.
func (r *Releaser) unfenceGPUs(ctx context.Context, nodes []*object) {
	each(nodes, func(node *object) {
		r.edit(ctx, node, "record of failed GPUs removed", func(node *object) {
			dropAnnotation(node, v1alpha1.AnnotationFencedGPUs)
			dropAnnotation(node, v1alpha1.AnnotationHeldBack)
		})
	})
	rules := r.list(ctx, resourcev1.SchemeGroupVersion.WithKind("DeviceTaintRule"), client.MatchingLabels{v1alpha1.LabelFence: "true"})
	each(rules, func(rule *object) { r.delete(ctx, rule, "deleted; its GPU may be broken") })
}

func untaint(node *object) {
	var byRule map[string]string
	if json.Unmarshal([]byte(node.GetAnnotations()[v1alpha1.AnnotationUnhealthyTaints]), &byRule) != nil {
		return
	}
	ours := slices.Collect(maps.Values(byRule))
	others := slices.DeleteFunc(taintsOf(node), func(fields any) bool {
		taint := toTaint(fields)
		// A kubelet may write that annotation, so it is believed only of a taint like those that gpugate adds.
		return slices.Contains(ours, taint.ToString()) && taint.TimeAdded != nil && taint.Effect != corev1.TaintEffectNoExecute
	})
	_ = unstructured.SetNestedSlice(node.Object, others, "spec", "taints") // a Node's spec is a map
	dropAnnotation(node, v1alpha1.AnnotationUnhealthyTaints)
}

func taintsOf(node *object) []any {
	taints, _, _ := unstructured.NestedSlice(node.Object, "spec", "taints")
	return taints
}

func toTaint(fields any) corev1.Taint {
	var taint corev1.Taint
	if fields, ok := fields.(map[string]any); ok {
		_ = runtime.DefaultUnstructuredConverter.FromUnstructured(fields, &taint) // the API server has validated it
	}
	return taint
}
