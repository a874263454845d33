package e2e

import (
	"fmt"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/gpugate/gpugate/api/v1alpha1"
	"github.com/gpugate/gpugate/deploy"
	"github.com/gpugate/gpugate/internal/fixture"
	"github.com/gpugate/gpugate/internal/manifest"
	"github.com/gpugate/gpugate/internal/stored"
	"github.com/gpugate/gpugate/internal/testenv"
	"github.com/gpugate/gpugate/sandbox"
)

// unusableObjects are by kind and name. The first release's CRDs accepted each, on Kubernetes 1.34.
var unusableObjects = map[string]string{
	"Queue fraction": `spec: {quotas: [{resource: cpu, max: "1e1.5"}]}`,
	"Queue vast":     `spec: {quotas: [{resource: cpu, max: "1e999999999"}]}`,
	"Queue tiny":     `spec: {quotas: [{resource: cpu, min: "1e-999999999"}]}`,
	"GPUPool many":   `spec: {nodeSelector: {pool: many}, maxNodes: 9999999999}`,
	"GPUPool stepless": `spec: {nodeSelector: {pool: stepless}, node: {devices: [{driver: gpu.nvidia.com, count: 1, allowMultipleAllocations: true,
	  capacity: {memory: {value: 80Gi, requestPolicy: {default: 1Gi, validRange: {min: 1Gi, step: 0}}}}}]}}`,
	"ReadinessRule odd": `spec: {nodeSelector: {matchLabels: {a: b}}, conditions: [{type: A, requiredStatus: "True"}],
	  taint: {key: readiness.k8s.io/odd, effect: NoSchedule, timeAdded: 2026-01-01t00:00:00z}}`,
}

func TestAStoredObjectThatCannotBeUsedHurtsOnlyItself(t *testing.T) {
	c := testenv.Start(t, sandbox.Options{NoScheduler: true, NoControllerManager: true, NoKubelet: true})
	apply := func(title string, options ...client.CreateOption) error {
		kind, name, _ := strings.Cut(title, " ")
		objects, err := manifest.Decode(fmt.Appendf(nil, "{apiVersion: gpugate.dev/v1alpha1, kind: %s, metadata: {name: %s}, %s}", kind, name, unusableObjects[title]))
		if err != nil {
			t.Fatal(err)
		}
		return c.Client.Create(t.Context(), objects[0], options...)
	}
	waitUntilRefused := func() {
		for title := range unusableObjects {
			testenv.Eventually(t, func() error {
				err := apply(title, client.DryRunAll)
				return testenv.Equal(fmt.Sprintf("%s is invalid (%v)", title, err), strings.Contains(fmt.Sprint(err), " is invalid: "), true)
			})
		}
	}
	waitUntilRefused()

	c.AddNodes(fixture.Node{Name: "a"})
	c.Create(fixture.Queue("default"))
	controller := c.StartController()
	for _, resource := range []string{"queues", "gpupools", "readinessrules"} {
		crd := &apiextensionsv1.CustomResourceDefinition{ObjectMeta: metav1.ObjectMeta{Name: resource + ".gpugate.dev"}}
		c.Update(crd, func() {
			crd.Spec.Versions[0].Schema.OpenAPIV3Schema = &apiextensionsv1.JSONSchemaProps{Type: "object", XPreserveUnknownFields: new(true)}
		})
	}
	for title := range unusableObjects {
		testenv.Eventually(t, func() error { return apply(title) })
	}

	check := func(phase string) {
		good, held := fixture.Job("good-"+phase), fixture.Job("held-"+phase, fixture.InQueue("vast"))
		c.Create(good, held)
		c.WaitForReason(good, v1alpha1.ReasonAdmitted)
		c.WaitForReason(held, v1alpha1.ReasonInvalid, `spec.quotas[0].max: "1e999999999"`)
		for title := range unusableObjects {
			_, name, _ := strings.Cut(title, " ")
			testenv.Eventually(t, func() error {
				var events corev1.EventList
				c.List(&events, client.MatchingFields{"involvedObject.name": name})
				return testenv.Equal("log and event of "+title, strings.Contains(controller.Log(), `object="`+name+`"`) && len(events.Items) > 0, true)
			})
		}
	}
	check("at-once")
	controller.Kill()
	c.Apply(deploy.CRDs())
	waitUntilRefused()
	controller = c.StartController()
	check("after-restart")

	for _, command := range []string{"doctor", "status"} {
		out, _ := c.Command(command).CombinedOutput()
		for title := range unusableObjects {
			if !strings.Contains(string(out), title+": spec.") {
				t.Errorf("%s does not name %s:\n%s", command, title, out)
			}
		}
	}
	if out, err := c.Command("snapshot").CombinedOutput(); err != nil {
		t.Errorf("snapshot: %v\n%s", err, out)
	}

	// The status is written although the spec is no longer valid, and a correction is all that it takes.
	config := c.Config()
	config.Wrap(stored.Transport)
	salvaging, err := fixture.NewClient(config)
	if err != nil {
		t.Fatal(err)
	}
	queue := fixture.Queue("vast")
	testenv.Eventually(t, func() error {
		if err := salvaging.Get(t.Context(), client.ObjectKeyFromObject(queue), queue); err != nil {
			return err
		}
		invalid := meta.IsStatusConditionFalse(queue.Status.Conditions, v1alpha1.ConditionValid)
		return testenv.Equal("Valid=False, and the two waiting jobs", invalid && queue.Status.Pending == 2, true)
	})
	if err := c.Client.Patch(t.Context(), queue, client.RawPatch(types.JSONPatchType, []byte(`[{"op": "remove", "path": "/spec/quotas/0/max"}]`))); err != nil {
		t.Fatal(err)
	}
	c.WaitForReason(fixture.Job("held-at-once"), v1alpha1.ReasonAdmitted)
}
