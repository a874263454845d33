package elasticquota_test

import (
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/yaml"

	"github.com/gpugate/gpugate/admission/internal/elasticquota"
	"github.com/gpugate/gpugate/api/v1alpha1"
)

func TestFollow(t *testing.T) {
	const (
		made     = `allowPriorityAnnotation: true, preemption: {reclaim: true}`
		followsA = `{metadata: {name: a, annotations: {gpugate.dev/elastic-quota: ns/a}}, spec: `
	)
	type outcome struct {
		Write            []v1alpha1.QueueSpec
		Delete, Problems []string
	}
	tests := map[string]struct{ sources, queues, want string }{
		"amounts": {
			`[{metadata: {namespace: ns, name: a}, spec: {min: {cpu: 1}, max: {cpu: 2, nvidia.com/gpu: 8}}}]`, `{}`,
			`write: [{policy: Priority, ` + made + `, quotas: [{resource: cpu, min: 1, max: 2}, {resource: nvidia.com/gpu, max: 8, deviceClasses: [gpu.nvidia.com]}]}]`,
		},
		"labels and annotations": {
			`[{metadata: {namespace: ns, name: a,
			   labels: {quota.scheduling.koordinator.sh/parent: org, koord-queue/queue-policy: Block, kube-queue/queue-policy: Priority},
			   annotations: {koord-queue/wait-for-pods-running: "true", koord-queue/enable-queueunit-preemption: "true"}}}]`, `{}`,
			`write: [{parent: org, policy: Block, waitForPodsScheduled: true, allowPriorityAnnotation: true, preemption: {reclaim: true, withinQueue: true}}]`,
		},
		"the older policy label and the implicit root": {
			`[{metadata: {namespace: ns, name: a, labels: {quota.scheduling.koordinator.sh/parent: koordinator-root-quota, kube-queue/queue-policy: Block}}}]`, `{}`,
			`write: [{policy: Block, ` + made + `}]`,
		},
		"an unknown policy": {
			`[{metadata: {namespace: ns, name: a, labels: {koord-queue/queue-policy: Intelligent}}}]`, `{}`,
			`{write: [{policy: Priority, ` + made + `}], problems: [ns/a UnknownPolicy]}`,
		},
		"the operator's own fields stay": {
			`[{metadata: {namespace: ns, name: a}, spec: {max: {nvidia.com/gpu: 8}}}]`,
			`a: ` + followsA + `{policy: Priority, pools: [h100], quotas: [{resource: nvidia.com/gpu, max: 8, deviceClasses: [mine]}]}}`, `{}`,
		},
		"a Queue made by hand": {`[{metadata: {namespace: ns, name: a}}]`, `a: {metadata: {name: a}}`, `problems: [ns/a NameClash]`},
		"two namespaces, one name": {
			`[{metadata: {namespace: also, name: a}}, {metadata: {namespace: ns, name: a}}]`, `a: ` + followsA + `{policy: Priority}}`, `problems: [also/a NameClash]`,
		},
		"the source is gone": {`[]`, `a: ` + followsA + `{}}`, `delete: [a]`},
		"the source's namespace is no longer listed": {
			`[]`, `a: {metadata: {name: a, annotations: {gpugate.dev/elastic-quota: unlisted/a}}}`, `{}`,
		},
	}
	for name, test := range tests {
		t.Run(name, func(t *testing.T) {
			var sources []*elasticquota.ElasticQuota
			var queues map[string]*v1alpha1.Queue
			var got, want outcome
			for _, input := range []struct {
				text string
				into any
			}{{test.sources, &sources}, {test.queues, &queues}, {test.want, &want}} {
				if err := yaml.UnmarshalStrict([]byte(input.text), input.into); err != nil {
					t.Fatal(err)
				}
			}
			plan := elasticquota.Follow([]string{"ns", "also"}, sources, queues)
			for _, write := range plan.Write {
				got.Write = append(got.Write, write.Queue.Spec)
			}
			for _, queue := range plan.Delete {
				got.Delete = append(got.Delete, queue.Name)
			}
			for _, problem := range plan.Problems {
				got.Problems = append(got.Problems, problem.Source.Namespace+"/"+problem.Source.Name+" "+problem.Reason)
			}
			if diff := cmp.Diff(want, got); diff != "" {
				t.Errorf("(-want +got):\n%s", diff)
			}
		})
	}
}

func TestAnAmountThatCannotBeUsedIsReportedAndChangesNothing(t *testing.T) {
	for _, amount := range []string{"1e1.5", "1e999999999", "1e-999999999"} {
		source, err := elasticquota.Read(&unstructured.Unstructured{Object: map[string]any{
			"metadata": map[string]any{"namespace": "ns", "name": "a"},
			"spec":     map[string]any{"max": map[string]any{"cpu": amount}},
		}})
		if err != nil {
			t.Fatal(err)
		}
		queue := &v1alpha1.Queue{}
		queue.Annotations = map[string]string{v1alpha1.AnnotationElasticQuota: "ns/a"}
		plan := elasticquota.Follow([]string{"ns"}, []*elasticquota.ElasticQuota{source}, map[string]*v1alpha1.Queue{"a": queue})
		if len(plan.Write)+len(plan.Delete) > 0 || len(plan.Problems) != 1 || !strings.Contains(plan.Problems[0].Message, "spec.max.cpu") {
			t.Errorf("%s: got %+v", amount, plan)
		}
	}
}
