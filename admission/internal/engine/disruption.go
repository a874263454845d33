package engine

import (
	"slices"

	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/sets"
)

// disruptionBudgets are by namespace and then by name. They choose among victims, and never
// prevent a preemption: a tenant could keep what it borrowed.
type disruptionBudgets map[string]map[string]*disruptionBudget

type disruptionBudget struct {
	selector labels.Selector
	allowed  int
}

func (b disruptionBudgets) set(object *policyv1.PodDisruptionBudget, exists bool) {
	budgets := b[object.Namespace]
	if budgets == nil {
		budgets = map[string]*disruptionBudget{}
	}
	selector, err := metav1.LabelSelectorAsSelector(object.Spec.Selector)
	put(budgets, object.Name, &disruptionBudget{selector, int(object.Status.DisruptionsAllowed)}, exists && err == nil)
	put(b, object.Namespace, budgets, len(budgets) > 0)
}

// protected returns the candidates that would break a budget, if those before them were evicted too.
func (b disruptionBudgets) protected(candidates []*jobState) sets.Set[*jobState] {
	protected, disrupted := sets.New[*jobState](), map[*disruptionBudget]int{}
	for _, job := range candidates {
		for _, budget := range b[job.namespace] {
			for _, pod := range job.live {
				if !budget.selector.Matches(labels.Set(pod.Labels)) {
					continue
				}
				disrupted[budget]++
				if disrupted[budget] > budget.allowed {
					protected.Insert(job)
				}
			}
		}
	}
	return protected
}

// protectedLast keeps the order among the protected jobs, and among the others.
func protectedLast(candidates []*jobState, protected sets.Set[*jobState]) []*jobState {
	if len(protected) == 0 {
		return candidates
	}
	others := slices.DeleteFunc(slices.Clone(candidates), protected.Has)
	return append(others, slices.DeleteFunc(slices.Clone(candidates), func(job *jobState) bool { return !protected.Has(job) })...)
}
