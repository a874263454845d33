package jobs

import (
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/json"
	"sigs.k8s.io/yaml"
)

const template = `{spec: {containers: [{name: main, image: busybox}]}}`

// object parses YAML in which TEMPLATE stands for a small pod template.
func object(t *testing.T, text string) *unstructured.Unstructured {
	t.Helper()
	data, err := yaml.YAMLToJSON([]byte(strings.ReplaceAll(text, "TEMPLATE", template)))
	if err != nil {
		t.Fatal(err)
	}
	obj := &unstructured.Unstructured{}
	if err := json.Unmarshal(data, &obj.Object); err != nil {
		t.Fatal(err)
	}
	return obj
}

func read(t *testing.T, text string) *Job {
	t.Helper()
	job, err := Read(BuiltinKinds(), object(t, text))
	if err != nil {
		t.Fatal(err)
	}
	return job
}

func reader(t *testing.T, queueLabels ...string) *Reader {
	t.Helper()
	r, err := NewReader(BuiltinKinds(), queueLabels)
	if err != nil {
		t.Fatal(err)
	}
	return r
}

func batchJob(t *testing.T, spec, status string) *Job {
	t.Helper()
	return read(t, `{apiVersion: batch/v1, kind: Job, metadata: {name: a}, spec: {template: TEMPLATE, `+spec+`}, status: {`+status+`}}`)
}

func TestPodsThatAJobWants(t *testing.T) {
	const indexed = "completionMode: Indexed, "
	for name, test := range map[string]struct {
		spec, status string
		want         int
	}{
		"no defaults":                    {"", "", 1},
		"parallelism above completions":  {"parallelism: 8, completions: 3", "", 3},
		"more completions to come":       {"parallelism: 2, completions: 10", "succeeded: 7", 2},
		"running out":                    {"parallelism: 4, completions: 10", "succeeded: 7", 3},
		"a success not counted yet":      {"parallelism: 4, completions: 4", "succeeded: 1, uncountedTerminatedPods: {succeeded: [x]}", 2},
		"failures are retried":           {"parallelism: 4, completions: 4", "failed: 3", 4},
		"scaled to nothing":              {"parallelism: 0, completions: 4", "", 0},
		"more successes than asked for":  {"parallelism: 4, completions: 4", "succeeded: 5", 0},
		"failed indexes are not retried": {indexed + "parallelism: 8, completions: 8", `succeeded: 3, completedIndexes: "0,2-3", failedIndexes: "5-6"`, 3},
		"indexes past a scale-down":      {indexed + "parallelism: 4, completions: 4", `succeeded: 5, completedIndexes: "3-6,9"`, 3},
		"a work queue":                   {"parallelism: 5", "active: 2", 5},
		"a work queue after a success":   {"parallelism: 5", "active: 2, succeeded: 1", 2},
		"a drained work queue":           {"parallelism: 5", "succeeded: 1", 0},
	} {
		t.Run(name, func(t *testing.T) {
			if got := batchJob(t, test.spec, test.status).PodSets[0].Count; got != test.want {
				t.Errorf("wants %d pods, not %d", got, test.want)
			}
		})
	}
}

// state names the flags that are set.
func state(job *Job) string {
	var flags []string
	for _, flag := range []struct {
		name string
		set  bool
	}{{"suspended", job.Suspended}, {"stopped", job.Stopped}, {"finished", job.Finished}} {
		if flag.set {
			flags = append(flags, flag.name)
		}
	}
	return strings.Join(flags, " ")
}

func condition(name string) string { return `conditions: [{type: ` + name + `, status: "True"}]` }

func TestStateOfAJob(t *testing.T) {
	const started = `startTime: "2026-01-01T00:00:00Z", `
	for name, test := range map[string]struct{ spec, status, want string }{
		"running":                 {"", started, ""},
		"created suspended":       {"suspend: true", "", "suspended stopped"},
		"suspension not yet seen": {"suspend: true", started, "suspended"},
		"pods still active":       {"suspend: true", started + "active: 1, " + condition("Suspended"), "suspended"},
		"pods only terminating":   {"suspend: true", started + "terminating: 1, " + condition("Suspended"), "suspended stopped"},
		"complete":                {"", condition("Complete"), "finished"},
		"bound to fail":           {"", condition("FailureTarget"), "finished"},
	} {
		t.Run(name, func(t *testing.T) {
			if got := state(batchJob(t, test.spec, test.status)); got != test.want {
				t.Errorf("got %q, want %q", got, test.want)
			}
		})
	}
}

func TestKeyAndTemplate(t *testing.T) {
	set := func(namespace, name, spec string) PodSet {
		return read(t, `{apiVersion: batch/v1, kind: Job, metadata: {namespace: `+namespace+`, name: `+name+`}, spec: {template: {
			metadata: {labels: {team: x, job-name: `+name+`, batch.kubernetes.io/controller-uid: uid-`+name+`}},
			spec: {containers: [{name: main}], `+spec+`}}}}`).PodSets[0]
	}
	const spread = `topologySpreadConstraints: [{maxSkew: 1, topologyKey: zone, matchLabelKeys: [batch.kubernetes.io/job-name]}]`
	for name, test := range map[string]struct {
		a, b  PodSet
		equal bool
	}{
		"generated labels":         {set("ns", "a", ""), set("ns", "b", ""), true},
		"our gate":                 {set("ns", "a", ""), set("ns", "a", "schedulingGates: [{name: gpugate.dev/admission}]"), true},
		"another gate":             {set("ns", "a", ""), set("ns", "a", "schedulingGates: [{name: other}]"), false},
		"namespace":                {set("ns", "a", ""), set("other", "a", ""), false},
		"labels that a rule reads": {set("ns", "a", spread), set("ns", "b", spread), false},
	} {
		if got := test.a.Key == test.b.Key; got != test.equal {
			t.Errorf("%s: equal keys is %t", name, got)
		}
		if test.equal && !cmp.Equal(test.a.Template.Spec, test.b.Template.Spec) {
			t.Errorf("%s: equal keys, but the specs differ", name)
		}
	}
	if got := set("ns", "a", spread).Template.Labels["batch.kubernetes.io/job-name"]; got != "a" {
		t.Errorf("the label that the API server would add is %q", got)
	}
}

// Tickets store hashes of keys. These are the ones that the first release made.
func TestKeysNeverChange(t *testing.T) {
	for spec, want := range map[string]string{
		"": "3474300616968cb875813b006f23165b",
		"topologySpreadConstraints: [{maxSkew: 1, topologyKey: zone}]": "c5332a887382fac009bc5533ab3c324a",
	} {
		job := read(t, `{apiVersion: batch/v1, kind: Job, metadata: {namespace: ns, name: a, uid: b}, spec: {template: {
			metadata: {labels: {team: x}}, spec: {containers: [{name: main, env: [{name: A, value: b}]}], `+spec+`}}}}`)
		if got := job.PodSets[0].Key; got != want {
			t.Errorf("the key for %q is %s, want %s", spec, got, want)
		}
	}
}

func TestATemplateHasTheOwnerAndLabelsOfItsPods(t *testing.T) {
	got := read(t, `{apiVersion: batch/v1, kind: Job, metadata: {name: a, uid: b}, spec: {template: TEMPLATE}}`).PodSets[0].Template.ObjectMeta
	want := metav1.ObjectMeta{
		Labels:          map[string]string{"job-name": "a", "batch.kubernetes.io/job-name": "a", "controller-uid": "b", "batch.kubernetes.io/controller-uid": "b"},
		OwnerReferences: []metav1.OwnerReference{{APIVersion: "batch/v1", Kind: "Job", Name: "a", UID: "b", Controller: new(true)}},
	}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Error(diff)
	}
	if owners := read(t, `{apiVersion: v1, kind: Pod, spec: {containers: [{name: main}]}}`).PodSets[0].Template.OwnerReferences; owners != nil {
		t.Errorf("a plain pod has the owners %v", owners)
	}
}

func TestQueueOfAJob(t *testing.T) {
	r := reader(t, "example.com/queue")
	for name, test := range map[string]struct {
		metadata, queue string
		queued          bool
	}{
		"no label":          {``, "", false},
		"another label":     {`labels: {example.com/queue: b}`, "b", true},
		"ours wins":         {`labels: {gpugate.dev/queue: a, example.com/queue: b}`, "a", true},
		"being deleted":     {`labels: {gpugate.dev/queue: a}, deletionTimestamp: "2026-01-01T00:00:00Z"`, "a", false},
		"made by a CronJob": {`labels: {gpugate.dev/queue: a}, ownerReferences: [{apiVersion: batch/v1, kind: CronJob, controller: true}]`, "a", true},
		"made by a pod":     {`labels: {gpugate.dev/queue: a}, ownerReferences: [{apiVersion: v1, kind: Pod, controller: true}]`, "a", true},
		"made by a RayJob":  {`labels: {gpugate.dev/queue: a}, ownerReferences: [{apiVersion: ray.io/v1alpha1, kind: RayJob, controller: true}]`, "a", false},
		"only owned by one": {`labels: {gpugate.dev/queue: a}, ownerReferences: [{apiVersion: ray.io/v1, kind: RayJob}]`, "a", true},
	} {
		obj := object(t, `{apiVersion: ray.io/v1, kind: RayCluster, metadata: {`+test.metadata+`}}`)
		if queue, queued := r.Custom(obj).Queue, r.Queued(obj); queue != test.queue || queued != test.queued {
			t.Errorf("%s: queue %q, queued %t", name, queue, queued)
		}
	}
}

func TestOwnerOf(t *testing.T) {
	const (
		ofJob = `ownerReferences: [{apiVersion: batch/v1, kind: Job, uid: job, controller: true}]`
		gate  = `schedulingGates: [{name: gpugate.dev/admission}]`
	)
	for name, test := range map[string]struct{ metadata, spec, want string }{
		"an ordinary pod":   {``, ``, "/"},
		"of a Job":          {ofJob, gate, "job/main"},
		"of a JobSet's Job": {ofJob + `, annotations: {gpugate.dev/owner: set, gpugate.dev/pod-set: workers}`, gate, "set/workers"},
		"a plain pod":       {``, gate, "pod/main"},
		"an orphan":         {`annotations: {gpugate.dev/stamp: '{"job": "job", "podSet": "main", "queues": ["q"]}'}`, ``, "job/main"},
		"a broken stamp":    {`annotations: {gpugate.dev/stamp: '{'}`, ``, "/"},
		"a copied stamp":    {`annotations: {gpugate.dev/stamp: '{"job": "job", "podSet": "main", "queues": ["q"]}'}`, gate, "pod/main"},
	} {
		var pod corev1.Pod
		if err := decode(object(t, `{metadata: {uid: pod, `+test.metadata+`}, spec: {`+test.spec+`}}`).Object, &pod); err != nil {
			t.Fatal(err)
		}
		if job, podSet := OwnerOf(&pod); string(job)+"/"+podSet != test.want {
			t.Errorf("%s: got %s/%s, want %s", name, job, podSet, test.want)
		}
	}
}
