package kueueimport

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/utils/ptr"

	"github.com/gpugate/gpugate/api/v1alpha1"
)

// assumedHalfLife stands in where Kueue's configuration is not given.
const assumedHalfLife = 24 * time.Hour

// defaultWeight is Kueue's. A Queue's own default is its guarantee.
var defaultWeight = resource.MustParse("1")

func (s *setup) sharesFairly() bool {
	return s.config.FairSharing != nil && ptr.Deref(s.config.FairSharing.Enable, true)
}

func (s *setup) weightOf(m *member) *resource.Quantity {
	if !s.sharesFairly() && !slices.ContainsFunc(m.parent.children, func(sibling *member) bool { return sibling.FairSharing.Weight != nil }) {
		return nil
	}
	return cmp.Or(m.FairSharing.Weight, &defaultWeight)
}

func (im *importer) convertClusterQueue(m *member, spec v1alpha1.QueueSpec) error {
	cq := m.clusterQueue
	if err := cq.validate(); err != nil {
		return fmt.Errorf("%s: %w", m, err)
	}
	if cq.StopPolicy != string(v1alpha1.StopNone) {
		spec.StopPolicy = v1alpha1.StopPolicy(cq.StopPolicy)
	}
	locals := slices.DeleteFunc(slices.Sorted(maps.Keys(im.localQueues)), func(name string) bool { return im.localQueues[name].ClusterQueue != m.name })
	spec.NamespaceSelector = im.namespacesOf(m, locals)
	im.noteClusterQueue(m)

	// These are read only from the Queue that a job names.
	admit := func(spec v1alpha1.QueueSpec) v1alpha1.QueueSpec {
		if cq.QueueingStrategy == "StrictFIFO" {
			spec.Policy = v1alpha1.PolicyBlock
		}
		spec.Preemption.WithinQueue = isOn(cq.Preemption.WithinClusterQueue)
		spec.Preemption.Reclaim = isOn(cq.Preemption.ReclaimWithinCohort) && m.parent != nil
		wait := im.config.WaitForPodsReady
		spec.WaitForPodsScheduled = wait != nil && ptr.Deref(wait.Enable, true) && wait.BlockAdmission
		spec.ScaleUp = im.scaleUpOf(m)
		return spec
	}
	if cq.AdmissionScope.AdmissionMode == "UsageBasedAdmissionFairSharing" && len(locals) > 0 {
		im.splitByLocalQueue(m, spec, admit(v1alpha1.QueueSpec{Parent: m.queueName}), locals)
		return nil
	}
	origin := m.String()
	for _, name := range locals {
		origin += "\n# LocalQueue " + name
		im.noteDefault(name, m.queueName)
		if policy := im.localQueues[name].StopPolicy; policy != "" && policy != string(v1alpha1.StopNone) {
			im.note("LocalQueue", name, "stopPolicy is left out: a Queue stops for all of its namespaces")
		}
	}
	im.add(m.queueName, origin, admit(spec))
	return nil
}

// splitByLocalQueue gives each LocalQueue a Queue of its own, since past use counts only among Queues.
func (im *importer) splitByLocalQueue(m *member, parent, child v1alpha1.QueueSpec, locals []string) {
	parent.FairShare.HalfLife = im.config.AdmissionFairSharing.UsageHalfLifeTime
	if parent.FairShare.HalfLife == nil {
		parent.FairShare.HalfLife = &metav1.Duration{Duration: assumedHalfLife}
		im.note(m.kind, m.name, "fairShare.halfLife is a guess: set it to the usageHalfLifeTime of Kueue's configuration")
	}
	im.note(m.kind, m.name, "for admissionScope, each LocalQueue has a Queue below this one; queueingStrategy and withinClusterQueue hold within each, and not among them")
	im.add(m.queueName, m.String(), parent)
	for _, name := range locals {
		local := im.localQueues[name]
		namespace, _, _ := strings.Cut(name, "/")
		child.NamespaceSelector = &metav1.LabelSelector{MatchLabels: map[string]string{corev1.LabelMetadataName: namespace}}
		child.Weight = cmp.Or(local.FairSharing.Weight, &defaultWeight)
		child.StopPolicy = v1alpha1.StopPolicy(local.StopPolicy)
		queueName := im.freeName(strings.Replace(name, "/", "-", 1), "localqueue")
		im.add(queueName, "LocalQueue "+name, child)
		im.noteDefault(name, queueName)
	}
}

// namespacesOf admits those that the selector picks and that have a LocalQueue. With no
// LocalQueue in the whole input, it goes by the selector alone.
func (im *importer) namespacesOf(m *member, locals []string) *metav1.LabelSelector {
	selector := m.clusterQueue.NamespaceSelector.DeepCopy()
	nobody := &metav1.LabelSelector{MatchExpressions: []metav1.LabelSelectorRequirement{{Key: corev1.LabelMetadataName, Operator: metav1.LabelSelectorOpDoesNotExist}}}
	switch {
	case selector == nil:
		im.note(m.kind, m.name, "it has no namespaceSelector, so as in Kueue no namespace may use it")
		return nobody
	case len(im.localQueues) == 0:
		return selector
	case len(locals) == 0:
		im.note(m.kind, m.name, "no LocalQueue names it, so as in Kueue no namespace may use it")
		return nobody
	}
	namespaces := sets.New[string]()
	for _, name := range locals {
		namespace, _, _ := strings.Cut(name, "/")
		namespaces.Insert(namespace)
	}
	selector.MatchExpressions = append(selector.MatchExpressions,
		metav1.LabelSelectorRequirement{Key: corev1.LabelMetadataName, Operator: metav1.LabelSelectorOpIn, Values: sets.List(namespaces)})
	return selector
}

// scaleUpOf takes over the first check that makes ProvisioningRequests.
func (im *importer) scaleUpOf(m *member) (policy v1alpha1.ScaleUpPolicy) {
	rules := slices.Clone(m.clusterQueue.AdmissionChecksStrategy.AdmissionChecks)
	for _, name := range m.clusterQueue.AdmissionChecks {
		rules = append(rules, checkRule{Name: name})
	}
	for _, rule := range rules {
		check := ptr.Deref(im.checks[rule.Name], admissionCheck{})
		config := im.requestConfigs[check.Parameters.Name]
		switch {
		case check.ControllerName == "kueue.x-k8s.io/multikueue":
			im.note(m.kind, m.name, "the MultiKueue admission check %s is left out: create WorkerClusters, and list them in the Queue's workers", rule.Name)
		case check.ControllerName != "kueue.x-k8s.io/provisioning-request" || config == nil || policy.Method != "":
			im.note(m.kind, m.name, "the admission check %s has no counterpart, and jobs start without it", rule.Name)
		default:
			policy = v1alpha1.ScaleUpPolicy{Method: v1alpha1.ScaleUpProvisioningRequest, ProvisioningClassName: config.ProvisioningClassName, Parameters: config.Parameters}
			im.note(m.kind, m.name, "the admission check %s becomes scaleUp, which keeps only the class and parameters, and asks only when a job lacks nodes, of any flavor", rule.Name)
		}
	}
	return policy
}

func isOn(policy string) bool { return policy != "" && policy != "Never" }

// validate refuses what Kueue would, where to go on would change a policy without a word.
func (cq *clusterQueue) validate() error {
	for _, field := range []struct {
		name, value string
		allowed     []string
	}{
		{"queueingStrategy", cq.QueueingStrategy, []string{"BestEffortFIFO", "StrictFIFO"}},
		{"stopPolicy", cq.StopPolicy, []string{"None", "Hold", "HoldAndDrain"}},
		{"preemption.withinClusterQueue", cq.Preemption.WithinClusterQueue, []string{"Never", "LowerPriority", "LowerOrNewerEqualPriority"}},
		{"preemption.reclaimWithinCohort", cq.Preemption.ReclaimWithinCohort, []string{"Never", "LowerPriority", "Any"}},
		{"admissionScope.admissionMode", cq.AdmissionScope.AdmissionMode, []string{"UsageBasedAdmissionFairSharing", "NoAdmissionFairSharing"}},
	} {
		if field.value != "" && !slices.Contains(field.allowed, field.value) {
			return fmt.Errorf("spec.%s is %q, and must be one of %s", field.name, field.value, strings.Join(field.allowed, ", "))
		}
	}
	if _, err := metav1.LabelSelectorAsSelector(cq.NamespaceSelector); err != nil {
		return fmt.Errorf("spec.namespaceSelector: %w", err)
	}
	return nil
}
