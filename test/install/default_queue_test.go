package install_test

import (
	"testing"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/gpugate/gpugate/api/v1alpha1"
	"github.com/gpugate/gpugate/internal/fixture"
	"github.com/gpugate/gpugate/internal/testenv"
)

func TestANamespaceNamesADefaultQueue(t *testing.T) {
	c := testenv.Shared(t)
	if !canMutate(t, c) {
		t.Skip("a default queue takes Kubernetes 1.36")
	}
	namespace := fixture.Namespace("team")
	namespace.Labels = map[string]string{v1alpha1.LabelDefaultQueue: "team-queue", "gpugate.dev/require-queue": "true"}
	c.Create(namespace)
	install(t, c, "admission: {requireQueue: {enabled: true}}")

	const (
		inTeam     = `metadata: {namespace: team}`
		gpus       = `containers: [{name: main, image: none, resources: {limits: {nvidia.com/gpu: 1}}}]`
		gpuPod     = `spec: {` + gpus + `}`
		deployment = `{apiVersion: apps/v1, kind: Deployment, spec: {selector: {matchLabels: {team: blue}}, template: {` + labelled + `, ` + gpuPod + `}}}`
	)
	for _, r := range []struct {
		name           string
		object         []string
		queue, refusal string
	}{
		{name: "a job", object: all(job, inTeam), queue: "team-queue"},
		{name: "a CronJob's job", object: all(job, inTeam, labelled, ownedBy("batch/v1", "CronJob")), queue: "team-queue"},
		{name: "a job with a queue", object: all(job, inTeam, `metadata: {labels: {gpugate.dev/queue: own}}`), queue: "own"},
		{name: "a job in Kueue", object: all(job, inTeam, kueueQueued)},
		{name: "another job's child", object: all(job, inTeam, ownedBy("batch/v1", "Job"))},
		{name: "a job elsewhere", object: all(job)},
		{name: "a GPU pod", object: all(pod, inTeam, gpuPod), queue: "team-queue"},
		{name: "a replica", object: all(pod, inTeam, gpuPod, ownedBy("apps/v1", "ReplicaSet")), queue: "team-queue"},
		{name: "its Deployment", object: all(deployment, inTeam)},
		{name: "a pod with no GPU", object: all(pod, inTeam)},
		{
			name: "a LeaderWorkerSet's pod", refusal: "must name a queue",
			object: all(pod, inTeam, gpuPod, ownedBy("apps/v1", "StatefulSet"), `metadata: {labels: {leaderworkerset.sigs.k8s.io/name: model}}`),
		},
		{name: "an unknown controller's pod", object: all(pod, inTeam, gpuPod, ownedBy("example.com/v1", "Gang")), refusal: "must name a queue"},
	} {
		t.Run(r.name, func(t *testing.T) {
			object := build(t, r.object...)
			must(t, expect(c.ClientAs("alice").Create(t.Context(), object), r.refusal))
			suspended, _, _ := unstructured.NestedBool(object.Object, "spec", "suspend")
			gates, _, _ := unstructured.NestedSlice(object.Object, "spec", "schedulingGates")
			must(t, testenv.Equal("queue", object.GetLabels()[v1alpha1.LabelQueue], r.queue))
			must(t, testenv.Equal("held", suspended || len(gates) > 0, r.queue != ""))
		})
	}
}
