package stored

import (
	"encoding/json"
	"fmt"
	"maps"
	"reflect"
	"regexp"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/api/resource"
	utiljson "k8s.io/apimachinery/pkg/util/json"
)

// The quantities that can be decoded and computed with. The work of parsing or
// comparing one grows with its exponent, to hours for 1e999999999.
const (
	QuantityPattern   = `^[-+]?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][-+]?0*[0-9]{1,4})?$`
	QuantityMaxLength = 64
)

var endless = regexp.MustCompile(`"\s*[-+]?([\d.]*[eE][-+]?0*[1-9]\d{4,}\s*"|[\d.]{65})`)

// MayBeEndless reports whether JSON has text that, as a quantity, is too large to compute with.
func MayBeEndless(data []byte) bool { return endless.Match(data) }

// Prune removes from fields each value that the type of example cannot take, and names those.
func Prune(fields map[string]any, example any) []string {
	var p pruner
	p.prune("", fields, reflect.TypeOf(example))
	return p.faults
}

type pruner struct{ faults []string }

// prune returns what is left of a value, or nil.
func (p *pruner) prune(path string, value any, typ reflect.Type) any {
	for typ.Kind() == reflect.Pointer {
		typ = typ.Elem()
	}
	fields, isMap := value.(map[string]any)
	items, isList := value.([]any)
	switch {
	case reflect.PointerTo(typ).Implements(reflect.TypeFor[json.Unmarshaler]()):
	case isList && typ.Kind() == reflect.Slice:
		for i, item := range items {
			items[i] = p.prune(fmt.Sprintf("%s[%d]", path, i), item, typ.Elem())
		}
		return items
	case isMap && (typ.Kind() == reflect.Map || typ.Kind() == reflect.Struct):
		for _, key := range slices.Sorted(maps.Keys(fields)) {
			if inner := TypeOfKey(typ, key); inner != nil {
				fields[key] = p.prune(path+"."+key, fields[key], inner)
			}
		}
		return fields
	}
	data, _ := json.Marshal(value) // it came from JSON
	if typ == reflect.TypeFor[resource.Quantity]() && MayBeEndless(data) || utiljson.Unmarshal(data, reflect.New(typ).Interface()) != nil {
		p.faults = append(p.faults, fmt.Sprintf("%s: %.40s is out of range or no valid %s", strings.TrimPrefix(path, "."), data, strings.ToLower(typ.Name())))
		return nil
	}
	return value
}

// TypeOfKey returns the type of a map's entry or a struct's field, or nil if there is no such field.
func TypeOfKey(container reflect.Type, key string) reflect.Type {
	if container.Kind() == reflect.Map {
		return container.Elem()
	}
	for _, field := range reflect.VisibleFields(container) {
		if name, _, _ := strings.Cut(field.Tag.Get("json"), ","); name == key {
			return field.Type
		}
	}
	return nil
}
