package doctor

import (
	"fmt"
	"slices"
	"strings"
	"time"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"

	"github.com/gpugate/gpugate/api/v1alpha1"
	"github.com/gpugate/gpugate/cmd/gpugate/internal/kube"
)

const reinstall = "Upgrade the Helm release, or run `gpugate manifests | kubectl apply --server-side -f -`."

func checkController(c *Cluster, now time.Time) []Finding {
	if len(c.missingCRDs) > 0 {
		return []Finding{{
			Problem: "These CRDs are not installed: " + strings.Join(c.missingCRDs, ", ") + ".",
			Fix:     "Run `gpugate manifests crds | kubectl apply --server-side -f -`.",
		}}
	}
	if kube.Holder(c.lease, now) != "" {
		return nil
	}
	deployment := c.controllerDeployment()
	var evidence string
	switch {
	case deployment != nil && deployment.Status.AvailableReplicas == 0:
		evidence = fmt.Sprintf("Deployment %s/%s has no available pod%s.", deployment.Namespace, deployment.Name, c.whyUnavailable(deployment))
	case c.lease != nil:
		evidence = fmt.Sprintf("No controller holds the lease %s/%s.", c.lease.Namespace, c.lease.Name)
	case deployment == nil && !c.hasProbeDaemonSet() && !c.hasControllerPolicy():
		return []Finding{{
			Problem: "gpugate is not installed: its CRDs are there, but not its controller, probe or policies.",
			Fix:     "Install the chart. If an install has failed, `helm status gpugate -n kube-system` says why.",
		}}
	// Without --leader-elect, a status is the only sign of a controller.
	case len(c.queues.Items) > 0 && !slices.ContainsFunc(c.queues.Items, func(q v1alpha1.Queue) bool { return len(q.Status.Conditions) > 0 }):
		evidence = fmt.Sprintf("Namespace %s has no controller's lease, and no Queue has a status.", c.controllerNamespace)
	case deployment == nil && len(c.queues.Items) == 0 && (c.hasOwnRules || c.hasControllerPolicy()):
		evidence = fmt.Sprintf("Namespace %s has no controller's lease, and no Deployment runs a controller.", c.controllerNamespace)
	default:
		return nil
	}
	return []Finding{{
		Problem: evidence + " Queued jobs and starting nodes wait until a controller runs.",
		Fix:     fmt.Sprintf("See `kubectl -n %s get pods` and their logs. If it runs elsewhere, pass --controller-namespace.", c.controllerNamespace),
	}}
}

// controllerDeployment returns the Deployment that runs `gpugate controller`, or nil.
func (c *Cluster) controllerDeployment() *appsv1.Deployment {
	i := slices.IndexFunc(c.deployments.Items, func(d appsv1.Deployment) bool { return isController(&d.Spec.Template.Spec) })
	if i < 0 {
		return nil
	}
	return &c.deployments.Items[i]
}

func isController(spec *corev1.PodSpec) bool {
	return slices.ContainsFunc(spec.Containers, func(container corev1.Container) bool {
		return runs(container, "gpugate") && slices.Contains(commandLine(container), "controller")
	})
}

// whyUnavailable quotes, in brackets, what Kubernetes says keeps the controller's pods from running.
func (c *Cluster) whyUnavailable(deployment *appsv1.Deployment) string {
	for _, condition := range deployment.Status.Conditions {
		if condition.Type == appsv1.DeploymentReplicaFailure && condition.Status == corev1.ConditionTrue {
			return fmt.Sprintf(" (%s: %s)", condition.Reason, condition.Message)
		}
	}
	for _, pod := range c.pods.Items {
		if pod.Namespace != deployment.Namespace || !isController(&pod.Spec) {
			continue
		}
		for _, condition := range pod.Status.Conditions {
			if condition.Type == corev1.PodScheduled && condition.Status == corev1.ConditionFalse {
				return fmt.Sprintf(" (%s: %s)", condition.Reason, condition.Message)
			}
		}
		for _, container := range pod.Status.ContainerStatuses {
			if waiting := container.State.Waiting; waiting != nil {
				return fmt.Sprintf(" (%s: %s)", waiting.Reason, waiting.Message)
			}
		}
	}
	return ""
}

func (c *Cluster) hasControllerPolicy() bool {
	return slices.ContainsFunc(admissionPolicies, c.hasValidatingPolicy)
}

func (c *Cluster) hasValidatingPolicy(p policy) bool {
	return slices.ContainsFunc(c.validatingPolicies.Items, func(v admissionv1.ValidatingAdmissionPolicy) bool { return v.Name == p.name })
}

func (c *Cluster) hasProbeDaemonSet() bool {
	return slices.ContainsFunc(c.daemonSets.Items, func(d appsv1.DaemonSet) bool { return publishes(&d.Spec.Template.Spec) })
}

// policy is one of the chart's admission policies. Its binding has the same name.
type policy struct {
	name string
	// without says what can happen when it is missing.
	without string
}

var (
	admissionPolicies = []policy{
		{"gpugate-hold-jobs", "queued jobs can start before they are admitted"},
		{"gpugate-hold-pods", "queued pods can start before they are admitted"},
		{"gpugate-guard-pods", "users can take the gate off their pods"},
		{"gpugate-tickets", "users can write the ledger"},
		{"gpugate-controller", "the controller can create pods in any namespace"},
	}
	mutatingPolicies = []policy{
		{"gpugate-suspend-jobs", "a queued job is refused unless its author suspends it"},
		{"gpugate-gate-pods", "a queued pod is refused unless its author gates it"},
	}
	probePolicy = policy{"gpugate-probe", "one node's probe can change every node's status"}
	fencePolicy = policy{"gpugate-fences", "the controller can taint every device, and evict its pods"}
)

func checkPolicies(c *Cluster, _ time.Time) []Finding {
	var validating, mutating []policy
	if len(c.queues.Items) > 0 {
		validating = slices.Clone(admissionPolicies)
		if c.canMutate {
			mutating = mutatingPolicies
		}
	}
	if c.hasProbeDaemonSet() {
		validating = append(validating, probePolicy)
	}
	if slices.ContainsFunc(c.rules, func(r *v1alpha1.ReadinessRule) bool { return r.Spec.OnGPUFailure == v1alpha1.GPUFailureTaintDevice }) {
		validating = append(validating, fencePolicy)
	}

	var missing []string
	note := func(p policy, exists, bound bool) {
		if !exists {
			missing = append(missing, fmt.Sprintf("%s is missing, so %s", p.name, p.without))
		} else if !bound {
			missing = append(missing, fmt.Sprintf("%s has no binding that enforces it, so %s", p.name, p.without))
		}
	}
	for _, p := range validating {
		note(p, c.hasValidatingPolicy(p),
			slices.ContainsFunc(c.validatingBindings.Items, func(b admissionv1.ValidatingAdmissionPolicyBinding) bool {
				return b.Spec.PolicyName == p.name && slices.Contains(b.Spec.ValidationActions, admissionv1.Deny)
			}))
	}
	for _, p := range mutating {
		note(p,
			slices.ContainsFunc(c.mutatingPolicies.Items, func(m admissionv1.MutatingAdmissionPolicy) bool { return m.Name == p.name }),
			slices.ContainsFunc(c.mutatingBindings.Items, func(b admissionv1.MutatingAdmissionPolicyBinding) bool { return b.Spec.PolicyName == p.name }))
	}
	if len(missing) == 0 {
		return nil
	}
	return []Finding{{Problem: "Admission policy " + strings.Join(missing, "; ") + ".", Fix: reinstall}}
}
