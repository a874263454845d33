package objectfile

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/api/resource"
	utiljson "k8s.io/apimachinery/pkg/util/json"

	"github.com/gpugate/gpugate/internal/yamlfile"
)

var (
	wrongType    = regexp.MustCompile(`cannot unmarshal .* of type (\S+)$`)
	unknownField = regexp.MustCompile(`unknown field ".*"$`)
)

// pinpoint rewrites a decoding error to name the field and its value. Types that
// decode themselves, such as quantities, say neither. So it decodes one branch
// of the document at a time and follows the one that fails.
func pinpoint(document []byte, cause error, decode func([]byte) error) error {
	var value any
	if utiljson.Unmarshal(document, &value) != nil {
		return cause
	}
	path, wrap := "", func(v any) any { return v }
	try := func(v any) error {
		part, _ := json.Marshal(wrap(v)) // it came from JSON
		return decode(part)
	}
	for {
		all := branches(value)
		i := slices.IndexFunc(all, func(b branch) bool { return try(b.alone(b.value)) != nil })
		// If the container fails with nothing in it too, it is itself the fault.
		if i < 0 || try(all[i].empty) != nil {
			break
		}
		outer, next := wrap, all[i]
		path, value, wrap = path+next.step, next.value, func(v any) any { return outer(next.alone(v)) }
	}
	if err := try(value); err != nil && path != "" {
		found, _ := json.Marshal(value)
		return fmt.Errorf("%s: %s", strings.TrimPrefix(path, "."), complaint(err, yamlfile.Excerpt(found)))
	}
	return cause
}

// branch is one entry of a map or list.
type branch struct {
	step  string
	value any
	// alone makes a container with this entry only, and empty is one with none.
	alone func(value any) any
	empty any
}

func branches(container any) []branch {
	var all []branch
	switch container := container.(type) {
	case map[string]any:
		for _, key := range slices.Sorted(maps.Keys(container)) {
			all = append(all, branch{"." + key, container[key], func(v any) any { return map[string]any{key: v} }, map[string]any{}})
		}
	case []any:
		for i, item := range container {
			all = append(all, branch{fmt.Sprintf("[%d]", i), item, func(v any) any { return []any{v} }, []any{}})
		}
	}
	return all
}

func complaint(err error, found string) string {
	if errors.Is(err, resource.ErrFormatWrong) || errors.Is(err, resource.ErrSuffix) || errors.Is(err, resource.ErrNumeric) {
		return "expected a quantity such as 8, 500m or 80Gi, but found " + found
	}
	if unknown := unknownField.FindString(err.Error()); unknown != "" {
		return unknown
	}
	match := wrongType.FindStringSubmatch(err.Error())
	if match == nil {
		return fmt.Sprintf("cannot read %s: %v", found, err)
	}
	goType, expected := match[1], "a map"
	switch {
	case strings.HasPrefix(goType, "[]"):
		expected = "a list"
	case strings.HasPrefix(goType, "int"):
		expected = "a whole number (" + goType + ")"
	case goType == "bool":
		expected = "true or false"
	case goType == "string", !strings.ContainsAny(found[:1], `"[{`):
		return fmt.Sprintf("found %s; if it is meant as text, put it in quotes", found)
	}
	return fmt.Sprintf("expected %s, but found %s", expected, found)
}
