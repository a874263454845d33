package doctor

import (
	"strings"
	"testing"
	"time"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/gpugate/gpugate/api/v1alpha1"
	"github.com/gpugate/gpugate/internal/autoscalers"
	"github.com/gpugate/gpugate/internal/fixture"
	"github.com/gpugate/gpugate/internal/nodestate"
)

var startupTaints = []corev1.Taint{fixture.StartupTaint}

func TestEachMistakeGivesOneFinding(t *testing.T) {
	shape := func(c *Cluster) *v1alpha1.NodeShape { return c.pools.Items[0].Spec.Node }
	for _, test := range []struct {
		check, want string
		mistake     func(c *Cluster)
	}{
		{"controller", "not installed: queues.gpugate.dev", func(c *Cluster) { c.missingCRDs = []string{"queues.gpugate.dev"} }},
		{"controller", "No controller holds the lease system/gpugate", func(c *Cluster) { c.lease.Spec.RenewTime.Time = now.Add(-time.Hour) }},
		{"controller", "no Queue has a status", func(c *Cluster) { c.lease = nil }},
		{"controller", "gpugate is not installed", func(c *Cluster) { *c = Cluster{} }},
		{"controller", "no Deployment runs a controller", func(c *Cluster) {
			c.lease = nil
			c.queues.Items = nil
		}},
		{"controller", "system/gpugate has no available pod (FailedCreate: over quota)", func(c *Cluster) {
			c.addFailedInstall(corev1.PodStatus{}).Status.Conditions = []appsv1.DeploymentCondition{
				{Type: appsv1.DeploymentReplicaFailure, Status: "True", Reason: "FailedCreate", Message: "over quota"},
			}
		}},
		{"controller", "(Unschedulable: untolerated taint)", func(c *Cluster) {
			c.addFailedInstall(corev1.PodStatus{Conditions: []corev1.PodCondition{
				{Type: corev1.PodScheduled, Status: "False", Reason: "Unschedulable", Message: "untolerated taint"},
			}})
		}},
		{"controller", "(ErrImagePull: not found)", func(c *Cluster) {
			c.addFailedInstall(corev1.PodStatus{ContainerStatuses: []corev1.ContainerStatus{
				{State: corev1.ContainerState{Waiting: &corev1.ContainerStateWaiting{Reason: "ErrImagePull", Message: "not found"}}},
			}})
		}},

		{"policies", "gpugate-hold-jobs is missing", func(c *Cluster) { c.validatingPolicies.Items = c.validatingPolicies.Items[1:] }},
		{"policies", "gpugate-probe is missing", func(c *Cluster) { c.queues.Items, c.validatingPolicies.Items = nil, nil }},
		{"policies", "gpugate-fences is missing", func(c *Cluster) { c.rules[0].Spec.OnGPUFailure = v1alpha1.GPUFailureTaintDevice }},
		{"policies", "gpugate-suspend-jobs has no binding", func(c *Cluster) { c.mutatingBindings.Items = nil }},
		{"policies", "gpugate-hold-jobs has no binding that enforces it", func(c *Cluster) {
			c.validatingBindings.Items[0].Spec.ValidationActions[0] = admissionv1.Warn
		}},

		{"autoscaler", "--startup-taint=readiness.k8s.io/nvidia-gpu-not-ready", func(c *Cluster) { c.setAutoscaler("--startup-taint=other") }},
		{"autoscaler", "(Pod system/ca-a) is not told", func(c *Cluster) {
			c.deployments.Items = nil
			c.addDaemon("ca", running("example.com/tools", "/bin/cluster-autoscaler"), false)
		}},
		{"autoscaler", "runs outside this cluster", func(c *Cluster) { c.deployments.Items = nil }},
		{"autoscaler", "--status-taint=example.com/bad", func(c *Cluster) { c.rules[0].Spec.UnhealthyTaint = &corev1.Taint{Key: "example.com/bad"} }},
		{"autoscaler", "NodePool gpus is not told", func(c *Cluster) { c.addKarpenterPool(nil, nil) }},
		{"autoscaler", "has spec.autoscaler: ClusterAutoscaler, but Karpenter", func(c *Cluster) {
			c.pools.Items[0].Spec.Autoscaler = v1alpha1.ClusterAutoscaler
			c.nodes.Items[0].Labels[autoscalers.LabelNodePool] = "h100"
		}},
		{"autoscaler", "has spec.autoscaler: Karpenter, but ClusterAutoscaler", func(c *Cluster) { c.pools.Items[0].Spec.Autoscaler = v1alpha1.Karpenter }},
		{"autoscaler", "none of Karpenter's NodePools", func(c *Cluster) { c.nodes.Items[0].Labels[autoscalers.LabelNodePool] = "gone" }},
		{"autoscaler", "which of the instance types of NodePool h100", func(c *Cluster) {
			c.nodes.Items[0].Labels[autoscalers.LabelNodePool] = "h100"
			c.autoscalers.NodePools = []*autoscalers.NodePool{{Name: "h100", Labels: map[string]string{"pool": "h100"}}}
		}},
		{"autoscaler", "maxNodes of 6, but node group eks-h100-4f2c has a maximum size of 4", func(c *Cluster) {
			c.pools.Items[0].Spec.MaxNodes = new(int32(6))
			c.autoscalers.NodeGroups = autoscalers.NodeGroups{{Name: "eks-h100-4f2c", Max: 4}}
		}},
		{"autoscaler", gkeDRALabel + "=true", func(c *Cluster) { c.nodes.Items[0].Labels["cloud.google.com/gke-accelerator"] = "nvidia-h100-80gb" }},
		{"autoscaler", "new in 1.35", func(c *Cluster) {
			c.setAutoscaler("--startup-taint="+fixture.StartupTaint.Key, "--max-node-startup-time=30m")
			c.deployments.Items[0].Spec.Template.Spec.Containers[0].Image = "registry.k8s.io/autoscaling/cluster-autoscaler:v1.34.2"
		}},
		{"autoscaler", "ignores preferences", func(c *Cluster) {
			template := running("example.com/karpenter/controller", "--preference-policy=Ignore")
			c.deployments.Items = append(c.deployments.Items, appsv1.Deployment{ObjectMeta: named("karpenter"), Spec: appsv1.DeploymentSpec{Template: template}})
		}},
		{"queues", "admission.placeholders", func(c *Cluster) {
			c.queues.Items[0].Status.Conditions = []metav1.Condition{{Type: v1alpha1.ConditionCanScaleUp, Status: "False", Reason: v1alpha1.ReasonPlaceholdersRefused}}
		}},
		{"autoscaler", "not under taints", func(c *Cluster) { c.addKarpenterPool(startupTaints, startupTaints) }},

		{"tolerations", "system/gpugate-probe reports whether the GPUs work", func(c *Cluster) { c.daemonSets.Items[0].Spec.Template.Spec.Tolerations = nil }},
		{"tolerations", "system/nvidia-driver-daemonset installs the GPU driver", func(c *Cluster) {
			c.daemonSets.Items[1].Spec.Template.Spec.Tolerations = []corev1.Toleration{{Key: fixture.StartupTaint.Key, Value: "another"}}
		}},
		{"tolerations", "does not tolerate " + nodestate.DefaultUnhealthyTaintKey, func(c *Cluster) {
			c.rules[0].Spec.UnhealthyTaint = &corev1.Taint{Key: nodestate.DefaultUnhealthyTaintKey, Effect: corev1.TaintEffectNoSchedule}
			c.daemonSets.Items[1].Spec.Template.Spec.Tolerations = []corev1.Toleration{{Key: fixture.StartupTaint.Key, Operator: corev1.TolerationOpExists}}
		}},
		{"tolerations", "system/plugin advertises the GPUs", func(c *Cluster) {
			c.nodes.Items = nil
			c.addDaemon("plugin", running("nvcr.io/nvidia/k8s-device-plugin:v1"), false)
		}},

		{"probe", "No probe runs on these GPU nodes: b", func(c *Cluster) {
			c.nodes.Items = append(c.nodes.Items, *fixture.Node{Name: "b", GPUs: 1, DevicePlugin: true}.Node())
			c.nodes.Items[2].Labels = nil
		}},
		{"probe", "No probe runs on these GPU nodes: a", func(c *Cluster) {
			c.pods.Items, c.nodes.Items[0].Status.Conditions[1].LastHeartbeatTime = nil, ago(time.Hour)
		}},
		{"probe", "A probe runs on a, but has not written", func(c *Cluster) { c.nodes.Items[0].Status.Conditions[1].LastHeartbeatTime = ago(time.Hour) }},

		{"rules", "Rule nvidia-gpu selects nvidia.com/gpu.present=true", func(c *Cluster) { c.nodes.Items[1].Spec.Taints = startupTaints }},
		{"rules", "nvidia-gpu has Valid=False (TaintConflict): rule other", func(c *Cluster) {
			c.rules[0].Status.Conditions = []metav1.Condition{{Type: v1alpha1.ConditionValid, Status: "False", Reason: v1alpha1.ReasonTaintConflict, Message: "rule other"}}
		}},
		{"rules", "Create a ReadinessRule", func(c *Cluster) { c.nodes.Items[0].Spec.Taints = []corev1.Taint{{Key: startupPrefix + "gpu"}} }},

		{"writers", "DaemonSet system/gpugate-probe and DaemonSet system/npd write", func(c *Cluster) {
			c.addDaemon("npd", running("npd", "--config.custom-plugin-monitor=/config/gpu-ready.json"), true)
		}},
		{"writers", "gpugate-probe and script write nvidia.com/GPUReady on a", func(c *Cluster) {
			c.addWriter("script", 5*time.Minute)
			c.addWriter("gpugate-probe", time.Minute)
		}},

		{"pools", "selects pool=H100, which no node has, while these GPU nodes are in no pool: a", func(c *Cluster) { c.pools.Items[0].Spec.NodeSelector["pool"] = "H100" }},
		{"pools", "its shape is not known", func(c *Cluster) { c.nodes.Items, c.pools.Items[0].Spec.Node = nil, nil }},
		{"pools", "selects on nvidia.com/gpu.product", func(c *Cluster) {
			c.pools.Items[0].Spec.NodeSelector[fixture.GPUProductLabel] = c.nodes.Items[0].Labels[fixture.GPUProductLabel]
		}},
		{"pools", "h100 and GPUPool all both select a", func(c *Cluster) {
			c.pools.Items = append(c.pools.Items, v1alpha1.GPUPool{ObjectMeta: named("all"), Spec: v1alpha1.GPUPoolSpec{NodeSelector: map[string]string{fixture.GPUPresentLabel: "true"}}})
		}},
		{"pools", "several shapes: two sizes", func(c *Cluster) {
			c.pools.Items[0].Status.Conditions = []metav1.Condition{{Type: v1alpha1.ConditionShapeKnown, Reason: v1alpha1.ReasonMixedShapes, Message: "two sizes"}}
		}},
		{"pools", "label zone is missing, not x", func(c *Cluster) { shape(c).Labels["zone"] = "x" }},
		{"pools", "taint gpu:NoSchedule is not declared", func(c *Cluster) { c.nodes.Items[0].Spec.Taints = []corev1.Taint{{Key: "gpu", Effect: "NoSchedule"}} }},
		{"pools", "taint gpu:NoSchedule is missing", func(c *Cluster) { shape(c).Taints = []corev1.Taint{{Key: "gpu", Effect: "NoSchedule"}} }},
		{"pools", "allocatable cpu is 64, not 96", func(c *Cluster) { shape(c).Allocatable["cpu"] = resource.MustParse("96") }},
		{"pools", "allocatable nvidia.com/gpu is 8, not 0", func(c *Cluster) { c.nodes.Items[0].Status.Allocatable[fixture.GPUResource] = resource.MustParse("8") }},
		{"pools", "gpu.nvidia.com publishes 8 devices, not 4", func(c *Cluster) { shape(c).Devices[0].Count = 4 }},
		{"pools", `brand of device gpu-7 is "Nvidia", not "Other"`, func(c *Cluster) {
			shape(c).Devices[0].Attributes["brand"] = v1alpha1.DeviceAttribute{String: new("Other")}
		}},

		{"objects", "Queue research: spec.quotas[0].max", func(c *Cluster) { c.unusable = []string{"Queue research: spec.quotas[0].max"} }},
		{"unlimited", "Queue default is unlimited and open to every namespace", func(c *Cluster) {
			c.validatingBindings.Items = append(c.validatingBindings.Items, admissionv1.ValidatingAdmissionPolicyBinding{
				Spec: admissionv1.ValidatingAdmissionPolicyBindingSpec{PolicyName: "gpugate-require-queue"},
			})
			private, held, child := fixture.Queue("private"), fixture.Queue("held"), fixture.Queue("child")
			private.Spec.NamespaceSelector = &metav1.LabelSelector{MatchLabels: map[string]string{"team": "a"}}
			held.Spec.StopPolicy = v1alpha1.StopHold
			child.Spec.Parent = "research"
			c.queues.Items = append(c.queues.Items, *fixture.Queue("default"), *private, *held, *child)
		}},
		{"queues", "Queue research has Valid=False (ParentNotFound): no org", func(c *Cluster) {
			c.queues.Items[0].Status.Conditions = []metav1.Condition{{Type: "Valid", Status: "False", Reason: v1alpha1.ReasonParentNotFound, Message: "no org"}}
		}},
		{"queues", "Turn that setting on", func(c *Cluster) {
			c.queues.Items[0].Status.Conditions = []metav1.Condition{{Type: v1alpha1.ConditionValid, Status: "False", Reason: v1alpha1.ReasonDisabled}}
		}},
		{"quotas", "DeviceClass gpu.nvidia.com in these Queues, which limit other devices: research.", func(c *Cluster) { c.queues.Items[0].Spec.Quotas[0].DeviceClasses = nil }},
		{"quotas", "DeviceClass mig.nvidia.com in these Queues, which limit other devices: unlimited.", func(c *Cluster) {
			c.queues.Items[1].Spec.Parent = "research"
			c.classes.Items = append(c.classes.Items, *fixture.DeviceClass(fixture.MIGClass))
		}},

		{"workers", "east does not exist. It gets no jobs from these Queues, which name it: research, unlimited.", func(c *Cluster) {
			c.workers.Items, c.queues.Items[0].Spec.Workers = nil, []string{"east"}
		}},
		{"workers", "admission.dispatch.enabled", func(c *Cluster) { c.workers.Items[0].Status.Conditions = nil }},
		{"workers", "-n system create secret generic east", func(c *Cluster) { c.setReachable("False", v1alpha1.ReasonSecretNotFound, "") }},
		{"workers", "Renew the token in Secret system/east", func(c *Cluster) { c.setReachable("False", v1alpha1.ReasonAccessDenied, "") }},
		{"workers", "cannot be reached (Unreachable: refused ^[[2J)", func(c *Cluster) { c.setReachable("False", v1alpha1.ReasonUnreachable, "refused \x1b[2J") }},
	} {
		t.Run(test.check+"/"+test.want, func(t *testing.T) {
			c := healthy()
			test.mistake(c)
			report := c.Examine(now, nil)
			if len(report.Findings) != 1 || report.Findings[0].Check != test.check || report.Findings[0].Fix == "" || !strings.Contains(report.Text(), test.want) {
				t.Errorf("got:\n%s", report.Text())
			}
			if skipped := c.Examine(now, []string{test.check}); len(skipped.Findings) > 0 {
				t.Errorf("with the check skipped:\n%s", skipped.Text())
			}
		})
	}
}

func TestSoundSetUpsGiveNone(t *testing.T) {
	for name, change := range map[string]func(c *Cluster){
		"as it is": func(*Cluster) {},
		"no leader election": func(c *Cluster) {
			c.lease, c.queues.Items[0].Status.Conditions = nil, []metav1.Condition{{Status: "True"}}
		},
		"the probe alone": func(c *Cluster) {
			c.lease = nil
			c.queues.Items = nil
			c.validatingPolicies.Items = c.validatingPolicies.Items[len(admissionPolicies):]
		},
		"before Kubernetes 1.36": func(c *Cluster) { c.canMutate, c.mutatingPolicies.Items = false, nil },
		"no autoscaler":          func(c *Cluster) { c.deployments.Items, c.autoscalers.HasStatus = nil, false },
		"told by prefix":         func(c *Cluster) { c.setAutoscaler("--startup-taint-prefix", "readiness.k8s.io/") },
		"told through a shell": func(c *Cluster) {
			c.setAutoscaler("sh", "-c", `exec /ca --ignore-taint="`+fixture.StartupTaint.Key+`"`)
		},
		"reserved key":      func(c *Cluster) { c.deployments.Items, c.rules[0].Spec.Taint.Key = nil, startupPrefix+"gpu" },
		"Karpenter is told": func(c *Cluster) { c.addKarpenterPool(nil, startupTaints) },
		"daemon of other nodes": func(c *Cluster) {
			windows := running("kube-proxy")
			windows.Spec.NodeSelector = map[string]string{corev1.LabelOSStable: "windows"}
			c.addDaemon("kube-proxy-windows", windows, false)
		},
		"probe just started": func(c *Cluster) {
			node := &c.nodes.Items[0]
			node.CreationTimestamp, node.Spec.Taints, node.Status.Conditions = ago(time.Minute), startupTaints, node.Status.Conditions[:1]
		},
		"second probe is silent": func(c *Cluster) {
			c.addDaemon("metrics", running("x", "gpugate-probe", "run", "--publish=false"), true)
		},
		"writer was replaced": func(c *Cluster) { c.addWriter("old", time.Hour); c.addWriter("new", time.Minute) },
		"pool at zero":        func(c *Cluster) { c.nodes.Items = nil },
		"cordoned node": func(c *Cluster) {
			c.nodes.Items[0].Spec.Taints = []corev1.Taint{{Key: corev1.TaintNodeUnschedulable, Effect: "NoSchedule"}}
		},
		"slice of an old generation": func(c *Cluster) {
			c.slices.Items = append(c.slices.Items, c.slices.Items[0])
			c.slices.Items[1].Spec.Pool.Generation++
		},
		"queue that asks for no nodes": func(c *Cluster) {
			c.queues.Items[0].Status.Conditions = []metav1.Condition{{Type: v1alpha1.ConditionCanScaleUp, Status: "False", Reason: v1alpha1.ReasonDisabled}}
		},
		"worker just added": func(c *Cluster) {
			c.workers.Items[0].CreationTimestamp, c.workers.Items[0].Status.Conditions = ago(time.Second), nil
		},
		"worker being retired": func(c *Cluster) {
			c.queues.Items[1].Spec.Workers = nil
			c.setReachable("False", v1alpha1.ReasonUnreachable, "")
		},
		"class serves the resource": func(c *Cluster) {
			c.queues.Items[0].Spec.Quotas[0].DeviceClasses, c.classes.Items[0].Spec.ExtendedResourceName = nil, new(fixture.GPUResource)
		},
	} {
		t.Run(name, func(t *testing.T) {
			c := healthy()
			change(c)
			if report := c.Examine(now, nil); len(report.Findings) > 0 {
				t.Errorf("got:\n%s", report.Text())
			}
		})
	}
}
