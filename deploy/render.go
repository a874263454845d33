package deploy

import (
	"bytes"
	"cmp"
	"embed"
	"errors"
	"fmt"
	"io/fs"
	"path"
	"slices"
	"strconv"
	"strings"
	"text/template"

	sprig "github.com/go-task/slim-sprig/v3"
	"k8s.io/apimachinery/pkg/util/version"
	"sigs.k8s.io/yaml"
)

// The chart is rendered without Helm's SDK, which would bring its own Kubernetes libraries and a
// registry client into every build. So its templates keep to the functions and objects that are
// offered here, and a test compares the result with `helm template`.
//
//go:embed chart/Chart.yaml chart/values.yaml chart/values.schema.json chart/files all:chart/templates
var chart embed.FS

// Helm reads only files inside the chart, so it gets a copy of the job kinds.
//go:generate cp ../admission/internal/jobs/kinds.yaml chart/files/kinds.yaml
//go:generate go run ./internal/bound chart/crds
//go:generate go run ./internal/apiref ../docs/api.md

const oldestKubernetes = "1.34"

// Options choose an install.
type Options struct {
	// KubeVersion is the cluster's version, such as "1.36" or "v1.36.2-gke.1". Empty means the
	// oldest supported one, whose install works on all.
	KubeVersion string
	// Values are laid over the chart's in order.
	Values []Values
}

// Manifests renders the Helm chart as one YAML stream, without the CRDs, in an order that can be applied.
func Manifests(options Options) ([]byte, error) {
	scope, err := newScope(options)
	if err != nil {
		return nil, err
	}
	templates := template.New("chart").Option("missingkey=zero")
	if _, err := templates.Funcs(functions(templates)).ParseFS(chart, "chart/templates/*.yaml", "chart/templates/*.tpl"); err != nil {
		return nil, err
	}
	names, err := fs.Glob(chart, "chart/templates/*.yaml")
	if err != nil {
		return nil, err
	}
	// What lives in a namespace cannot be applied before it.
	const first = "chart/templates/namespaces.yaml"
	names = append([]string{first}, slices.DeleteFunc(names, func(name string) bool { return name == first })...)

	var out bytes.Buffer
	for _, name := range names {
		var rendered strings.Builder
		if err := templates.ExecuteTemplate(&rendered, path.Base(name), scope); err != nil {
			if refusal, ok := errors.AsType[refusalError](err); ok {
				return nil, refusal
			}
			return nil, err
		}
		if text := strings.TrimPrefix(strings.TrimSpace(rendered.String()), "---\n"); text != "" {
			fmt.Fprintf(&out, "---\n%s\n", text)
		}
	}
	return out.Bytes(), nil
}

// newScope returns the objects that Helm gives a template.
func newScope(options Options) (map[string]any, error) {
	kube, err := version.ParseGeneric(cmp.Or(options.KubeVersion, oldestKubernetes))
	if err != nil {
		return nil, fmt.Errorf("the Kubernetes version %q is not like %s", options.KubeVersion, oldestKubernetes)
	}
	if kube.LessThan(version.MustParseGeneric(oldestKubernetes)) {
		return nil, fmt.Errorf("gpugate needs Kubernetes %s or later, not %s", oldestKubernetes, options.KubeVersion)
	}
	values, err := loadValues(options.Values)
	if err != nil {
		return nil, err
	}
	var metadata struct{ AppVersion string }
	if err := yaml.Unmarshal([]byte(files{}.Get("Chart.yaml")), &metadata); err != nil {
		return nil, err
	}
	return map[string]any{
		"Values":       values,
		"Chart":        metadata,
		"Files":        files{},
		"Release":      map[string]any{"Namespace": ""},
		"Capabilities": map[string]any{"KubeVersion": map[string]any{"Minor": strconv.Itoa(int(kube.Minor()))}},
	}, nil
}

type files struct{}

// Get returns a file of the chart. As in Helm, a missing one is empty.
func (files) Get(name string) string {
	content, _ := chart.ReadFile("chart/" + name)
	return string(content)
}

// refusalError is a template's own message about the values.
type refusalError string

func (e refusalError) Error() string { return string(e) }

func functions(templates *template.Template) template.FuncMap {
	funcs := sprig.HermeticTxtFuncMap()
	funcs["fail"] = func(message string) (string, error) { return "", refusalError(message) }
	funcs["include"] = func(name string, data any) (string, error) {
		var out strings.Builder
		err := templates.ExecuteTemplate(&out, name, data)
		return out.String(), err
	}
	funcs["toYaml"] = func(value any) (string, error) {
		out, err := yaml.Marshal(value)
		return strings.TrimSuffix(string(out), "\n"), err
	}
	// As in `helm template`, there is no cluster to look in.
	funcs["lookup"] = func(_, _, _, _ string) map[string]any { return map[string]any{} }
	funcs["fromYaml"] = fromYAML[map[string]any]
	funcs["fromYamlArray"] = fromYAML[[]any]
	return funcs
}

func fromYAML[T any](text string) (value T, err error) {
	err = yaml.Unmarshal([]byte(text), &value)
	return value, err
}
