package jobs

import (
	"errors"
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/yaml"
)

// counts describes a job's pod sets.
func counts(job *Job) string {
	var sets []string
	for _, set := range job.PodSets {
		text := fmt.Sprintf("%s=%d", set.Name, set.Count)
		if set.Late {
			text += "(late)"
		}
		sets = append(sets, text)
	}
	return strings.Join(sets, " ")
}

func example(t *testing.T, name string) string {
	t.Helper()
	data, err := os.ReadFile("../../../examples/kinds/" + name + ".yaml")
	if err != nil {
		t.Fatal(err)
	}
	documents := strings.Split(string(data), "---\n")
	return documents[len(documents)-1]
}

func TestExamples(t *testing.T) {
	for name, want := range map[string]string{
		"deployment":      "main=2",
		"leaderworkerset": "leader=1 worker=1",
		"jobset":          "driver=1 workers=2",
		"pytorchjob":      "Master=1 Worker=1",
		"tfjob":           "PS=1 Worker=2",
		"mpijob":          "Launcher=1(late) Worker=2",
		"raycluster":      "head=1 gpu=2",
		"rayjob":          "head=1 gpu=2",
		"pod":             "main=1",
		"pod-group":       "worker=3",
	} {
		job := read(t, example(t, name))
		if got := counts(job); got != want || job.Problem != "" || job.Queue != "research" || !job.Stopped {
			t.Errorf("%s: got %q, want %q; %+v", name, got, want, job)
		}
	}
}

// The heads of objects that have been edited since their creation.
const (
	jobSet     = "apiVersion: jobset.x-k8s.io/v1alpha2, kind: JobSet, metadata: {name: a, generation: 2}, "
	pyTorchJob = "apiVersion: kubeflow.org/v1, kind: PyTorchJob, metadata: {name: a, generation: 2}, "
	mpiJob     = "apiVersion: kubeflow.org/v2beta1, kind: MPIJob, metadata: {name: a, generation: 2}, "
	rayCluster = "apiVersion: ray.io/v1, kind: RayCluster, metadata: {name: a, generation: 2}, "
	rayJob     = "apiVersion: ray.io/v1, kind: RayJob, metadata: {name: a, generation: 2}, "

	oneJob  = "replicatedJobs: [{name: a, template: {spec: {template: TEMPLATE}}}]"
	workers = "pytorchReplicaSpecs: {Worker: {replicas: 4, template: TEMPLATE}}"
	head    = "headGroupSpec: {template: TEMPLATE}"
	rayHead = "shutdownAfterJobFinishes: true, rayClusterSpec: {" + head + "}"
)

func TestCountsAndStates(t *testing.T) {
	for name, test := range map[string]struct{ job, counts, state string }{
		"JobSet multiplies": {
			jobSet + `spec: {replicatedJobs: [{name: a, replicas: 3, template: {spec: {parallelism: 4, completions: 2, template: TEMPLATE}}}]}`, "a=6", ""},
		"JobSet with a step done": {
			jobSet + `spec: {replicatedJobs: [{name: a, template: {spec: {template: TEMPLATE}}}, {name: b, dependsOn: [{name: a}], template: {spec: {template: TEMPLATE}}}]},
			status: {replicatedJobsStatus: [{name: b, succeeded: 0}, {name: a, succeeded: 1}]}`, "a=0 b=1(late)", ""},
		"JobSet that has all the pods it needs": {
			jobSet + `spec: {` + oneJob + `}, status: {replicatedJobsStatus: [{name: a, ready: 1}]}`, "a=1(late)", ""},
		"JobSet in order": {
			jobSet + `spec: {startupPolicy: {startupPolicyOrder: InOrder}, replicatedJobs: [{name: a, template: {spec: {template: TEMPLATE}}}, {name: b, template: {spec: {template: TEMPLATE}}}]}`,
			"a=1 b=1(late)", ""},
		"JobSet whose controller has not seen the suspension": {jobSet + `spec: {suspend: true, ` + oneJob + `}`, "a=1", "suspended"},
		"JobSet with an active Job": {
			jobSet + `spec: {suspend: true, ` + oneJob + `}, status: {replicatedJobsStatus: [{name: a, active: 1}], ` + condition("Suspended") + `}`, "a=1", "suspended"},
		"JobSet stopped":    {jobSet + `spec: {suspend: true, ` + oneJob + `}, status: {` + condition("Suspended") + `}`, "a=1", "suspended stopped"},
		"JobSet complete":   {jobSet + `spec: {` + oneJob + `}, status: {` + condition("Completed") + `}`, "a=1", "finished"},
		"a False condition": {jobSet + `spec: {` + oneJob + `}, status: {conditions: [{type: Failed, status: "False"}]}`, "a=1", ""},
		"PyTorchJob with a worker done": {
			pyTorchJob + `spec: {` + workers + `}, status: {replicaStatuses: {Worker: {succeeded: 1}}, ` + condition("Running") + `}`, "Worker=3", ""},
		"PyTorchJob starts over after a suspension": {
			pyTorchJob + `spec: {runPolicy: {suspend: true}, ` + workers + `}, status: {replicaStatuses: {Worker: {succeeded: 1}}, ` + condition("Suspended") + `}`,
			"Worker=4", "suspended stopped"},
		"MPIJob defaults": {
			mpiJob + `spec: {mpiReplicaSpecs: {Launcher: {template: TEMPLATE}, Worker: {template: TEMPLATE}}}, status: {` + condition("Succeeded") + `}`, "Launcher=1 Worker=0", "finished"},
		"Ray's bounds and hosts": {
			rayCluster + `spec: {` + head + `, workerGroupSpecs: [
			{groupName: low, replicas: 1, minReplicas: 2, template: TEMPLATE},
			{groupName: high, replicas: 9, maxReplicas: 3, numOfHosts: 2, template: TEMPLATE},
			{groupName: paused, replicas: 9, suspend: true, template: TEMPLATE}]}`, "head=1 low=2 high=6 paused=0", ""},
		"RayJob with its own submitter": {
			rayJob + `spec: {suspend: true, submitterPodTemplate: TEMPLATE, ` + rayHead + `}, status: {jobDeploymentStatus: Suspending}`, "head=1 submitter=1(late)", "suspended"},
		"RayJob that needs no submitter": {
			rayJob + `spec: {submissionMode: HTTPMode, submitterPodTemplate: TEMPLATE, ` + rayHead + `}, status: {jobDeploymentStatus: Complete}`, "head=1", "finished"},
	} {
		t.Run(name, func(t *testing.T) {
			job := read(t, "{"+test.job+"}")
			if diff := cmp.Diff([]string{test.counts, test.state, ""}, []string{counts(job), state(job), job.Problem}); diff != "" {
				t.Error(diff)
			}
		})
	}
}

func TestRunPolicy(t *testing.T) {
	job := read(t, `{`+pyTorchJob+`spec: {runPolicy: {activeDeadlineSeconds: 60, managedBy: kubeflow.org/training-operator, schedulingPolicy: {priorityClass: high}}, `+workers+`}}`)
	if job.Deadline != time.Minute || job.ManagedBy != "" || job.PriorityClass != "high" {
		t.Errorf("got %+v", job)
	}
}

func TestWhatAnOperatorAddsToAPod(t *testing.T) {
	job := read(t, `{`+rayCluster+`spec: {enableInTreeAutoscaling: true, headGroupSpec: {template: {spec: {
		volumes: [{name: own}], containers: [{name: ray, volumeMounts: [{name: added}, {name: own}]}]}}}}}`)
	containers := job.PodSets[0].Template.Spec.Containers
	if len(containers) != 2 || containers[1].Resources.Requests.Cpu().MilliValue() != 500 {
		t.Errorf("the autoscaler's sidecar is not counted: %+v", containers)
	}
	if diff := cmp.Diff([]corev1.VolumeMount{{Name: "own"}}, containers[0].VolumeMounts); diff != "" {
		t.Error(diff)
	}
}

func TestProblems(t *testing.T) {
	for want, text := range map[string]string{
		"a Kueue queue":     `apiVersion: batch/v1, kind: Job, metadata: {labels: {gpugate.dev/queue: a, kueue.x-k8s.io/queue-name: b}}, spec: {template: TEMPLATE}`,
		"nodeName":          `apiVersion: batch/v1, kind: Job, spec: {template: {spec: {nodeName: a, containers: [{name: a}]}}}`,
		"has no containers": `apiVersion: batch/v1, kind: Job`,
		"negative":          `apiVersion: batch/v1, kind: Job, spec: {parallelism: -1, template: TEMPLATE}`,
		"pod-group-size":    `apiVersion: v1, kind: Pod, metadata: {labels: {gpugate.dev/pod-group: a}}`,
		"no pod template":   pyTorchJob + `spec: {}`,
		"podSets[0].count":  pyTorchJob + `spec: {pytorchReplicaSpecs: {Worker: {replicas: many, template: TEMPLATE}}}`,
		"spec.containers":   pyTorchJob + `spec: {pytorchReplicaSpecs: {Worker: {template: {spec: {containers: 3}}}}}`,
		"neither a list":    pyTorchJob + `spec: {pytorchReplicaSpecs: 3}`,
		"spec.suspend":      jobSet + `spec: {suspend: "yes", ` + oneJob + `}`,
		"require-same":      jobSet + `spec: {replicatedJobs: [{name: a, template: {metadata: {annotations: {alpha.jobset.sigs.k8s.io/exclusive-topology: rack}}, spec: {template: TEMPLATE}}}]}`,
		`are named "head"`:  rayCluster + `spec: {` + head + `, workerGroupSpecs: [{groupName: head, template: TEMPLATE}]}`,
		"clusterSelector":   rayJob + `spec: {clusterSelector: {ray.io/cluster: a}}`,
		"shutdownAfterJob":  rayJob + `spec: {rayClusterSpec: {` + head + `}}`,
		"InteractiveMode":   rayJob + `spec: {submissionMode: InteractiveMode, ` + rayHead + `}`,
		"Ray's autoscaler":  rayJob + `spec: {shutdownAfterJobFinishes: true, rayClusterSpec: {enableInTreeAutoscaling: true, ` + head + `}}`,
	} {
		if got := read(t, "{"+text+"}").Problem; !strings.Contains(got, want) {
			t.Errorf("the problem %q does not mention %q", got, want)
		}
	}
}

func TestNoAdmissionCoversAnUngatedTemplate(t *testing.T) {
	job := read(t, `{apiVersion: ray.io/v1, kind: RayCluster, metadata: {annotations: {gpugate.dev/admission: id}}, spec: {`+head+`}}`)
	if job.Admission != "" {
		t.Errorf("it counts as running under admission %q", job.Admission)
	}
}

func TestUnknownKind(t *testing.T) {
	for _, text := range []string{`{apiVersion: apps/v1, kind: DaemonSet}`, `{apiVersion: kubeflow.org/v1, kind: MPIJob}`, `{}`} {
		if _, err := Read(BuiltinKinds(), object(t, text)); !errors.Is(err, ErrUnknownKind) {
			t.Errorf("%s: got %v", text, err)
		}
	}
}

func TestResumingChangesNoPodSet(t *testing.T) {
	r := reader(t)
	for _, name := range []string{"jobset", "pytorchjob", "tfjob", "mpijob", "raycluster", "rayjob"} {
		obj := object(t, example(t, name))
		obj.SetUID("uid")
		before := r.Custom(obj)
		for range 2 {
			if err := errors.Join(r.Gate(obj, before), r.Kind(obj.GetAPIVersion(), obj.GetKind()).SwitchOn(obj, "id")); err != nil {
				t.Fatal(err)
			}
		}
		after := r.Custom(obj)
		if after.Suspended || after.Admission != "id" || after.Problem != "" {
			t.Errorf("%s: %+v", name, after)
		}
		if diff := cmp.Diff(before.PodSets, after.PodSets); diff != "" {
			t.Errorf("%s: %s", name, diff)
		}
		if gates := strings.Count(fmt.Sprint(obj.Object["spec"]), "name:gpugate.dev/admission"); gates != len(before.PodSets) {
			t.Errorf("%s: %d gates in %d templates", name, gates, len(before.PodSets))
		}
	}
}

func TestTrainJobIsGatedThroughItsPatches(t *testing.T) {
	r := reader(t)
	obj := object(t, `{apiVersion: trainer.kubeflow.org/v1alpha1, kind: TrainJob, metadata: {uid: uid},
		spec: {suspend: true, runtimePatches: [{manager: gpugate.dev/admission, time: old}, {manager: other}]}}`)
	rule := r.Kind(obj.GetAPIVersion(), obj.GetKind()).Child
	if got := r.Custom(obj).WithChild(nil, rule).Problem; !strings.Contains(got, "JobSet") {
		t.Errorf("with no JobSet, the problem is %q", got)
	}
	job := r.Custom(obj).WithChild(read(t, `{`+jobSet+`spec: {`+oneJob+`}}`), rule)
	if counts(job) != "a=1" || job.Stopped {
		t.Errorf("with a running JobSet: %+v", job)
	}
	if err := r.Gate(obj, job); err != nil {
		t.Fatal(err)
	}
	want := object(t, `{suspend: true, runtimePatches: [
		{manager: gpugate.dev/admission, trainingRuntimeSpec: {template: {spec: {replicatedJobs: [{name: a, template: {spec: {template: {
			metadata: {annotations: {gpugate.dev/owner: uid, gpugate.dev/pod-set: a}}, spec: {schedulingGates: [{name: gpugate.dev/admission}]}}}}}]}}}},
		{manager: other}]}`)
	if diff := cmp.Diff(any(want.Object), obj.Object["spec"]); diff != "" {
		t.Error(diff)
	}
}

func TestValidate(t *testing.T) {
	const good = "apiVersion: example.com/v1, kind: Run, resource: runs, suspend: spec.paused, "
	for want, text := range map[string]string{
		"kind: required":          ``,
		"apiVersion:":             `apiVersion: apps/v1, kind: Deployment, resource: deployments`,
		"resource:":               `apiVersion: example.com/v1, kind: Run, resource: Runs`,
		"suspend: want":           `apiVersion: example.com/v1, kind: Run, resource: runs, suspend: .spec.paused`,
		"is built in":             `apiVersion: batch/v1, kind: Job, resource: jobs, finished: "true"`,
		"either podSets":          good,
		"podSets[0].each":         good + `podSets: [{each: "spec.roles[*]", template: template}]`,
		"podSets[0].count":        good + `podSets: [{template: template, count: spec.replicas}]`,
		"yields string, not bool": good + `podSets: [{template: template}], finished: "'done'"`,
		"refuse[0]":               good + `podSets: [{template: template}], refuse: [{when: "true"}]`,
		"one of the kinds":        good + `child: {apiVersion: example.com/v1, kind: Step, patches: spec.patches, patch: "{}", patchKey: name}`,
	} {
		var kind Kind
		if err := yaml.UnmarshalStrict([]byte("{"+text+"}"), &kind); err != nil {
			t.Fatal(err)
		}
		if _, err := NewReader([]Kind{kind}, nil); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q does not mention %q", err, want)
		}
	}
}

// Files hold anything, and so do the parts of a CRD that have no schema.
func FuzzRead(f *testing.F) {
	for _, text := range []string{
		jobSet + `spec: {` + oneJob + `}`, pyTorchJob + `spec: {` + workers + `}`, rayJob + `spec: {` + rayHead + `}`,
		`apiVersion: ray.io/v1, kind: RayCluster, metadata: null, spec: {headGroupSpec: {template: {metadata: 1}}, workerGroupSpecs: [null, 1]}`,
		`apiVersion: kubeflow.org/v1, kind: TFJob, spec: {tfReplicaSpecs: {PS: {replicas: 1e30, template: TEMPLATE}}}, status: {conditions: [[]]}`,
		rayCluster + `spec: {headGroupSpec: {template: {metadata: {annotations: null}, spec: {containers: [{name: a}]}}}}`,
	} {
		f.Add("{" + strings.ReplaceAll(text, "TEMPLATE", template) + "}")
	}
	r, err := NewReader(BuiltinKinds(), nil)
	if err != nil {
		f.Fatal(err)
	}
	f.Fuzz(func(t *testing.T, text string) {
		obj := &unstructured.Unstructured{}
		if yaml.Unmarshal([]byte(text), obj) != nil {
			return
		}
		kind := r.Kind(obj.GetAPIVersion(), obj.GetKind())
		if kind == nil || len(kind.PodSets) == 0 {
			return
		}
		job := r.Custom(obj)
		if job.Problem != "" {
			return
		}
		if len(job.PodSets) == 0 {
			t.Fatal("it has neither a pod set nor a problem")
		}
		if err := r.Gate(obj, job); err != nil {
			t.Fatalf("it can be admitted, but not gated: %v", err)
		}
	})
}

func TestAJobSetsPodsHaveTheClaimsThatTheyMount(t *testing.T) {
	podSets := func(metadata string) []PodSet {
		return read(t, `{apiVersion: jobset.x-k8s.io/v1alpha2, kind: JobSet, metadata: {`+metadata+`}, spec: {
			volumeClaimPolicies: [{templates: [{metadata: {name: data}}]}, {templates: [{metadata: {name: unused}}]}],
			replicatedJobs: [
				{name: mounts, template: {spec: {template: {spec: {containers: [{name: main, volumeMounts: [{name: data, mountPath: /data}]}]}}}}},
				{name: bare, template: {spec: {template: TEMPLATE}}}]}}`).PodSets
	}
	a, b, inFile := podSets("name: a, uid: a-uid"), podSets("name: b, uid: b-uid"), podSets("name: a")
	want := []corev1.Volume{{Name: "data", VolumeSource: corev1.VolumeSource{PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{ClaimName: "data-a"}}}}
	if diff := cmp.Diff(want, a[0].Template.Spec.Volumes); diff != "" {
		t.Error(diff)
	}
	if len(a[1].Template.Spec.Volumes)+len(inFile[0].Template.Spec.Volumes) > 0 {
		t.Error("a pod that mounts nothing, or that of a JobSet that does not exist yet, has a volume")
	}
	if a[0].Key != inFile[0].Key || a[0].SchedulingKey == b[0].SchedulingKey {
		t.Error("the claim should be part of SchedulingKey, and not of Key")
	}
}
