package doctor

import (
	"fmt"
	"slices"
	"strings"
	"time"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	resourcev1 "k8s.io/api/resource/v1"
	"k8s.io/utils/ptr"

	"github.com/gpugate/gpugate/api/v1alpha1"
	"github.com/gpugate/gpugate/cmd/gpugate/internal/kube"
	"github.com/gpugate/gpugate/internal/stored"
)

// checkQueues passes on what the controller has found.
func checkQueues(c *Cluster, _ time.Time) []Finding {
	var findings []Finding
	for _, queue := range c.queues.Items {
		for _, fault := range kube.Faults(&queue) {
			if stored.Fault(&queue) != "" && fault.Reason == v1alpha1.ReasonInvalid {
				continue // checkObjects has it
			}
			fix := fmt.Sprintf("Create what it names, or correct it with `kubectl edit queues.gpugate.dev %s`.", queue.Name)
			switch fault.Reason {
			case v1alpha1.ReasonDisabled:
				fix = "Turn that setting on, under admission in the chart's values."
			case v1alpha1.ReasonPlaceholdersRefused:
				fix = "Meet the policy with the chart's values under admission.placeholders, or exempt the pods labelled " + v1alpha1.LabelPlaceholder + " from it."
			}
			findings = append(findings, Finding{Problem: fmt.Sprintf("Queue %s has %s=False (%s): %s", queue.Name, fault.Type, fault.Reason, fault.Message), Fix: fix})
		}
	}
	return findings
}

// checkQuotas looks for ways around a limit on devices. A queue with no such
// limit is unlimited on purpose.
func checkQuotas(c *Cluster, _ time.Time) []Finding {
	leaky := map[string][]string{}
	for _, path := range c.leafPaths() {
		var quotas []v1alpha1.Quota
		for _, queue := range path {
			quotas = append(quotas, queue.Spec.Quotas...)
		}
		if !slices.ContainsFunc(quotas, limitsDevices) {
			continue
		}
		for _, class := range c.classes.Items {
			// A ComputeDomain's channels join GPUs, and are not scarce themselves.
			if !strings.HasPrefix(class.Name, "compute-domain-") && !slices.ContainsFunc(quotas, func(q v1alpha1.Quota) bool { return counts(q, &class) }) {
				leaky[class.Name] = append(leaky[class.Name], path[0].Name)
			}
		}
	}
	var findings []Finding
	for _, class := range c.classes.Items {
		if queues := leaky[class.Name]; len(queues) > 0 {
			findings = append(findings, Finding{
				Problem: fmt.Sprintf("No quota counts DeviceClass %s in these Queues, which limit other devices: %s. Jobs there can claim any number of its devices.", class.Name, some(queues)),
				Fix:     fmt.Sprintf("Add %s to the deviceClasses of a quota. To leave it unlimited, give it a quota with no max.", class.Name),
			})
		}
	}
	return findings
}

// checkUnlimited finds the Queues that undo requireQueue, since anyone may name them.
func checkUnlimited(c *Cluster, _ time.Time) []Finding {
	if !slices.ContainsFunc(c.validatingBindings.Items, func(b admissionv1.ValidatingAdmissionPolicyBinding) bool {
		return b.Spec.PolicyName == "gpugate-require-queue"
	}) {
		return nil
	}
	var findings []Finding
	for _, path := range c.leafPaths() {
		if name := path[0].Name; !slices.ContainsFunc(path, restricts) {
			findings = append(findings, Finding{
				Problem: fmt.Sprintf("requireQueue is on, but Queue %s is unlimited and open to every namespace. Anyone can pass their quota by naming it.", name),
				Fix:     fmt.Sprintf("With `kubectl edit queues.gpugate.dev %s`, give it a max for GPUs or a namespaceSelector. Or set stopPolicy: Hold, and delete it once its jobs have ended.", name),
			})
		}
	}
	return findings
}

// restricts reports whether a queue limits who gets devices or how many, or leaves that to Kueue or to workers.
func restricts(queue *v1alpha1.Queue) bool {
	spec := &queue.Spec
	selector := spec.NamespaceSelector
	return selector != nil && len(selector.MatchLabels)+len(selector.MatchExpressions) > 0 ||
		spec.StopPolicy == v1alpha1.StopHold || spec.StopPolicy == v1alpha1.StopHoldAndDrain ||
		len(spec.Kueue.ClusterQueues)+len(spec.Workers) > 0 ||
		slices.ContainsFunc(spec.Quotas, func(quota v1alpha1.Quota) bool { return quota.Max != nil && limitsDevices(quota) })
}

// leafPaths returns each queue that takes jobs, followed by its parents, which may form a cycle.
func (c *Cluster) leafPaths() [][]*v1alpha1.Queue {
	byName, parents := map[string]*v1alpha1.Queue{}, map[string]bool{}
	for i, queue := range c.queues.Items {
		byName[queue.Name] = &c.queues.Items[i]
		parents[queue.Spec.Parent] = true
	}
	var paths [][]*v1alpha1.Queue
	for _, leaf := range c.queues.Items {
		if parents[leaf.Name] {
			continue
		}
		var path []*v1alpha1.Queue
		for queue := byName[leaf.Name]; queue != nil && !slices.Contains(path, queue); queue = byName[queue.Spec.Parent] {
			path = append(path, queue)
		}
		paths = append(paths, path)
	}
	return paths
}

func limitsDevices(quota v1alpha1.Quota) bool {
	return (quota.Max != nil || quota.Min != nil) && (len(quota.DeviceClasses) > 0 || strings.Contains(quota.Resource, "/"))
}

func counts(quota v1alpha1.Quota, class *resourcev1.DeviceClass) bool {
	return slices.Contains(quota.DeviceClasses, class.Name) || quota.Resource == ptr.Deref(class.Spec.ExtendedResourceName, "") ||
		quota.Resource == resourcev1.ResourceDeviceClassPrefix+class.Name
}
