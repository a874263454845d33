package e2e

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/gpugate/gpugate/api/v1alpha1"
	"github.com/gpugate/gpugate/internal/fixture"
	"github.com/gpugate/gpugate/internal/testenv"
	"github.com/gpugate/gpugate/sandbox"
)

func TestScaleUpFromZeroForEveryKindOfRequest(t *testing.T) {
	const nic = "nic.example.com"
	var (
		gpus   = fixture.Node{GPUs: 8}
		slices = map[string]int{"1g.10gb": 7}
	)
	type options = []fixture.JobOption
	tests := []struct {
		name    string
		node    fixture.Node
		objects []client.Object
		jobs    int
		job     options
		want    int
	}{
		{name: "small jobs share a node", node: gpus, objects: []client.Object{fixture.GPUTemplate(2)},
			jobs: 5, job: options{fixture.GPUs(2)}, want: 2},
		{name: "seven MIG claims", node: fixture.Node{MIG: slices},
			objects: []client.Object{fixture.DeviceClass(fixture.MIGClass),
				fixture.ClaimTemplate("slice", fixture.MIGClass, 1, `device.attributes["gpu.nvidia.com"].profile == "1g.10gb"`)},
			jobs: 7, job: options{fixture.FromTemplate("slice")}, want: 1},
		{name: "seven MIG slices of a device plugin", node: fixture.Node{MIG: slices, DevicePlugin: true},
			jobs: 7, job: options{fixture.Limit("nvidia.com/mig-1g.10gb", "1")}, want: 1},
		{name: "a device plugin", node: fixture.Node{GPUs: 8, DevicePlugin: true},
			job: options{fixture.Pods(3), fixture.Limit(fixture.GPUResource, "4")}, want: 2},
		{name: "one named claim for all pods", node: gpus, objects: []client.Object{fixture.Claim("shared", fixture.GPUClass, 8)},
			job: options{fixture.Pods(3), fixture.NamedClaim("shared")}, want: 1},
		{name: "another driver's device", node: fixture.Node{GPUs: 8, OtherDevices: map[string]int{nic: 1}},
			objects: []client.Object{fixture.GPUTemplate(1), fixture.DeviceClass(nic), fixture.ClaimTemplate("nic", nic, 1)},
			job:     options{fixture.Pods(2), fixture.GPUs(1), fixture.FromTemplate("nic")}, want: 2},
		{name: "a label that only booted nodes have", node: gpus,
			job: options{fixture.GPUs(8), fixture.OnNodes(fixture.GPUProductLabel, "NVIDIA-H100-80GB-HBM3")}, want: 1},
		{name: "a tainted pool", node: fixture.Node{GPUs: 8, Taints: []corev1.Taint{{Key: "team", Value: "a", Effect: corev1.TaintEffectNoSchedule}}},
			job: options{fixture.GPUs(8), func(job *batchv1.Job) {
				job.Spec.Template.Spec.Tolerations = []corev1.Toleration{{Key: "team", Value: "a"}}
			}}, want: 1},
	}
	for _, test := range tests {
		t.Run(test.name, func(t *testing.T) {
			pool := fixture.Pool{Name: "right", Node: test.node, JoinAfter: fixture.Forever}
			wrong := fixture.Pool{Name: "a-cpu", Node: fixture.Node{CPU: "8"}}
			f := farm{pools: []fixture.Pool{wrong, pool}, objects: test.objects}.start(t)
			var jobs []*batchv1.Job
			for i := range max(test.jobs, 1) {
				jobs = append(jobs, fixture.Job(fmt.Sprint("job-", i), test.job...))
				f.Create(jobs[i])
			}
			f.WaitForReason(jobs[len(jobs)-1], v1alpha1.ReasonScalingUp)
			f.letBoot(pool)
			f.expectRunning(jobs...)
			f.expectNoSignal()
			f.expectBought(purchases{"right": test.want})
		})
	}
}

func TestScaleUpForAnExtendedResourceThatDRAServes(t *testing.T) {
	withAndWithoutGPUPool(t, func(t *testing.T, undeclared bool) {
		f := farm{pools: []fixture.Pool{gpuPool("h100", oneWarmNode)}, undeclared: undeclared}.start(t)
		class := fixture.DeviceClass(fixture.GPUClass)
		f.Update(class, func() { class.Spec.ExtendedResourceName = new(fixture.GPUResource) })
		stored := fixture.DeviceClass(fixture.GPUClass)
		if f.Get(stored); stored.Spec.ExtendedResourceName == nil {
			t.Skip("DRA serves extended resources from Kubernetes 1.36")
		}
		f.occupy()
		job := fixture.Job("train", fixture.Pods(3), fixture.Limit(fixture.GPUResource, "8"))
		f.Create(job)
		f.expectRunning(job)
		f.expectBought(purchases{"h100": 3})
	})
}

func TestScaleUpLearnsAShapeThatOutlivesItsNodes(t *testing.T) {
	pool := gpuPool("h200", oneWarmNode, func(p *fixture.Pool) { p.Node.Product = "NVIDIA H200" })
	other := gpuPool("a-h100")
	learning, unknown := pool.GPUPool(), other.GPUPool()
	learning.Spec.Node, unknown.Spec.Node = nil, nil
	template := fixture.ClaimTemplate("h200", fixture.GPUClass, 8, `device.attributes["gpu.nvidia.com"].productName == "NVIDIA H200"`)
	f := farm{pools: []fixture.Pool{other, pool}, undeclared: true, objects: []client.Object{learning, unknown, template}}.start(t)
	expectShape := func(pool *v1alpha1.GPUPool, reason string) {
		t.Helper()
		testenv.Eventually(t, func() error {
			f.Get(pool)
			if c := meta.FindStatusCondition(pool.Status.Conditions, v1alpha1.ConditionShapeKnown); c == nil || c.Reason != reason {
				return fmt.Errorf("pool %s has the condition %v, want %s", pool.Name, c, reason)
			}
			return nil
		})
	}
	expectShape(learning, v1alpha1.ReasonLearned)
	expectShape(unknown, v1alpha1.ReasonNoShape)

	// The pool shrinks to zero, and then both gpugate and the autoscaler forget it.
	f.stopAutoscaler()
	stop := f.Autoscale(sandbox.AutoscalerOptions{ScaleDownAfter: time.Second})
	testenv.Eventually(t, func() error { return testenv.Equal("nodes", len(f.PoolNodes(pool)), 0) })
	stop()
	f.Autoscale(f.autoscaler)
	f.crashController()

	job := fixture.Job("train", fixture.Pods(2), fixture.FromTemplate("h200"), fixture.OnNodes(fixture.GPUProductLabel, "NVIDIA-H200"))
	f.Create(job)
	f.expectRunning(job)
	f.expectBought(purchases{"h200": 2})

	f.AddNodes(fixture.Node{Name: "odd", GPUs: 4, Labels: learning.Spec.NodeSelector})
	expectShape(learning, v1alpha1.ReasonMixedShapes)
}

// zonalFarm has one GPUPool for two node groups of at most 3, and tries the west first.
func zonalFarm(change func(*v1alpha1.GPUPoolSpec)) farm {
	inZone := func(zone string) fixture.Pool {
		return gpuPool("h100-"+zone, func(p *fixture.Pool) {
			p.Labels = map[string]string{"gpu": "h100", corev1.LabelTopologyZone: zone}
			p.Max = 3
		})
	}
	pool := gpuPool("h100").GPUPool()
	pool.Spec.NodeSelector = map[string]string{"gpu": "h100"}
	pool.Spec.Domains = map[string][]string{corev1.LabelTopologyZone: {"west", "east"}}
	change(&pool.Spec)
	return farm{pools: []fixture.Pool{inZone("east"), inZone("west")}, undeclared: true, objects: []client.Object{pool}}
}

func TestScaleUpKeepsAGangInOneZone(t *testing.T) {
	f := zonalFarm(func(*v1alpha1.GPUPoolSpec) {}).start(t)
	job := wholeNodeJob("train", 3, fixture.Annotate(v1alpha1.AnnotationRequireSame, corev1.LabelTopologyZone))
	f.Create(job)
	f.expectRunning(job)
	f.expectBought(purchases{"h100-west": 3})
}

func TestScaleUpPlaceholdersCarryOnlySchedulingNeeds(t *testing.T) {
	const secret = "s3cret"
	template := fixture.ClaimTemplate(secret, fixture.GPUClass, 2)
	template.Spec.Spec.Devices.Config = []resourcev1.DeviceClaimConfiguration{{DeviceConfiguration: resourcev1.DeviceConfiguration{
		Opaque: &resourcev1.OpaqueDeviceConfiguration{Driver: fixture.GPUDriver, Parameters: runtime.RawExtension{Raw: []byte(`{"key":"` + secret + `"}`)}},
	}}}
	pool := gpuPool("h100", oneWarmNode, machinesHeld)
	f := farm{pools: []fixture.Pool{pool}, undeclared: true, objects: []client.Object{template}}.start(t)
	f.occupy()
	namespace := fixture.Namespace(fixture.SystemNamespace)
	f.Update(namespace, func() { namespace.Labels["pod-security.kubernetes.io/enforce"] = "restricted" })
	defer f.Update(namespace, func() { delete(namespace.Labels, "pod-security.kubernetes.io/enforce") })

	job := fixture.Job("train", fixture.Pods(2), fixture.FromTemplate(secret), fixture.AnnotatePods("note", secret), func(job *batchv1.Job) {
		job.Spec.Template.Labels = map[string]string{"team": secret}
		spec := &job.Spec.Template.Spec
		spec.ServiceAccountName = secret
		spec.ImagePullSecrets = []corev1.LocalObjectReference{{Name: secret}}
		spec.Volumes = []corev1.Volume{{Name: secret, VolumeSource: corev1.VolumeSource{Secret: &corev1.SecretVolumeSource{SecretName: secret}}}}
		container := &spec.Containers[0]
		container.Image, container.Command, container.Env = secret, []string{secret}, []corev1.EnvVar{{Name: "TOKEN", Value: secret}}
		container.SecurityContext = &corev1.SecurityContext{Privileged: new(true)}
		// Both pods' GPUs fit on one node, but their port does not.
		container.Ports = []corev1.ContainerPort{{ContainerPort: 29500, HostPort: 29500}}
	})
	f.Create(job)
	f.expectBought(purchases{"h100": 2})

	var templates resourcev1.ResourceClaimTemplateList
	f.List(&templates, client.InNamespace(fixture.SystemNamespace))
	placeholders := f.expectPlaceholders(2)
	if sent, _ := json.Marshal([]any{placeholders, templates}); strings.Contains(string(sent), secret) || len(templates.Items) != 1 {
		t.Errorf("want one claim template and nothing of the job's own, got %s", sent)
	}
	for _, pod := range placeholders {
		if pod.Namespace != fixture.SystemNamespace || len(pod.Spec.SchedulingGates) == 0 {
			t.Errorf("placeholder %s/%s has the gates %v", pod.Namespace, pod.Name, pod.Spec.SchedulingGates)
		}
	}
	f.letBoot(pool)
	f.expectRunning(job)
	f.expectBought(purchases{"h100": 2})
}

func TestScaleUpBuysInTheZoneOfABoundVolume(t *testing.T) {
	size := corev1.ResourceList{corev1.ResourceStorage: resource.MustParse("1Gi")}
	modes := []corev1.PersistentVolumeAccessMode{corev1.ReadWriteMany}
	volume := &corev1.PersistentVolume{ObjectMeta: metav1.ObjectMeta{Name: "data"}, Spec: corev1.PersistentVolumeSpec{
		Capacity: size, AccessModes: modes,
		PersistentVolumeSource: corev1.PersistentVolumeSource{NFS: &corev1.NFSVolumeSource{Server: "nfs.invalid", Path: "/"}},
		NodeAffinity: &corev1.VolumeNodeAffinity{Required: &corev1.NodeSelector{NodeSelectorTerms: []corev1.NodeSelectorTerm{{
			MatchExpressions: []corev1.NodeSelectorRequirement{{Key: corev1.LabelTopologyZone, Operator: corev1.NodeSelectorOpIn, Values: []string{"west"}}},
		}}}},
	}}
	claim := &corev1.PersistentVolumeClaim{
		ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: "data", Annotations: map[string]string{"pv.kubernetes.io/bind-completed": "yes"}},
		Spec:       corev1.PersistentVolumeClaimSpec{VolumeName: "data", AccessModes: modes, Resources: corev1.VolumeResourceRequirements{Requests: size}},
	}
	var pools []fixture.Pool
	for _, zone := range []string{"east", "west"} {
		pools = append(pools, gpuPool(zone, func(p *fixture.Pool) { p.Labels = map[string]string{corev1.LabelTopologyZone: zone} }))
	}
	f := farm{pools: pools, objects: []client.Object{volume, claim}}.start(t)
	f.UpdateStatus(claim, func() { claim.Status.Phase = corev1.ClaimBound })
	job := wholeNodeJob("train", 1, func(job *batchv1.Job) {
		job.Spec.Template.Spec.Volumes = []corev1.Volume{{Name: "data", VolumeSource: corev1.VolumeSource{
			PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{ClaimName: "data"},
		}}}
	})
	f.Create(job)
	f.expectRunning(job)
	f.expectBought(purchases{"west": 1})
}
