package install_test

import (
	"fmt"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/gpugate/gpugate/internal/testenv"
)

func TestJobsAreHeld(t *testing.T) {
	c := testenv.Shared(t)
	install(t, c, "")
	waiting, running := all(job, queued, suspended, gatedTemplate), all(resumed, admitted)
	ungatedTemplate := `spec: {template: {` + ungated + `}}`
	checkRequests(t, c, []request{
		{name: "an unlabelled job is left alone", object: all(job), wantMutated: resumed},
		{name: "koord-queue's label means nothing by default", object: all(job, koordQueued), wantMutated: resumed},
		{name: "suspended", object: all(job, queued, suspended)},
		{name: "gated", object: all(job, queued, gatedTemplate), wantMutated: suspended},
		{name: "neither", object: all(job, queued), want: "set spec.suspend to true, or put the scheduling gate", wantMutated: suspended},
		{name: "neither, by an admin", user: admin, object: all(job, queued), want: "must wait for its queue", wantMutated: suspended},
		{name: "a CronJob's job", object: all(job, queued, ownedBy("batch/v1", "CronJob")), want: "must wait for its queue", wantMutated: suspended},
		{name: "another job's child", object: all(job, queued, ownedBy("batch/v1", "Job")), wantMutated: resumed},
		{name: "a clone that kept the gate", object: all(job, gatedTemplate), want: "add the label gpugate.dev/queue, or remove the gate"},
		{name: "a child that has the gate", object: all(job, gatedTemplate, ownedBy("jobset.x-k8s.io/v1alpha2", "JobSet"))},
		{name: "in Kueue too", object: all(job, queued, suspended, kueueQueued), want: "remove one of the labels"},

		{name: "resume", object: waiting, patch: all(resumed), want: "only gpugate resumes"},
		{name: "resume while leaving", object: waiting, patch: all(resumed, noQueue), want: "only gpugate resumes"},
		{name: "resume by gpugate", user: controllerUser, object: waiting, patch: running},
		{name: "resume by an admin", user: admin, object: waiting, patch: all(resumed)},
		{name: "remove the gate", object: waiting, patch: all(ungatedTemplate), want: "must keep the scheduling gate"},
		{name: "change queue while waiting", object: waiting, patch: all(otherQueue)},
		{name: "leave while waiting", object: waiting, patch: all(noQueue, ungatedTemplate)},
		{name: "leave with the gate", object: waiting, patch: all(noQueue), want: "must lose the scheduling gate"},
		{name: "add Kueue's label", object: waiting, patch: all(kueueQueued), want: "remove one of the labels"},
		{name: "forge an admission", object: waiting, patch: all(admitted), want: "only gpugate changes the annotation"},

		{name: "change queue while admitted", object: waiting, then: running, patch: all(otherQueue), want: "cannot change or leave its queue"},
		{name: "leave while admitted", object: waiting, then: running, patch: all(noQueue), want: "cannot change or leave its queue"},
		{name: "pose as a child", object: waiting, then: running, patch: all(ownedBy("batch/v1", "Job")), want: "cannot change or leave its queue"},
		{name: "suspend while admitted", object: waiting, then: running, patch: all(suspended)},
		{name: "hold while admitted", object: waiting, then: running, patch: all(`metadata: {annotations: {gpugate.dev/hold: "true"}}`)},
		{name: "grow while admitted", object: waiting, then: running, patch: all(`spec: {parallelism: 3}`)},

		{name: "join while running", object: all(job), patch: all(queued), want: "must wait for its queue"},
		{name: "join and suspend", object: all(job), patch: all(queued, suspended)},
		{name: "orphan a running child", object: all(job, queued, ownedBy("batch/v1", "Job")), patch: all(`metadata: {ownerReferences: null}`)},
	})
}

func TestPodsAreHeld(t *testing.T) {
	c := testenv.Shared(t)
	install(t, c, "")
	ofJob := ownedBy("batch/v1", "Job")
	waiting, released := all(pod, ofJob, gated), all(ungated, queued, stamped)
	checkRequests(t, c, []request{
		{name: "an unlabelled pod is left alone", object: all(pod), wantMutated: ungated},
		{name: "gated", object: all(pod, queued, gated), wantMutated: gated},
		{name: "not gated", object: all(pod, queued), want: "create it with the scheduling gate", wantMutated: gated},
		{
			name: "with another gate", object: all(pod, queued, `spec: {schedulingGates: [{name: other}]}`),
			want: "create it with the scheduling gate", wantMutated: `spec: {schedulingGates: [{name: other}, {name: gpugate.dev/admission}]}`,
		},
		{name: "on a node", object: all(pod, queued, `spec: {nodeName: a}`), want: "no nodeName"},
		{name: "of a ReplicaSet", object: all(pod, queued, ownedBy("apps/v1", "ReplicaSet")), want: "must wait for its queue", wantMutated: gated},
		{name: "of a Job", object: all(pod, queued, ofJob), wantMutated: ungated},
		{name: "in Kueue too", object: all(pod, queued, gated, kueueQueued), want: "remove one of the labels"},
		{name: "with a forged stamp", object: all(pod, stamped), want: "only gpugate sets the annotations"},
		{name: "join while running", object: all(pod), patch: all(queued), want: "must wait for its queue"},

		{name: "remove the gate", object: waiting, patch: all(ungated), want: "only gpugate removes"},
		{name: "remove the gate as gpugate", user: controllerUser, object: waiting, patch: released},
		{name: "remove the gate as an admin", user: admin, object: waiting, patch: all(ungated)},
		{name: "remove another gate", object: all(pod, `spec: {schedulingGates: [{name: other}, {name: gpugate.dev/admission}]}`), patch: all(gated)},
		{name: "change queue while waiting", object: all(pod, queued, gated), patch: all(otherQueue)},
		{name: "forge an admission", object: all(pod, queued, gated), patch: all(admitted), want: "only gpugate sets the annotations"},

		{name: "strip the stamp", object: waiting, then: released, patch: all(`metadata: {annotations: null}`), want: "only gpugate sets the annotations"},
		{name: "change the stamp", object: waiting, then: released, patch: all(`metadata: {annotations: {gpugate.dev/stamp: x}}`), want: "only gpugate sets the annotations"},
		{name: "strip the queue", object: waiting, then: released, patch: all(noQueue), want: "cannot change or leave its queue"},
		{name: "label a released pod", object: waiting, then: released, patch: all(labelled)},
		{name: "orphan a released pod", object: waiting, then: released, patch: all(`metadata: {ownerReferences: null}`)},
		{name: "delete a released pod", object: waiting, then: released, delete: true},
	})
}

func TestALabelThatQueuesNothingIsRefused(t *testing.T) {
	c := testenv.Shared(t)
	const workload = `{apiVersion: apps/v1, kind: %s, spec: {selector: {matchLabels: {team: blue}}, template: {` + labelled + `, spec: {` + containers + `}}}}`
	const cronJob = `{apiVersion: batch/v1, kind: CronJob, spec: {schedule: "@daily", jobTemplate: {spec: {template: {spec: {restartPolicy: Never, ` + containers + `}}}}}}`
	deployment, queuedTemplate := fmt.Sprintf(workload, "Deployment"), `spec: {template: {`+queued+`}}`
	older := build(t, deployment, queued)
	// The API server may still have an earlier test's policies.
	testenv.Eventually(t, func() error { return c.Client.Create(t.Context(), older) })
	install(t, c, "")
	must(t, c.Client.Patch(t.Context(), older, mergePatch(t, `spec: {replicas: 3}`)))
	checkRequests(t, c, []request{
		{name: "Deployment", object: all(deployment, queued), want: "on a Deployment itself queues nothing: put it in spec.template.metadata.labels"},
		{name: "StatefulSet", object: all(fmt.Sprintf(workload, "StatefulSet"), queued), want: "on a StatefulSet itself"},
		{name: "added later", object: all(deployment), patch: all(queued), want: "queues nothing"},
		{name: "in the template too", object: all(deployment, queued, queuedTemplate)},
		{name: "part of a job", object: all(deployment, queued, ownedBy("example.com/v1", "Run"))},
		{name: "CronJob", object: all(cronJob, queued), want: "put it in spec.jobTemplate.metadata.labels"},
		{name: "in the job's template too", object: all(cronJob, queued, `spec: {jobTemplate: {`+queued+`}}`)},
	})
}

func TestKoordQueueLabelHolds(t *testing.T) {
	c := testenv.Shared(t)
	install(t, c, "admission: {elasticQuota: {namespaces: [quotas]}}")
	waiting := all(job, koordQueued, suspended)
	checkRequests(t, c, []request{
		{name: "job", object: all(job, koordQueued), want: "must wait for its queue", wantMutated: suspended},
		{name: "pod", object: all(pod, koordQueued), want: "must wait for its queue", wantMutated: gated},
		{name: "resume", object: waiting, patch: all(resumed), want: "only gpugate resumes"},
		{name: "resume by gpugate", user: controllerUser, object: waiting, patch: all(resumed)},
		{name: "override the queue while admitted", object: waiting, then: all(resumed), patch: all(otherQueue), want: "cannot change or leave its queue"},
	})
}

// The policies read only paths, so CRDs without a schema serve.
func TestEveryKindIsHeld(t *testing.T) {
	const (
		suspend   = `spec: {suspend: %v}`
		runPolicy = `spec: {runPolicy: {suspend: %v}}`
		ray       = `headGroupSpec: {template: FIRST}, workerGroupSpecs: [{template: SECOND}]`
		replicas  = `{Master: {template: FIRST}, Worker: {template: SECOND}}`
	)
	kinds := []struct{ apiVersion, kind, suspend, templates string }{
		{"jobset.x-k8s.io/v1alpha2", "JobSet", suspend, `replicatedJobs: [{template: {spec: {template: FIRST}}}, {template: {spec: {template: SECOND}}}]`},
		{"kubeflow.org/v1", "PyTorchJob", runPolicy, "pytorchReplicaSpecs: " + replicas},
		{"kubeflow.org/v1", "TFJob", runPolicy, "tfReplicaSpecs: " + replicas},
		{"kubeflow.org/v2beta1", "MPIJob", runPolicy, "mpiReplicaSpecs: " + replicas},
		{"trainer.kubeflow.org/v1alpha1", "TrainJob", suspend, ""},
		{"ray.io/v1", "RayCluster", suspend, ray},
		{"ray.io/v1", "RayJob", suspend, "rayClusterSpec: {" + ray + "}"},
		{"example.com/v1", "Sweep", `spec: {run-control: {"a/b": {paused: %v}}}`, `lead: FIRST, trials: [{pod: SECOND}]`},
	}
	c := testenv.Shared(t)
	for _, k := range kinds {
		c.Apply(schemalessCRD(schema.FromAPIVersionAndKind(k.apiVersion, k.kind), "Namespaced"))
	}
	install(t, c, `
admission:
  jobKinds:
  - apiVersion: example.com/v1
    kind: Sweep
    resource: sweeps
    suspend: spec.run-control.a/b.paused
    podSets: [{name: lead, template: spec.lead}, {each: spec.trials, nameFrom: name, template: pod}]`)

	for _, k := range kinds {
		t.Run(k.kind, func(t *testing.T) {
			object := fmt.Sprintf(`{apiVersion: %s, kind: %s, spec: {}}`, k.apiVersion, k.kind)
			on, off := fmt.Sprintf(k.suspend, false), fmt.Sprintf(k.suspend, true)
			requests := []request{
				{name: "not held", object: all(object, queued), want: "must wait for its queue", wantMutated: off},
				{name: "resume", object: all(object, queued, off), patch: all(on), want: "only gpugate resumes"},
				{name: "resume by gpugate", user: controllerUser, object: all(object, queued, off), patch: all(on)},
				{name: "its child", object: all(job, queued, ownedBy(k.apiVersion, k.kind)), wantMutated: resumed},
			}
			if k.templates != "" {
				withGate := "{" + gated + "}"
				both := "spec: {" + strings.NewReplacer("FIRST", withGate, "SECOND", withGate).Replace(k.templates) + "}"
				one := "spec: {" + strings.NewReplacer("FIRST", withGate, "SECOND", "{spec: {schedulingGates: []}}").Replace(k.templates) + "}"
				requests = append(requests,
					request{name: "all gated", object: all(object, queued, both), wantMutated: off},
					request{name: "some gated", object: all(object, queued, one), want: "must wait for its queue", wantMutated: off},
					request{name: "remove a gate", object: all(object, queued, off, both), then: all(on), patch: all(one), want: "must keep the scheduling gate"},
				)
			}
			checkRequests(t, c.For(t), requests)
		})
	}
}

func schemalessCRD(kind schema.GroupVersionKind, scope string) []byte {
	return fmt.Appendf(nil, `
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: %[1]s.%[2]s
  annotations: {api-approved.kubernetes.io: unapproved}
spec:
  group: %[2]s
  scope: %[5]s
  names: {kind: %[4]s, plural: %[1]s}
  versions:
  - {name: %[3]s, served: true, storage: true, schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}}`,
		strings.ToLower(kind.Kind)+"s", kind.Group, kind.Version, kind.Kind, scope)
}

func TestGPUWorkloadsMustNameAQueue(t *testing.T) {
	c := testenv.Shared(t)
	c.Apply([]byte(`{apiVersion: v1, kind: Namespace, metadata: {name: strict, labels: {gpugate.dev/require-queue: "true"}}}`))
	install(t, c, "admission: {requireQueue: {enabled: true}}")

	limit := func(list, limit string) string {
		return fmt.Sprintf(`spec: {%s: [{name: %s, image: x, resources: {limits: {%s}}}]}`, list, strings.ToLower(list), limit)
	}
	const strict, refused = `metadata: {namespace: strict}`, "must name a queue"
	gpu := limit("containers", "nvidia.com/gpu: 1")
	gpuTemplate := `spec: {template: {` + gpu + `}}`
	cronJob := all(`{apiVersion: batch/v1, kind: CronJob, spec: {schedule: "@daily", jobTemplate: {spec: {template: {spec: {restartPolicy: Never}}}}}}`,
		`spec: {jobTemplate: {`+gpuTemplate+`}}`, strict)
	deployment := all(`{apiVersion: apps/v1, kind: Deployment, spec: {selector: {matchLabels: {team: blue}}, template: {`+labelled+`}}}`, gpuTemplate, strict)
	checkRequests(t, c, []request{
		{name: "in another namespace", object: all(pod, gpu)},
		{name: "no GPU", object: all(pod, strict, limit("containers", "cpu: 1"))},
		{name: "zero GPUs", object: all(pod, strict, limit("containers", "nvidia.com/gpu: 0"))},
		{name: "GPU", object: all(pod, strict, gpu), want: refused},
		{name: "MIG in an init container", object: all(pod, strict, limit("initContainers", "nvidia.com/mig-1g.10gb: 1")), want: refused},
		{name: "a class by name", object: all(pod, strict, limit("containers", "deviceclass.resource.kubernetes.io/gpu.nvidia.com: 1")), want: refused},
		{name: "a class with no limit", want: refused, object: all(pod, strict,
			`spec: {containers: [{name: containers, image: x, resources: {requests: {deviceclass.resource.kubernetes.io/gpu.nvidia.com: 1}}}]}`)},
		{name: "claim", object: all(pod, strict, `spec: {resourceClaims: [{name: a, resourceClaimName: a}]}`), want: refused},
		{name: "gated, but in no queue", object: all(pod, strict, gpu, gated), want: refused},
		{name: "queued pod", object: all(pod, strict, gpu, queued, gated)},
		{name: "pod of a queued job", object: all(pod, strict, gpu, gated, ownedBy("batch/v1", "Job"))},
		{name: "pod that only claims to be one", object: all(pod, strict, gpu, queued, ownedBy("batch/v1", "Job")), want: refused},
		{name: "Job", object: all(job, strict, gpuTemplate), want: "on the job"},
		{name: "queued Job", object: all(job, strict, gpuTemplate, queued, suspended)},
		{name: "CronJob", object: cronJob, want: "in spec.jobTemplate.metadata"},
		{name: "queued CronJob", object: append(all(`spec: {jobTemplate: {`+queued+`}}`), cronJob...)},
		{name: "Deployment", object: deployment, want: "in spec.template.metadata"},
		{name: "queued Deployment", object: append(all(`spec: {template: {`+queued+`}}`), deployment...)},
	})
}
