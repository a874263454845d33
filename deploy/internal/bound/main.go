// Command bound narrows the generated CRDs to the values that the controller can decode
// and compute with. Markers cannot do that for Kubernetes' own types or for the entries
// of a map, and this way no new field is forgotten.
package main

import (
	"fmt"
	"log"
	"maps"
	"math"
	"os"
	"path/filepath"
	"strings"

	"sigs.k8s.io/yaml"

	"github.com/gpugate/gpugate/internal/stored"
)

type schema = map[string]any

// timePattern is RFC 3339 as Go reads it. The format date-time allows more, such as a lower-case t.
const timePattern = `^[0-9]{4}-[0-9]{2}-[0-9]{2}T[0-9]{2}:[0-9]{2}:[0-9]{2}(\.[0-9]+)?(Z|[-+]([01][0-9]|2[0-3]):[0-5][0-9])$`

// The allocator divides by a step, as an int64. Text that the pattern refuses is not parsed, as that may not end.
var stepRule = schema{
	"rule": `type(self) == int ? self > 0 && self < 9223372036854775807 : self.matches('[eE].?0*[1-9]....') || !isQuantity(self) ||` +
		` (quantity(self).isGreaterThan(quantity('0')) && quantity(self).isLessThan(quantity('8Ei')))`,
	"message": "must be above 0 and below 8Ei",
}

func main() {
	paths, err := filepath.Glob(filepath.Join(os.Args[1], "*.yaml"))
	if err != nil {
		log.Fatal(err)
	}
	for _, path := range paths {
		if err := rewrite(path); err != nil {
			log.Fatalf("%s: %v", path, err)
		}
	}
}

func rewrite(path string) error {
	content, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	var crd schema
	if err := yaml.Unmarshal(content, &crd); err != nil {
		return err
	}
	for _, version := range crd["spec"].(schema)["versions"].([]any) {
		bound("", version.(schema)["schema"].(schema)["openAPIV3Schema"].(schema))
	}
	if content, err = yaml.Marshal(crd); err != nil {
		return err
	}
	return os.WriteFile(path, fmt.Appendf(nil, "---\n%s", content), 0o644)
}

func bound(path string, s schema) {
	// A bound that a marker has set is kept.
	bounds := schema{}
	switch pattern, _ := s["pattern"].(string); {
	case s["format"] == "int32":
		// Kubernetes 1.34 does not check the format.
		bounds = schema{"minimum": math.MinInt32, "maximum": math.MaxInt32}
	case s["format"] == "date-time":
		bounds = schema{"pattern": timePattern}
	case strings.Contains(pattern, "[KMGTPE]i"):
		s["pattern"] = stored.QuantityPattern
		bounds = schema{"maxLength": stored.QuantityMaxLength}
	}
	if strings.HasSuffix(path, ".validRange.step") {
		bounds["x-kubernetes-validations"] = []any{stepRule}
	}
	maps.Copy(bounds, s)
	maps.Copy(s, bounds)

	properties, _ := s["properties"].(schema)
	for name, property := range properties {
		bound(path+"."+name, property.(schema))
	}
	for _, key := range []string{"items", "additionalProperties"} {
		if inner, ok := s[key].(schema); ok {
			bound(path, inner)
		}
	}
}
