package compat

import (
	"encoding/json"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/gpugate/gpugate/deploy"
	"github.com/gpugate/gpugate/internal/manifest"
)

func crdFields(t *testing.T) []string {
	objects, err := manifest.Decode(deploy.CRDs())
	check(t, err)
	var facts []string
	for _, object := range objects {
		var crd apiextensionsv1.CustomResourceDefinition
		check(t, runtime.DefaultUnstructuredConverter.FromUnstructured(object.Object, &crd))
		for _, name := range append(crd.Spec.Names.ShortNames, crd.Name) {
			facts = append(facts, crd.Spec.Names.Kind+" "+string(crd.Spec.Scope)+" "+name)
		}
		for _, version := range crd.Spec.Versions {
			encoded, err := json.Marshal(version.Schema.OpenAPIV3Schema)
			check(t, err)
			var s schema
			check(t, json.Unmarshal(encoded, &s))
			facts = append(facts, s.describe(version.Name+" "+crd.Spec.Names.Kind)...)
		}
	}
	return facts
}

func chartValues(t *testing.T) []string {
	encoded, err := os.ReadFile(filepath.Join(root, "deploy", "chart", "values.schema.json"))
	check(t, err)
	var s schema
	check(t, json.Unmarshal(encoded, &s))
	return s.describe("values")
}

// schema is the part of a JSON schema that says which fields there are.
type schema struct {
	// Type is a name or a list of them.
	Type       json.RawMessage
	Enum       []json.RawMessage
	Default    json.RawMessage
	Required   []string
	Properties map[string]schema
	Items      *schema
	// AdditionalProperties is a schema or a boolean.
	AdditionalProperties json.RawMessage
}

func (s schema) describe(path string) []string {
	facts := []string{path}
	for name := range strings.FieldsFuncSeq(string(s.Type), func(r rune) bool { return r < 'a' || r > 'z' }) {
		facts = append(facts, path+" "+name)
	}
	for _, value := range s.Enum {
		facts = append(facts, path+" takes "+string(value))
	}
	if s.Default != nil {
		facts = append(facts, path+" defaults to "+string(s.Default))
	}
	for name, field := range s.Properties {
		facts = append(facts, field.describe(path+"."+name)...)
		if !slices.Contains(s.Required, name) {
			facts = append(facts, path+"."+name+" is optional")
		}
	}
	if s.Items != nil {
		facts = append(facts, s.Items.describe(path+"[]")...)
	}
	var values schema
	if json.Unmarshal(s.AdditionalProperties, &values) == nil {
		facts = append(facts, values.describe(path+".*")...)
	}
	return facts
}
