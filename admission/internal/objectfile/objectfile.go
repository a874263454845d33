// Package objectfile reads Kubernetes objects from files as kubectl does: YAML or
// JSON, several documents or lists. Every error names the file, the place and the cause.
package objectfile

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	utiljson "k8s.io/apimachinery/pkg/util/json"

	"github.com/gpugate/gpugate/internal/yamlfile"
)

// MaxSize is the size of the largest file that is read, in bytes.
const MaxSize = 128 << 20

// Stdin is the path that stands for standard input.
const Stdin = yamlfile.Stdin

// maxListDepth bounds lists within lists, each level of which is parsed anew.
const maxListDepth = 8

// Object is one object of a file, of any kind.
type Object struct {
	// Place is where it stands, such as "cluster.yaml: document at line 12".
	Place string
	GVK   schema.GroupVersionKind
	// Name is the object's name, or else its generateName.
	Name string

	json []byte
}

// String names the object and its place.
func (o Object) String() string {
	return fmt.Sprintf("%s (%s)", o.Place, strings.TrimSpace(o.GVK.Kind+" "+o.Name))
}

// Unstructured returns the object as it is written.
func (o Object) Unstructured() (*unstructured.Unstructured, error) {
	object := &unstructured.Unstructured{}
	if err := utiljson.Unmarshal(o.json, &object.Object); err != nil {
		return nil, fmt.Errorf("%s: %w", o, err)
	}
	object.SetGroupVersionKind(o.GVK)
	return object, nil
}

// Read returns the objects of the file at path, or of stdin if the path is Stdin.
func Read(path string, stdin io.Reader) ([]Object, error) {
	data, err := yamlfile.Read(path, stdin, MaxSize)
	if errors.Is(err, yamlfile.ErrTooLarge) {
		return nil, fmt.Errorf("%w; `gpugate snapshot` writes only what is needed", err)
	}
	if err != nil {
		return nil, err
	}
	return Parse(yamlfile.Name(path), data)
}

// Parse returns the objects in a file's content, with lists flattened. An empty
// list is no error, but an empty file is: it is what a failed command leaves.
func Parse(name string, data []byte) ([]Object, error) {
	var objects []Object
	empty := true
	err := yamlfile.Parse(data, func(document yamlfile.Document) error {
		empty = false
		found, err := flatten(fmt.Sprintf("document at line %d", document.Line), withWordsAsText(document), metav1.TypeMeta{}, 0)
		objects = append(objects, found...)
		return err
	})
	if err != nil {
		return nil, fmt.Errorf("%s: %w", name, err)
	}
	if empty {
		return nil, fmt.Errorf("%s: holds no objects", name)
	}
	for i := range objects {
		objects[i].Place = name + ": " + objects[i].Place
	}
	return objects, nil
}

type header struct {
	metav1.TypeMeta `json:",inline"`
	Metadata        struct {
		Name         string `json:"name"`
		GenerateName string `json:"generateName"`
	} `json:"metadata"`
	Items json.RawMessage `json:"items"`
}

// flatten returns a JSON value's objects. Items of a typed list, such as a
// NodeList, may leave their type implied.
func flatten(place string, value []byte, implied metav1.TypeMeta, depth int) ([]Object, error) {
	if bytes.HasPrefix(value, []byte("[")) {
		return flattenItems(place, value, implied, depth)
	}
	if !bytes.HasPrefix(value, []byte("{")) {
		return nil, fmt.Errorf("%s: expected a Kubernetes object, as `kubectl get -o yaml` writes it, but found %s", place, yamlfile.Excerpt(value))
	}
	head := header{TypeMeta: implied}
	if err := utiljson.Unmarshal(value, &head); err != nil {
		return nil, fmt.Errorf("%s: %w", place, pinpoint(value, err, func(part []byte) error { return utiljson.Unmarshal(part, &header{}) }))
	}
	if itemKind, ok := strings.CutSuffix(head.Kind, "List"); ok && (itemKind == "" || head.Items != nil) {
		if itemKind == "" {
			return flattenItems(place, head.Items, metav1.TypeMeta{}, depth)
		}
		return flattenItems(place, head.Items, metav1.TypeMeta{APIVersion: head.APIVersion, Kind: itemKind}, depth)
	}
	switch {
	case head.Kind == "" && head.Items != nil:
		return nil, fmt.Errorf("%s: has items but no kind; kubectl writes `kind: List` after them, so the file may be cut short", place)
	case head.Kind == "":
		return nil, fmt.Errorf("%s: has no kind", place)
	case head.APIVersion == "":
		return nil, fmt.Errorf("%s: the %s has no apiVersion", place, head.Kind)
	}
	version, err := schema.ParseGroupVersion(head.APIVersion)
	if err != nil {
		return nil, fmt.Errorf("%s: apiVersion: %w", place, err)
	}
	object := Object{Place: place, GVK: version.WithKind(head.Kind), Name: head.Metadata.Name, json: value}
	if object.Name == "" {
		object.Name = head.Metadata.GenerateName
	}
	return []Object{object}, nil
}

func flattenItems(place string, list []byte, implied metav1.TypeMeta, depth int) ([]Object, error) {
	if depth == maxListDepth {
		return nil, fmt.Errorf("%s: lists are nested more than %d deep", place, maxListDepth)
	}
	var items []json.RawMessage
	if list != nil && json.Unmarshal(list, &items) != nil {
		return nil, fmt.Errorf("%s: items: expected a list, but found %s", place, yamlfile.Excerpt(list))
	}
	var objects []Object
	for i, item := range items {
		if string(item) == "null" {
			continue
		}
		found, err := flatten(fmt.Sprintf("%s, item %d", place, i+1), item, implied, depth+1)
		if err != nil {
			return nil, err
		}
		objects = append(objects, found...)
	}
	return objects, nil
}
