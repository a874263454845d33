package objectfile

import (
	"encoding/json"
	"reflect"
	"slices"

	"go.yaml.in/yaml/v3"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	utiljson "k8s.io/apimachinery/pkg/util/json"

	"github.com/gpugate/gpugate/internal/stored"
	"github.com/gpugate/gpugate/internal/yamlfile"
)

// withWordsAsText returns a document's JSON. kubectl takes a word such as y, no or off for
// a boolean wherever it stands. Here it stays a word where text is expected.
func withWordsAsText(document yamlfile.Document) []byte {
	var value any
	if document.Syntax == nil || !hasWord(document.Syntax) || utiljson.Unmarshal(document.JSON, &value) != nil {
		return document.JSON
	}
	content, _ := json.Marshal(restoreWords(value, document.Syntax.Content[0], nil)) // it came from JSON
	return content
}

// isWord reports whether a node is text in YAML 1.2, and a boolean in YAML 1.1.
func isWord(node *yaml.Node) bool {
	return node.Tag == "!!str" && node.Style == 0 && len(node.Value) <= len("yes") && node.Decode(new(bool)) == nil
}

func hasWord(node *yaml.Node) bool { return isWord(node) || slices.ContainsFunc(node.Content, hasWord) }

// restoreWords takes a value, the node that it was read from, and its type or nil.
func restoreWords(value any, node *yaml.Node, typ reflect.Type) any {
	if node.Alias != nil {
		node = node.Alias
	}
	for typ != nil && typ.Kind() == reflect.Pointer {
		typ = typ.Elem()
	}
	switch value := value.(type) {
	case bool:
		if typ != nil && typ.Kind() == reflect.String && isWord(node) {
			return node.Value
		}
	case []any:
		var itemType reflect.Type
		if typ != nil && typ.Kind() == reflect.Slice {
			itemType = typ.Elem()
		}
		for i := range min(len(value), len(node.Content)) {
			value[i] = restoreWords(value[i], node.Content[i], itemType)
		}
	case map[string]any:
		restoreWordsOfMap(value, node, typeOfMap(value, typ))
	}
	return value
}

func restoreWordsOfMap(fields map[string]any, node *yaml.Node, typ reflect.Type) {
	for i := 0; i+1 < len(node.Content); i += 2 {
		key, child := node.Content[i], node.Content[i+1]
		switch value, found := fields[key.Value]; {
		case key.Tag == "!!merge":
			restoreWords(fields, child, typ)
		case found:
			fields[key.Value] = restoreWords(value, child, stored.TypeOfKey(typ, key.Value))
		}
	}
}

// typeOfMap also knows the parts that any kind of job has: metadata and pod specs.
func typeOfMap(fields map[string]any, declared reflect.Type) reflect.Type {
	known := Scheme.AllKnownTypes()[(&unstructured.Unstructured{Object: fields}).GroupVersionKind()]
	switch {
	case declared != nil && declared != reflect.TypeFor[runtime.RawExtension]() && (declared.Kind() == reflect.Map || declared.Kind() == reflect.Struct):
		return declared
	case known != nil:
		return known
	case fields["containers"] != nil:
		return reflect.TypeFor[corev1.PodSpec]()
	default:
		return reflect.TypeFor[metav1.PartialObjectMetadata]()
	}
}
