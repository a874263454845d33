// Package schematest checks that whatever the CRDs accept can be decoded, and that the
// engine takes it without a panic or a stall.
package schematest

import (
	"encoding/json"
	"flag"
	"fmt"
	"maps"
	"math"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"testing"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/gpugate/gpugate/admission/internal/objectfile"
	"github.com/gpugate/gpugate/internal/manifest"
	"github.com/gpugate/gpugate/internal/stored"
	"github.com/gpugate/gpugate/internal/testenv"
	"github.com/gpugate/gpugate/sandbox"
)

var (
	seed   = flag.Uint64("schema.seed", 1, "picks the combinations of values")
	rounds = flag.Int("schema.rounds", 20, "how many combinations to try on each object")
)

func TestMain(m *testing.M) {
	testenv.Main(m, sandbox.Options{NoScheduler: true, NoControllerManager: true, NoKubelet: true})
}

type schema = apiextensionsv1.JSONSchemaProps

// extremes are values at and beyond the edges of a field's type.
func extremes(s *schema) []any {
	switch {
	case s.XIntOrString:
		return []any{0, -1, math.MaxInt64, "0", "1n", "0%", "8Ei", "1e64", "1e9999", "1e-9999", "1e1.5", "1e999999999", "1e-999999999"}
	case s.Type == "integer":
		return []any{0, -1, 1024, math.MaxInt32, math.MinInt32, 9999999999, math.MaxInt64}
	case s.Format == "date-time":
		return []any{"0001-01-01T00:00:01.000000Z", "9999-12-31T23:59:59.000000Z", "2026-01-01T00:00:00Z", "2026-01-01t00:00:00z", "2026-01-01T00:00:00+99:99"}
	case slices.ContainsFunc(s.XValidations, func(rule apiextensionsv1.ValidationRule) bool { return strings.Contains(rule.Rule, "duration(self)") }):
		return []any{"0s", "1ns", "-1s", "2562047h", "9999999h", "1d"}
	case s.Type == "boolean":
		return []any{true, false}
	}
	var values []any
	for _, value := range s.Enum {
		values = append(values, json.RawMessage(value.Raw))
	}
	return values
}

// edit sets one field. A step of its path is a key or an index.
type edit struct {
	path  []any
	value any
}

func (e edit) String() string { return fmt.Sprintf("%v=%s", e.path, must(json.Marshal(e.value))) }

// editsOf returns every extreme of every field that the sample has, or could be given without a new list or map.
func editsOf(path []any, s *schema, sample any) []edit {
	var edits []edit
	for _, value := range extremes(s) {
		edits = append(edits, edit{path, value})
	}
	fields, _ := sample.(map[string]any)
	for _, name := range slices.Sorted(maps.Keys(s.Properties)) {
		if field := s.Properties[name]; fields != nil || len(s.Required) == 0 {
			edits = append(edits, editsOf(append(slices.Clip(path), name), &field, fields[name])...)
		}
	}
	if s.AdditionalProperties != nil {
		for _, key := range slices.Sorted(maps.Keys(fields)) {
			edits = append(edits, editsOf(append(slices.Clip(path), key), s.AdditionalProperties.Schema, fields[key])...)
		}
	}
	if items, _ := sample.([]any); len(items) > 0 {
		edits = append(edits, editsOf(append(slices.Clip(path), 0), s.Items.Schema, items[0])...)
	}
	return edits
}

func set(container any, path []any, value any) any {
	if len(path) == 0 {
		return value
	}
	if items, ok := container.([]any); ok {
		items[0] = set(items[0], path[1:], value)
		return items
	}
	fields, _ := container.(map[string]any)
	if fields == nil {
		fields = map[string]any{}
	}
	key := path[0].(string)
	fields[key] = set(fields[key], path[1:], value)
	return fields
}

func TestTheEngineTakesWhateverTheCRDsAccept(t *testing.T) {
	c := testenv.Shared(t)
	samples := must(manifest.Decode(must(os.ReadFile("testdata/objects.yaml"))))
	var sound []runtime.Object
	for _, sample := range samples {
		status := sample.Object["status"]
		c.Create(sample)
		if hasStatusSubresource(sample) {
			c.UpdateStatus(sample, func() { sample.Object["status"] = status })
		}
		sound = append(sound, must(decode(sample)))
	}

	for i, sample := range samples {
		t.Run(sample.GetKind()+"/"+sample.GetName(), func(t *testing.T) {
			try := func(edits ...edit) (accepted bool) {
				object := submit(t, c, sample, edits)
				if object == nil {
					return false
				}
				typed, err := decode(object)
				if err == nil {
					err = run(t.Context(), slices.Replace(slices.Clone(sound), i, i+1, typed))
				}
				if err != nil {
					t.Errorf("%v: %v", edits, err)
				}
				return err == nil
			}

			crd := &apiextensionsv1.CustomResourceDefinition{ObjectMeta: metav1.ObjectMeta{Name: strings.ToLower(sample.GetKind()) + "s.gpugate.dev"}}
			c.For(t).Get(crd)
			edits := editsOf(nil, crd.Spec.Versions[0].Schema.OpenAPIV3Schema, sample.Object)
			accepted := slices.DeleteFunc(slices.Clone(edits), func(e edit) bool { return !try(e) })
			t.Logf("%d of %d values were accepted", len(accepted), len(edits))
			if len(accepted) == 0 || len(accepted) == len(edits) {
				t.Fatal("some should be accepted, and some refused")
			}
			random := rand.New(rand.NewPCG(*seed, uint64(i)))
			for range *rounds {
				random.Shuffle(len(accepted), func(i, j int) { accepted[i], accepted[j] = accepted[j], accepted[i] })
				try(accepted[:min(5, len(accepted))]...)
			}
		})
	}
}

func TestQueuesRefuseFieldsThatWouldDoNothing(t *testing.T) {
	c := testenv.Shared(t)
	for _, mode := range []string{"workers: [east]", "kueue: {clusterQueues: [main]}"} {
		for field, refusal := range map[string]string{
			"moveOffUnhealthy: true": "moveOffUnhealthy excludes", "runTime: {max: 1h}": "runTime excludes", "moveOffUnhealthy: false": "",
		} {
			text := fmt.Sprintf("apiVersion: gpugate.dev/v1alpha1\nkind: Queue\nmetadata: {name: q}\nspec: {%s, %s}", mode, field)
			err := c.Client.Create(t.Context(), must(manifest.Decode([]byte(text)))[0], client.DryRunAll)
			if (err == nil) != (refusal == "") || !strings.Contains(fmt.Sprint(err), refusal) {
				t.Errorf("%s with %s: got %v, want %q", field, mode, err, refusal)
			}
		}
	}
}

func hasStatusSubresource(object client.Object) bool {
	return object.GetObjectKind().GroupVersionKind().Kind != "Ticket"
}

// submit returns the edited object as the API server would store it, or nil if it is refused.
func submit(t *testing.T, c *testenv.Cluster, sample *unstructured.Unstructured, edits []edit) *unstructured.Unstructured {
	result := sample.DeepCopy()
	for _, part := range []string{"spec", "status"} {
		object := sample.DeepCopy()
		var edited bool
		for _, e := range edits {
			if e.path[0] == part {
				set(object.Object, e.path, e.value)
				edited = true
			}
		}
		var err error
		switch {
		case !edited:
			continue
		case part == "spec" || !hasStatusSubresource(object):
			err = c.Client.Update(t.Context(), object, client.DryRunAll)
		default:
			err = c.Client.Status().Update(t.Context(), object, client.DryRunAll)
		}
		if apierrors.IsInvalid(err) {
			return nil
		}
		if err != nil {
			t.Fatalf("%v: %v", edits, err)
		}
		result.Object[part] = object.Object[part]
	}
	return result
}

// decode fails for an object that would have to be salvaged.
func decode(object *unstructured.Unstructured) (runtime.Object, error) {
	typed := must(objectfile.Scheme.New(object.GroupVersionKind())).(client.Object)
	if err := stored.Decode(must(object.MarshalJSON()), typed); err != nil {
		return nil, err
	}
	if fault := stored.Fault(typed); fault != "" {
		return nil, fmt.Errorf("accepted, but unusable: %s", fault)
	}
	return typed, nil
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}
