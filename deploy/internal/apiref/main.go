// Command apiref writes the API reference from the CRDs, so that it shows what the API server
// enforces: defaults, limits and allowed values.
package main

import (
	"bytes"
	"cmp"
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

const header = "<!-- Generated from api/ by `make generate`. Do not edit. -->\n\n# API reference\n\n" +
	"The kinds of `gpugate.dev/v1alpha1` are %s. `kubectl explain` describes the deeper fields of each status.\n%s"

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
			scope := "Cluster-scoped."
			if crd.Spec.Scope == apiextensionsv1.NamespaceScoped {
				scope = "Namespaced."
			}
			fmt.Fprintf(&body, "\n## %s\n\n%s %s\n", kind, scope, describe(kind, root.Description))
			w := writer{out: &body, seen: map[string]string{}}
			for _, part := range []string{"spec", "status"} {
				if fields, exists := root.Properties[part]; exists {
					fmt.Fprintf(&body, "\n`%s`:\n\n", part)
					w.writeFields([]string{part}, fields)
				}
			}
		}
	}
	return fmt.Appendf(nil, header, strings.Join(links, ", "), &body), nil
}

// writer writes the fields of one kind as a nested list.
type writer struct {
	out *bytes.Buffer
	// seen has the first path of each type, by the names of its fields.
	seen map[string]string
}

func (w writer) writeFields(path []string, parent schema) {
	for _, name := range fieldsOf(parent) {
		field, inner := parent.Properties[name], element(parent.Properties[name])
		notes := []string{typeName(field)}
		// Only gpugate writes a status, so nobody needs its limits.
		if path[0] == "spec" {
			notes = append(notes, limits(field, slices.Contains(parent.Required, name))...)
		}
		fmt.Fprintf(w.out, "%s- `%s` (%s)", strings.Repeat("  ", len(path)-1), name, strings.Join(notes, ", "))
		if description := describe(name, field.Description); description != "" {
			fmt.Fprint(w.out, ": ", description)
		}

		fieldPath, signature := append(slices.Clip(path), name), strings.Join(fieldsOf(inner), "`, `")
		switch {
		case signature == "" || wellKnown(inner) != "":
			fmt.Fprintln(w.out)
		case w.seen[signature] != "":
			fmt.Fprintf(w.out, " Like `%s`.\n", w.seen[signature])
		case path[0] == "status" && len(path) > 1:
			w.seen[signature] = strings.Join(fieldPath, ".")
			fmt.Fprintf(w.out, " Has `%s`.\n", signature)
		default:
			w.seen[signature] = strings.Join(fieldPath, ".")
			fmt.Fprintln(w.out)
			w.writeFields(fieldPath, inner)
		}
	}
}

func fieldsOf(s schema) []string { return slices.Sorted(maps.Keys(s.Properties)) }

// element returns the type of a list's or map's entries, or else the type itself.
func element(s schema) schema {
	switch {
	case s.Items != nil:
		return element(*s.Items.Schema)
	case s.AdditionalProperties != nil:
		return element(*s.AdditionalProperties.Schema)
	}
	return s
}

// describe turns a Go comment into one line that does not repeat the name.
func describe(name, comment string) string {
	words := strings.Fields(strings.ReplaceAll(comment, "<", "&lt;"))
	if len(words) < 3 {
		return strings.Join(words, " ")
	}
	if strings.EqualFold(words[0], name) && !strings.HasPrefix(words[1], "nodes") {
		words = words[1:]
		if slices.Contains([]string{"is", "are", "says"}, words[0]) && words[1] != "that" {
			words = words[1:]
		}
	}
	text := strings.Join(words, " ")
	if strings.ContainsAny(words[0], "./") || strings.ToLower(words[0]) != words[0] {
		return text
	}
	return strings.ToUpper(text[:1]) + text[1:]
}

// wellKnown names the types of Kubernetes itself, which its own reference describes.
func wellKnown(s schema) string {
	switch strings.Join(fieldsOf(s), " ") {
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
	case len(s.Enum) > 0:
		var allowed []string
		for _, value := range s.Enum {
			allowed = append(allowed, code(value))
		}
		return strings.Join(allowed, "/")
	case s.Items != nil:
		return `\[]` + typeName(*s.Items.Schema)
	case s.AdditionalProperties != nil:
		return `map\[string]` + typeName(*s.AdditionalProperties.Schema)
	case s.XIntOrString && strings.Contains(s.Pattern, "[KMGTPE]i"):
		return "quantity"
	case s.XIntOrString:
		return "integer or string"
	case s.Format == "date-time":
		return "time"
	case slices.ContainsFunc(s.XValidations, func(v apiextensionsv1.ValidationRule) bool { return strings.Contains(v.Rule, "duration(self)") }):
		return "duration"
	}
	return s.Type
}

func limits(s schema, required bool) (notes []string) {
	if required {
		notes = append(notes, "required")
	}
	if s.Default != nil && string(s.Default.Raw) != "{}" {
		notes = append(notes, "default "+code(*s.Default))
	}
	if s.Minimum != nil && *s.Minimum != math.MinInt32 {
		notes = append(notes, fmt.Sprint("≥", *s.Minimum))
	}
	if s.Maximum != nil && *s.Maximum != math.MaxInt32 {
		notes = append(notes, fmt.Sprint("≤", *s.Maximum))
	}
	if most := cmp.Or(s.MaxItems, s.MaxProperties); most != nil {
		notes = append(notes, fmt.Sprintf("≤%d entries", *most))
	}
	return notes
}

func code(value apiextensionsv1.JSON) string { return "`" + strings.Trim(string(value.Raw), `"`) + "`" }
