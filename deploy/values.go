package deploy

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/santhosh-tekuri/jsonschema/v6"
	"github.com/santhosh-tekuri/jsonschema/v6/kind"
	"golang.org/x/text/language"
	"golang.org/x/text/message"
	"k8s.io/apimachinery/pkg/runtime"
	"sigs.k8s.io/yaml"

	"github.com/gpugate/gpugate/internal/yamlfile"
)

// Values override the chart's values.yaml. They hold only what JSON decodes to.
type Values = map[string]any

// ParseValues reads a YAML file of values. As in Helm, each of its documents is laid over those before.
func ParseValues(content []byte) (Values, error) {
	values := Values{}
	err := yamlfile.Parse(content, func(document yamlfile.Document) error {
		layer, err := document.Map()
		overlay(values, layer)
		return err
	})
	if err != nil {
		return nil, fmt.Errorf("not a YAML map of values: %w", err)
	}
	return values, nil
}

// loadValues lays the layers over the chart's defaults and checks the result against its schema.
func loadValues(layers []Values) (Values, error) {
	overrides := Values{}
	for _, layer := range layers {
		overlay(overrides, runtime.DeepCopyJSON(layer))
	}
	var values map[string]any
	if err := yaml.Unmarshal([]byte(files{}.Get("values.yaml")), &values); err != nil {
		return nil, err
	}
	overlay(values, overrides)
	dropNulls(values)
	return values, checkValues(values)
}

// overlay follows Helm: maps are merged, and everything else is replaced.
func overlay(base, layer map[string]any) {
	for key, value := range layer {
		below, wasMap := base[key].(map[string]any)
		if above, isMap := value.(map[string]any); isMap && wasMap {
			overlay(below, above)
		} else {
			base[key] = value
		}
	}
}

// dropNulls follows Helm too: null is how a default is removed.
func dropNulls(values map[string]any) {
	for key, value := range values {
		switch value := value.(type) {
		case nil:
			delete(values, key)
		case map[string]any:
			dropNulls(value)
		}
	}
}

// checkValues uses the validator that Helm uses.
func checkValues(values map[string]any) error {
	const name = "values.schema.json"
	document, err := jsonschema.UnmarshalJSON(strings.NewReader(files{}.Get(name)))
	if err != nil {
		return err
	}
	compiler := jsonschema.NewCompiler()
	if err := compiler.AddResource("chart:///"+name, document); err != nil {
		return err
	}
	schema, err := compiler.Compile("chart:///" + name)
	if err != nil {
		return err
	}
	err = schema.Validate(values)
	invalid, ok := errors.AsType[*jsonschema.ValidationError](err)
	if !ok {
		return err
	}
	problems := slices.Sorted(slices.Values(describe(invalid)))
	const most = 10
	if len(problems) > most {
		problems = append(problems[:most], fmt.Sprintf("and %d more", len(problems)-most))
	}
	return fmt.Errorf("invalid values: %s", strings.Join(problems, "; "))
}

// describe names each value that is at fault as --set would.
func describe(invalid *jsonschema.ValidationError) []string {
	var problems []string
	for _, cause := range invalid.Causes {
		problems = append(problems, describe(cause)...)
	}
	if unknown, ok := invalid.ErrorKind.(*kind.AdditionalProperties); ok {
		for _, key := range unknown.Properties {
			problems = append(problems, strings.Join(append(slices.Clip(invalid.InstanceLocation), key), ".")+" is a forbidden property")
		}
	}
	if len(problems) > 0 {
		return problems
	}
	problem := invalid.ErrorKind.LocalizedString(message.NewPrinter(language.English))
	return []string{strings.TrimPrefix(strings.Join(invalid.InstanceLocation, ".")+": "+problem, ": ")}
}
