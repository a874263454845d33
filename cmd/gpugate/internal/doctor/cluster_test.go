package doctor

import (
	"slices"
	"time"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	appsv1 "k8s.io/api/apps/v1"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/gpugate/gpugate/api/v1alpha1"
	"github.com/gpugate/gpugate/internal/autoscalers"
	"github.com/gpugate/gpugate/internal/fixture"
)

var now = time.Unix(1e9, 0)

func ago(d time.Duration) metav1.Time { return metav1.NewTime(now.Add(-d)) }

func named(name string) metav1.ObjectMeta { return metav1.ObjectMeta{Name: name, Namespace: "system"} }

func running(image string, command ...string) corev1.PodTemplateSpec {
	return corev1.PodTemplateSpec{Spec: corev1.PodSpec{Containers: []corev1.Container{{Image: image, Command: command}}}}
}

// healthy returns a cluster that uses every feature, with no mistake.
func healthy() *Cluster {
	c := &Cluster{controllerNamespace: "system", canMutate: true, autoscalers: autoscalers.State{HasStatus: true}, rules: []*v1alpha1.ReadinessRule{fixture.ReadinessRule()}}
	c.lease = &coordinationv1.Lease{ObjectMeta: named("gpugate"), Spec: coordinationv1.LeaseSpec{HolderIdentity: new("a"), RenewTime: new(metav1.NewMicroTime(now))}}
	c.queues.Items = []v1alpha1.Queue{*fixture.Queue("research", fixture.MaxGPUs(8)), *fixture.Queue("unlimited")}
	c.classes.Items = []resourcev1.DeviceClass{*fixture.DeviceClass(fixture.GPUClass), *fixture.DeviceClass("compute-domain-default-channel.nvidia.com")}
	c.pools.Items = []v1alpha1.GPUPool{{ObjectMeta: named("h100"), Spec: v1alpha1.GPUPoolSpec{
		NodeSelector: map[string]string{"pool": "h100"},
		Node: &v1alpha1.NodeShape{
			Labels:      map[string]string{fixture.GPUPresentLabel: "true"},
			Allocatable: corev1.ResourceList{"cpu": resource.MustParse("62"), "memory": resource.MustParse("500Gi")},
			Devices: []v1alpha1.DeviceGroup{{
				Driver: fixture.GPUDriver, Count: 8,
				Attributes: map[resourcev1.QualifiedName]v1alpha1.DeviceAttribute{"gpu.nvidia.com/type": {String: new("gpu")}},
				Capacity:   map[resourcev1.QualifiedName]resourcev1.DeviceCapacity{"memory": {Value: resource.MustParse("80Gi")}},
			}},
		},
	}}}
	c.queues.Items[1].Spec.Workers = []string{"east"}
	c.workers.Items = []v1alpha1.WorkerCluster{*fixture.WorkerCluster("east")}
	c.setReachable(metav1.ConditionTrue, v1alpha1.ReasonConnected, "")
	c.addNode(fixture.Node{Name: "a", GPUs: 8, Labels: map[string]string{"pool": "h100"}})
	c.nodes.Items = append(c.nodes.Items, *fixture.Node{Name: "cpu"}.Node())
	c.addDaemon("gpugate-probe", running("example.com/gpugate", "gpugate-probe", "run"), true)
	c.addDaemon("nvidia-driver-daemonset", running("nvcr.io/nvidia/driver:580"), true)
	c.addDaemon("log-shipper", running("example.com/logs"), false)
	c.setAutoscaler("./cluster-autoscaler", "--startup-taint="+fixture.StartupTaint.Key)

	for _, p := range slices.Concat(admissionPolicies, []policy{probePolicy}) {
		c.validatingPolicies.Items = append(c.validatingPolicies.Items, admissionv1.ValidatingAdmissionPolicy{ObjectMeta: named(p.name)})
		c.validatingBindings.Items = append(c.validatingBindings.Items, admissionv1.ValidatingAdmissionPolicyBinding{
			Spec: admissionv1.ValidatingAdmissionPolicyBindingSpec{PolicyName: p.name, ValidationActions: []admissionv1.ValidationAction{admissionv1.Deny}},
		})
	}
	for _, p := range mutatingPolicies {
		c.mutatingPolicies.Items = append(c.mutatingPolicies.Items, admissionv1.MutatingAdmissionPolicy{ObjectMeta: named(p.name)})
		c.mutatingBindings.Items = append(c.mutatingBindings.Items, admissionv1.MutatingAdmissionPolicyBinding{
			Spec: admissionv1.MutatingAdmissionPolicyBindingSpec{PolicyName: p.name},
		})
	}
	return c
}

// addNode adds a node whose probe has just passed.
func (c *Cluster) addNode(description fixture.Node) *corev1.Node {
	node := description.Node()
	node.CreationTimestamp = ago(time.Hour)
	node.Status.Conditions = append(node.Status.Conditions, corev1.NodeCondition{Type: v1alpha1.ConditionGPUReady, Status: corev1.ConditionTrue, LastHeartbeatTime: ago(time.Minute)})
	c.nodes.Items = append(c.nodes.Items, *node)
	for _, slice := range description.Slices() {
		c.slices.Items = append(c.slices.Items, *slice)
	}
	return &c.nodes.Items[len(c.nodes.Items)-1]
}

// addDaemon adds a DaemonSet and its pod on node a.
func (c *Cluster) addDaemon(name string, template corev1.PodTemplateSpec, tolerant bool) {
	if tolerant {
		template.Spec.Tolerations = []corev1.Toleration{{Operator: corev1.TolerationOpExists}}
	}
	c.daemonSets.Items = append(c.daemonSets.Items, appsv1.DaemonSet{ObjectMeta: named(name), Spec: appsv1.DaemonSetSpec{Template: template}})
	pod := corev1.Pod{ObjectMeta: named(name + "-a"), Spec: template.Spec, Status: corev1.PodStatus{Phase: corev1.PodRunning}}
	pod.Spec.NodeName, pod.OwnerReferences = "a", []metav1.OwnerReference{{Kind: "DaemonSet", Name: name, Controller: new(true)}}
	c.pods.Items = append(c.pods.Items, pod)
}

func (c *Cluster) setReachable(status metav1.ConditionStatus, reason, message string) {
	c.workers.Items[0].Status.Conditions = []metav1.Condition{{Type: v1alpha1.ConditionReachable, Status: status, Reason: reason, Message: message}}
}

func (c *Cluster) setAutoscaler(command ...string) {
	c.deployments.Items = []appsv1.Deployment{{ObjectMeta: named("ca"), Spec: appsv1.DeploymentSpec{Template: running("example.com/cluster-autoscaler:v1", command...)}}}
}

func (c *Cluster) addWriter(manager string, age time.Duration) {
	c.nodes.Items[0].ManagedFields = append(c.nodes.Items[0].ManagedFields, metav1.ManagedFieldsEntry{
		Manager: manager, Time: new(ago(age)),
		FieldsV1: metav1.NewFieldsV1(`{"f:status":{"f:conditions":{"k:{\"type\":\"nvidia.com/GPUReady\"}":{"f:reason":{}}}}}`),
	})
}

func (c *Cluster) addKarpenterPool(taints, startupTaints []corev1.Taint) {
	c.autoscalers.NodePools = append(c.autoscalers.NodePools, &autoscalers.NodePool{Name: "gpus", Taints: taints, StartupTaints: startupTaints})
	c.addNode(fixture.Node{Name: "k", GPUs: 8, Labels: map[string]string{"karpenter.sh/nodepool": "gpus"}, Taints: []corev1.Taint{fixture.StartupTaint}})
}

// addFailedInstall adds a controller that has never run, and whose pod has that status.
func (c *Cluster) addFailedInstall(status corev1.PodStatus) *appsv1.Deployment {
	template := running("example.com/gpugate", "gpugate", "controller")
	c.lease = nil
	c.queues.Items = nil
	c.pods.Items = append(c.pods.Items, corev1.Pod{ObjectMeta: named("gpugate-a"), Spec: template.Spec, Status: status})
	c.deployments.Items = append(c.deployments.Items, appsv1.Deployment{ObjectMeta: named("gpugate"), Spec: appsv1.DeploymentSpec{Template: template}})
	return &c.deployments.Items[len(c.deployments.Items)-1]
}
