package e2e

import (
	"fmt"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"

	"github.com/gpugate/gpugate/internal/fixture"
	"github.com/gpugate/gpugate/internal/testenv"
)

// In each case packing would choose the node "small", and a preference leads away from it.
func TestQueuedPodGoesWhereItsPreferencesWouldTakeItUnqueued(t *testing.T) {
	c := testenv.Shared(t)
	c.Create(queueThatBuysNothing())
	c.StartController()
	const term = "preferredDuringSchedulingIgnoredDuringExecution: [{weight: 50, %s}]"
	for name, spec := range map[string]string{
		"taint": "{}",
		"node":  "affinity: {nodeAffinity: {" + fmt.Sprintf(term, "preference: {matchExpressions: [{key: size, operator: In, values: [large]}]}") + "}}",
		"apart": "affinity: {podAntiAffinity: {" + fmt.Sprintf(term, "podAffinityTerm: {topologyKey: size, labelSelector: {matchLabels: {app: apart}}}") + "}}",
	} {
		small := fixture.Node{Name: name + "-small", CPU: "8", Labels: map[string]string{"case": name, "size": "small"}}
		large := fixture.Node{Name: name + "-large", CPU: "64", Labels: map[string]string{"case": name, "size": "large"}}
		if name == "taint" {
			small.Taints = []corev1.Taint{{Key: "spot", Effect: corev1.TaintEffectPreferNoSchedule}}
		}
		c.AddNodes(small, large)
		// A queued job, so that the controller is known to have seen it.
		other := fixture.Job(name+"-other", fixture.OnNodes(corev1.LabelHostname, small.Name))
		other.Spec.Template.Labels = map[string]string{"app": name}
		c.Create(other)
		c.WaitForRunning(other, 1)

		for kind, option := range map[string]fixture.JobOption{"queued": fixture.InQueue("default"), "unqueued": fixture.Unqueued} {
			job := fixture.Job(name+"-"+kind, fixture.OnNodes("case", name), option)
			if err := yaml.UnmarshalStrict([]byte(spec), &job.Spec.Template.Spec); err != nil {
				t.Fatal(err)
			}
			c.Create(job)
			c.WaitForRunning(job, 1)
			if got := c.Pods(job)[0].Spec.NodeName; got != large.Name {
				t.Errorf("%s runs on %s, want %s", job.Name, got, large.Name)
			}
		}
	}
}
