// Command apiref writes the API reference from the CRDs, so that it shows what the API server
// enforces: defaults, limits and allowed values.
package main

import (
	"bytes"
	"fmt"
	"log"
	"maps"
	"math"
	"os"
	"slices"
	"strings"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"sigs.k8s.io/yaml"

	"github.com/gpugate/gpugate/deploy"
)

type schema = apiextensionsv1.JSONSchemaProps

func main() {
	if len(os.Args) != 2 {
		log.Fatal("usage: apiref FILE")
	}
	page, err := reference(deploy.CRDs())
	if err == nil {
		err = os.WriteFile(os.Args[1], page, 0o644)
	}
	if err != nil {
		log.Fatal(err)
	}
}

func reference(crds []byte) ([]byte, error) {
	var links []string
	var body bytes.Buffer
	for document := range strings.SplitSeq("\n"+string(crds), "\n---\n") {
		var crd apiextensionsv1.CustomResourceDefinition
		if err := yaml.UnmarshalStrict([]byte(document), &crd); err != nil {
			return nil, err
		}
		for _, version := range crd.Spec.Versions {
			kind, root := crd.Spec.Names.Kind, version.Schema.OpenAPIV3Schema
			links = append(links, fmt.Sprintf("[%s](#%s)", kind, strings.ToLower(kind)))
			scope := "cluster-scoped"
			if crd.Spec.Scope == apiextensionsv1.NamespaceScoped {
				scope = "namespaced"
			}
			fmt.Fprintf(&body, "\n## %s\n\n`%s/%s`, %s. %s\n\n", kind, crd.Spec.Group, version.Name, scope, oneLine(root.Description))
			body.WriteString("| Field | Type | Default | Description |\n|---|---|---|---|\n")
			for _, part := range []string{"spec", "status"} {
				writeFields(&body, part, root.Properties[part])
			}
		}
	}
	return fmt.Appendf(nil, "<!-- Generated from api/ by `make generate`. Do not edit. -->\n\n# API reference\n\n%s\n%s",
		strings.Join(links, ", "), &body), nil
}

// writeFields writes a row for each field under path. [] stands for a list's entry and * for a map's key.
func writeFields(out *bytes.Buffer, path string, parent schema) {
	switch {
	case wellKnown(parent) != "":
	case parent.Items != nil:
		writeFields(out, path+"[]", *parent.Items.Schema)
	case parent.AdditionalProperties != nil:
		writeFields(out, path+".*", *parent.AdditionalProperties.Schema)
	default:
		for _, name := range slices.Sorted(maps.Keys(parent.Properties)) {
			field := parent.Properties[name]
			notes := limits(field)
			if slices.Contains(parent.Required, name) {
				notes = append(notes, "Required.")
			}
			var initial string
			if field.Default != nil {
				initial = "`" + strings.Trim(string(field.Default.Raw), `"`) + "`"
			}
			description := oneLine(field.Description + " " + strings.Join(notes, " "))
			fmt.Fprintf(out, "| `%s.%s` | %s | %s | %s |\n", path, name, typeName(field), initial, description)
			writeFields(out, path+"."+name, field)
		}
	}
}

// wellKnown names the types of Kubernetes itself, which its own reference describes.
func wellKnown(s schema) string {
	switch strings.Join(slices.Sorted(maps.Keys(s.Properties)), " ") {
	case "matchExpressions matchLabels":
		return "LabelSelector"
	case "effect key timeAdded value":
		return "Taint"
	case "lastTransitionTime message observedGeneration reason status type":
		return "Condition"
	case "requestPolicy value":
		return "DeviceCapacity"
	}
	return ""
}

func typeName(s schema) string {
	switch {
	case wellKnown(s) != "":
		return wellKnown(s)
	case s.Items != nil:
		return "list of " + typeName(*s.Items.Schema)
	case s.AdditionalProperties != nil:
		return "map of " + typeName(*s.AdditionalProperties.Schema)
	case s.XIntOrString && strings.Contains(s.Pattern, "[KMGTPE]i"):
		return "quantity"
	case s.XIntOrString:
		return "integer or string"
	case s.Format == "date-time":
		return "time"
	}
	return s.Type
}

func limits(s schema) []string {
	var notes, allowed []string
	for _, value := range s.Enum {
		allowed = append(allowed, "`"+strings.Trim(string(value.Raw), `"`)+"`")
	}
	if len(allowed) > 0 {
		notes = append(notes, "One of "+strings.Join(allowed, ", ")+".")
	}
	if s.Minimum != nil && *s.Minimum != math.MinInt32 {
		notes = append(notes, fmt.Sprintf("At least %v.", *s.Minimum))
	}
	if s.Maximum != nil && *s.Maximum != math.MaxInt32 {
		notes = append(notes, fmt.Sprintf("At most %v.", *s.Maximum))
	}
	for _, most := range []*int64{s.MaxItems, s.MaxProperties} {
		if most != nil {
			notes = append(notes, fmt.Sprintf("At most %d entries.", *most))
		}
	}
	return notes
}

// oneLine makes text safe for a table's cell.
func oneLine(text string) string {
	return strings.NewReplacer("|", `\|`, "<", "&lt;").Replace(strings.Join(strings.Fields(text), " "))
}
