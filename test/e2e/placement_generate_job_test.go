package e2e

import (
	"fmt"
	"maps"
	"slices"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/gpugate/gpugate/api/v1alpha1"
	"github.com/gpugate/gpugate/internal/fixture"
)

const podRule = "affinity: {%s: {requiredDuringSchedulingIgnoredDuringExecution: [{labelSelector: {matchLabels: {app: %s}}, topologyKey: %s}]}}"

func exactRequest(name, fields string) string {
	return fmt.Sprintf("{name: %s, exactly: {deviceClassName: GPU, %s}}", name, fields)
}

func (c *placementCase) addClaim(name, request string) {
	c.add(`{apiVersion: resource.k8s.io/v1, kind: ResourceClaim, metadata: {name: %s, namespace: CASE}, spec: {devices: {requests: [%s]}}}`, name, request)
}

// addTemplate gives the job's pods one more claim.
func (c *placementCase) addTemplate(job *batchv1.Job, requests, constraints string) {
	name := fmt.Sprintf("%s-%d", job.Name, len(job.Spec.Template.Spec.ResourceClaims))
	c.add(`{apiVersion: resource.k8s.io/v1, kind: ResourceClaimTemplate, metadata: {name: %s, namespace: CASE},
		spec: {spec: {devices: {requests: [%s], constraints: [%s]}}}}`, name, requests, constraints)
	fixture.FromTemplate(name)(job)
}

func (c *placementCase) addJob(name string) {
	job := fixture.Job(name, fixture.InNamespace(c.name), fixture.OnNodes("case", c.name),
		fixture.Pods(int32(c.oneOf(1, 2, 2, 3, 4, 6))), fixture.Limit(corev1.ResourceCPU, fmt.Sprint(c.oneOf(1, 2, 4))))
	job.Spec.Template.Labels = map[string]string{"app": name}
	c.addJobDevices(job)
	c.addJobResources(job)
	c.addJobVolume(job)
	c.addJobRules(job)
	c.addJobPreferences(job)
	c.jobs = append(c.jobs, job)
	if c.pick(2, "several pod shapes") != "" {
		c.addAsPodGroup(job)
	} else {
		c.submitted[name] = []client.Object{job}
	}
}

// addAsPodGroup submits the job's pods as a group, with one or two of another shape. The Job itself only describes it.
func (c *placementCase) addAsPodGroup(job *batchv1.Job) {
	other := fixture.Job(job.Name+"-other", fixture.OnNodes("case", c.name), fixture.Limit(corev1.ResourceCPU, fmt.Sprint(c.oneOf(1, 3, 6))))
	if c.oneOf(0, 1) == 1 {
		c.addTemplate(other, exactRequest("r", ""), "")
	}
	specs := slices.Concat(
		slices.Repeat([]corev1.PodSpec{job.Spec.Template.Spec}, int(*job.Spec.Parallelism)),
		slices.Repeat([]corev1.PodSpec{other.Spec.Template.Spec}, c.oneOf(1, 2)))
	firstOther := int(*job.Spec.Parallelism)
	job.Spec.Parallelism = new(int32(len(specs)))
	for i, spec := range specs {
		pod := &corev1.Pod{Spec: *spec.DeepCopy(), ObjectMeta: metav1.ObjectMeta{
			Namespace: c.name, Name: fmt.Sprint(job.Name, "-", i),
			Labels:      map[string]string{"app": job.Name, batchv1.JobNameLabel: job.Name, v1alpha1.LabelQueue: "default", v1alpha1.LabelPodGroup: job.Name},
			Annotations: map[string]string{v1alpha1.AnnotationPodGroupSize: fmt.Sprint(len(specs))},
		}}
		maps.Copy(pod.Annotations, job.Annotations)
		if i >= firstOther {
			pod.Annotations[v1alpha1.AnnotationPodSet] = "other"
		}
		pod.Spec.SchedulingGates = []corev1.PodSchedulingGate{{Name: v1alpha1.SchedulingGate}}
		c.submitted[job.Name] = append(c.submitted[job.Name], pod)
	}
}

func (c *placementCase) addJobPreferences(job *batchv1.Job) {
	const preferred = "affinity: {%s: {preferredDuringSchedulingIgnoredDuringExecution: [{weight: 50, %s}]}}"
	const term = "podAffinityTerm: {labelSelector: {matchLabels: {app: %s}}, topologyKey: kubernetes.io/hostname}"
	spec := &job.Spec.Template.Spec
	switch c.pick(4, "preferred node affinity", "preferred pod affinity", "preferred anti-affinity", "soft spread") {
	case "preferred node affinity":
		c.decode(spec, preferred, "nodeAffinity", "preference: {matchExpressions: [{key: CASE/zone, operator: In, values: [z1]}]}")
	case "preferred pod affinity":
		c.decode(spec, preferred, "podAffinity", fmt.Sprintf(term, "db"))
	case "preferred anti-affinity":
		c.decode(spec, preferred, "podAntiAffinity", fmt.Sprintf(term, job.Name))
	case "soft spread":
		spec.TopologySpreadConstraints = append(spec.TopologySpreadConstraints, corev1.TopologySpreadConstraint{
			MaxSkew: 1, WhenUnsatisfiable: corev1.ScheduleAnyway, TopologyKey: corev1.LabelHostname,
			LabelSelector: &metav1.LabelSelector{MatchLabels: job.Spec.Template.Labels},
		})
	}
}

func (c *placementCase) addJobDevices(job *batchv1.Job) {
	count := fmt.Sprint("count: ", c.oneOf(1, 1, 2, 2, 3, 4))
	selecting := func(test string) string {
		return exactRequest("r", fmt.Sprintf(`%s, selectors: [{cel: {expression: "device.attributes['GPU'].%s"}}]`, count, test))
	}
	request, constraint := exactRequest("r", count), ""
	switch kind := c.pick(4, "selector", "selector by index", "firstAvailable", "All", "matchAttribute", "distinctAttribute", "admin access",
		"several requests", "several claims", "capacity request", "capacity request", "device toleration", "extended resource", "extended resource",
		"named claim", "named claim", "allocated claim", "broken claim"); kind {
	case "selector":
		request = selecting("product == 'H100'")
	case "selector by index":
		request = selecting("index < 3")
	case "firstAvailable":
		request = "{name: r, firstAvailable: [{name: a, deviceClassName: GPU, count: 5}, {name: b, deviceClassName: GPU, " + count + "}]}"
	case "All":
		request = exactRequest("r", "allocationMode: All")
	case "matchAttribute", "distinctAttribute":
		request, constraint = exactRequest("r", "count: 2"), "{"+kind+": GPU/root}"
	case "admin access":
		request = exactRequest("r", count+", adminAccess: true")
	case "several requests":
		request = exactRequest("any", "") + ", " + selecting("index < 3")
	case "several claims":
		c.addTemplate(job, exactRequest("r", ""), "")
	case "capacity request":
		request = exactRequest("r", fmt.Sprintf("capacity: {requests: {memory: %dGi}}", c.oneOf(20, 30, 50)))
	case "device toleration":
		request = exactRequest("r", count+", tolerations: [{key: worn, operator: Exists}]")
	case "extended resource":
		fixture.Limit(fixture.GPUResource, fmt.Sprint(c.oneOf(1, 2, 4)))(job)
		return
	case "named claim":
		// If both jobs come here, they share it.
		if !slices.ContainsFunc(c.objects, func(o client.Object) bool { return o.GetName() == "shared" }) {
			c.addClaim("shared", request)
		}
		fixture.NamedClaim("shared")(job)
		return
	case "allocated claim":
		if i := slices.IndexFunc(c.load, func(pod *corev1.Pod) bool { return len(pod.Spec.ResourceClaims) > 0 }); i >= 0 {
			fixture.NamedClaim(c.load[i].Name)(job)
			return
		}
	case "broken claim":
		request = []string{selecting("typo == 1"), "{name: r, exactly: {deviceClassName: missing}}"}[c.random.IntN(2)]
	}
	c.addTemplate(job, request, constraint)
	if c.features.Has("spanning pool") {
		c.addTemplate(job, "{name: r, exactly: {deviceClassName: fabric.example.com}}", "")
	}
}

func (c *placementCase) addJobResources(job *batchv1.Job) {
	spec := &job.Spec.Template.Spec
	switch c.pick(10, "init container", "sidecar", "overhead", "pod-level resources", "host port") {
	case "init container":
		c.decode(spec, "initContainers: [{name: init, image: init, resources: {requests: {cpu: 9}}}]")
	case "sidecar":
		c.decode(spec, "initContainers: [{name: side, image: side, restartPolicy: Always, resources: {limits: {cpu: 3}}}]")
	case "overhead":
		spec.RuntimeClassName = new("heavy")
	case "pod-level resources":
		c.decode(spec, "resources: {requests: {cpu: 7, memory: 10Gi}}")
	case "host port":
		spec.Containers[0].Ports = []corev1.ContainerPort{{ContainerPort: 80, HostPort: 80}}
	}
	if c.pick(3, "toleration") != "" {
		spec.Tolerations = []corev1.Toleration{{Operator: corev1.TolerationOpExists}}
	}
}

func (c *placementCase) addJobRules(job *batchv1.Job) {
	const spread = "topologySpreadConstraints: [{maxSkew: 1, whenUnsatisfiable: DoNotSchedule, labelSelector: {matchLabels: {app: %s}}, topologyKey: CASE/zone, %s}]"
	spec := &job.Spec.Template.Spec
	switch c.pick(7, "node affinity", "prefer-same", "require-same", "pod affinity", "affinity to itself", "pod anti-affinity", "anti-affinity to itself", "spread", "spread") {
	case "node affinity":
		c.decode(spec, "affinity: {nodeAffinity: {requiredDuringSchedulingIgnoredDuringExecution: %s}}", inZone0)
	case "prefer-same":
		fixture.Annotate(v1alpha1.AnnotationPreferSame, c.zoneLabel())(job)
	case "require-same":
		fixture.Annotate(v1alpha1.AnnotationRequireSame, c.zoneLabel())(job)
	case "pod affinity":
		c.decode(spec, podRule, "podAffinity", "db", c.zoneLabel())
	case "affinity to itself":
		c.decode(spec, podRule, "podAffinity", job.Name, c.zoneLabel())
	case "pod anti-affinity":
		c.decode(spec, podRule, "podAntiAffinity", []string{"db", "job-0"}[c.random.IntN(2)], corev1.LabelHostname)
	case "anti-affinity to itself":
		c.decode(spec, podRule, "podAntiAffinity", job.Name, corev1.LabelHostname)
	case "spread":
		c.decode(spec, spread, job.Name, []string{"", "nodeAffinityPolicy: Ignore", "nodeTaintsPolicy: Honor", "minDomains: 2"}[c.random.IntN(4)])
	}
}
