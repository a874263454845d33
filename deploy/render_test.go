package deploy_test

import (
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/gpugate/gpugate/deploy"
	"github.com/gpugate/gpugate/internal/manifest"
	"github.com/gpugate/gpugate/internal/nodestate"
)

func render(kubeVersion, values string) ([]byte, error) {
	layer, err := deploy.ParseValues([]byte(values))
	if err != nil {
		return nil, err
	}
	return deploy.Manifests(deploy.Options{KubeVersion: kubeVersion, Values: []deploy.Values{layer}})
}

// objects indexes a rendered stream by "Kind/name".
func objects(t *testing.T, stream []byte, err error) map[string]map[string]any {
	t.Helper()
	if err != nil {
		t.Fatalf("%v\n%s", err, stream)
	}
	decoded, err := manifest.Decode(stream)
	if err != nil {
		t.Fatal(err)
	}
	byName := map[string]map[string]any{}
	for _, object := range decoded {
		name := object.GetKind() + "/" + object.GetName()
		if byName[name] != nil {
			name += "/" + object.GetNamespace()
		}
		byName[name] = object.Object
	}
	return byName
}

const severalDocuments = `# The first document is empty.
---
---
admission: {enabled: no}
probe: {enabled: false}
---
readiness: {enabled: false}
admission: {kueue: {enabled: false}}
probe: {enabled: true}
`

func requireQueueWith(defaultSpec string) string {
	return "admission: {requireQueue: {enabled: true}, defaultQueue: {spec: {" + defaultSpec + "}}}"
}

func TestPartsInstallAlone(t *testing.T) {
	const (
		controller = "Deployment/gpugate"
		probe      = "DaemonSet/gpugate-probe"
		rule       = "ReadinessRule/nvidia-gpu"
		queue      = "Queue/default"
		hold       = "ValidatingAdmissionPolicy/gpugate-hold-jobs"
		suspend    = "MutatingAdmissionPolicy/gpugate-suspend-jobs"
	)
	for _, test := range []struct {
		kubeVersion, values string
		want                []string
	}{
		{"", "", []string{controller, probe, rule, queue, hold}},
		{"v1.35.9-eks-1", "", []string{controller, probe, rule, queue, hold}},
		{"v1.36.2-gke.1", "", []string{controller, probe, rule, queue, hold, suspend}},
		{"", "admission: {requireQueue: {enabled: true}}", []string{controller, probe, rule, hold}},
		{"", requireQueueWith("quotas: [{resource: cpu, max: 8}, {resource: nvidia.com/gpu, min: 8}]"), []string{controller, probe, rule, hold}},
		{"", requireQueueWith("quotas: [{resource: nvidia.com/gpu, max: 0}]"), []string{controller, probe, rule, queue, hold}},
		{"", requireQueueWith("namespaceSelector: {}"), []string{controller, probe, rule, queue, hold}},
		{"1.37", severalDocuments, []string{probe}},
		{"1.37", "admission: {enabled: false}", []string{controller, probe, rule}},
		{"1.37", "{readiness: {enabled: false}, probe: {enabled: false}}", []string{controller, queue, hold, suspend}},
		{"1.37", "{readiness: {enabled: false}, admission: {enabled: false}}", []string{probe}},
	} {
		stream, err := render(test.kubeVersion, test.values)
		rendered := objects(t, stream, err)
		got := slices.DeleteFunc([]string{controller, probe, rule, queue, hold, suspend}, func(name string) bool { return rendered[name] == nil })
		if diff := cmp.Diff(test.want, got); diff != "" {
			t.Errorf("%s with %s (-want +got):\n%s", test.kubeVersion, test.values, diff)
		}
	}
}

// badValues maps values to a part of their error.
var badValues = map[string]string{
	"controler: {}":                                          "controler",
	"controller: {replicas: two}":                            "replicas",
	"controller: {extraArgs: [oops]}":                        "extraArgs",
	"namespaces: {controller: 'a\" || true'}":                "controller",
	"namespaces: {probe: gpugate-system}":                    "must differ",
	"namespaces: {probe: kube-public}":                       "delete it on uninstall",
	"gpuNodes: []":                                           "gpuNodes",
	"image: null":                                            "image",
	"admission: {jobKinds: [{apiVersion: a.b/v1, kind: A}]}": "suspend",
	"{readiness: {enabled: false}, admission: {enabled: false}, probe: {enabled: false}}": "nothing to install",
}

func TestBadInputIsNamed(t *testing.T) {
	check := func(kubeVersion, values, want string) {
		if _, err := render(kubeVersion, values); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("version %q, values %q: got error %v, want one with %q", kubeVersion, values, err, want)
		}
	}
	for values, want := range badValues {
		check("", values, want)
	}
	check("", "[a]", "not a YAML map")
	check("", "probe: {}\n---\nimage: {}\nimage: {}", `line 4: the key "image" is given twice`)
	check("", `{"image": {}, "image": {}}`, `duplicate field "image"`)
	var manyKeys strings.Builder
	for i := range 40_000 {
		manyKeys.WriteString("k" + strconv.Itoa(i) + ": 1\n")
	}
	if _, err := render("", manyKeys.String()); err == nil || !strings.HasSuffix(err.Error(), "is a forbidden property; and 39990 more") {
		t.Errorf("40,000 unknown keys: %.500v", err)
	}
	check("1.33.4", "", "1.34 or later")
	check("latest", "", `"latest"`)
}

// unusualValues sets what the examples do not, with text that would break careless quoting.
const unusualValues = `
image: {repository: "registry.example.com:5000/a", tag: "1.10", pullSecrets: ["123"], pullPolicy: null}
namespaces: {controller: "1", probe: "true"}
controller:
  replicas: 1
  resources: {requests: {cpu: null}, limits: {memory: 2000000000}}
  nodeSelector: {a: "yes"}
  podAnnotations: {note: "a: b\n# c"}
  extraArgs: ["--x=a: b #c"]
probe: {tolerations: null, env: [{name: A, value: "1"}], podAnnotations: {a: "<b>"}}
readiness: {defaultRule: {name: "null", spec: {nodeSelector: {matchLabels: {a: b}}, staleAfter: null}}}
admission:
  defaultQueue: {spec: {quotas: [{resource: cpu, max: 10000000}]}}
  kueue: {enabled: true}
  dispatch: {enabled: true}
  jobKinds: [{apiVersion: example.com/v1, kind: Run, resource: runs, suspend: 'spec.a"b', podSets: [{template: spec.pod}]}]
`

func TestValuesStayText(t *testing.T) {
	stream, err := render("1.37", unusualValues)
	template, _, _ := unstructured.NestedMap(objects(t, stream, err)["Deployment/gpugate"], "spec", "template")
	encoded, err := json.Marshal(template)
	if err != nil {
		t.Fatal(err)
	}
	for _, want := range []string{`"registry.example.com:5000/a:1.10"`, `{"name":"123"}`, `"--x=a: b #c"`, `"a: b\n# c"`, `{"a":"yes"}`, `"memory":2000000000`} {
		if !strings.Contains(string(encoded), want) {
			t.Errorf("the controller's pod lacks %s:\n%s", want, encoded)
		}
	}
}

// Helm keeps a null that overrides no default, and an upgrade with --reuse-values has no new default.
func TestControllerNeedsNoOptionalValue(t *testing.T) {
	want := []any{
		map[string]any{"key": nodestate.DefaultStartupTaintKey, "operator": "Exists"},
		map[string]any{"key": nodestate.DefaultUnhealthyTaintKey, "operator": "Exists"},
	}
	for _, values := range nullValues {
		stream, err := render("1.37", values)
		rendered := objects(t, stream, err)
		budget, _, _ := unstructured.NestedString(rendered["PodDisruptionBudget/gpugate"], "spec", "maxUnavailable")
		tolerations, _, _ := unstructured.NestedSlice(rendered["Deployment/gpugate"], "spec", "template", "spec", "tolerations")
		if budget != "100%" || !cmp.Equal(tolerations, want) {
			t.Errorf("%s: got maxUnavailable %q and the tolerations %v, want 100%% and %v", values, budget, tolerations, want)
		}
	}
}

var nullValues = []string{
	"controller: {maxUnavailable: null, tolerations: null}",
	"readiness: {defaultRule: {create: false, spec: {unhealthyTaint: null}}}",
	// A toleration with no key would tolerate every taint.
	`readiness: {defaultRule: {create: false, spec: {taint: {key: ""}, unhealthyTaint: {key: null}}}}`,
}

func TestSameAsHelm(t *testing.T) {
	helm := os.Getenv("HELM")
	if helm == "" {
		t.Skip("HELM names no program; `make test-chart` sets it")
	}
	run := func(values string, args ...string) ([]byte, error) {
		cmd := exec.CommandContext(t.Context(), helm, append(args, "--values=-")...)
		cmd.Stdin, cmd.Env = strings.NewReader(values), append(os.Environ(), "KUBECONFIG="+filepath.Join(t.TempDir(), "none"))
		return cmd.CombinedOutput()
	}

	cases := append([]string{"", unusualValues, severalDocuments}, nullValues...)
	for _, pattern := range []string{"values/*.yaml", "nodepools/*/values.yaml"} {
		files, _ := filepath.Glob("../examples/" + pattern)
		if len(files) == 0 {
			t.Fatalf("no example matches %s", pattern)
		}
		for _, file := range files {
			values, err := os.ReadFile(file)
			if err != nil {
				t.Fatal(err)
			}
			cases = append(cases, string(values))
		}
	}
	for _, values := range cases {
		for _, kubeVersion := range []string{"1.34.0", "1.37.0"} {
			theirs, err := run(values, "template", "gpugate", "chart", "--namespace=kube-system", "--include-crds", "--kube-version="+kubeVersion)
			want := objects(t, theirs, err)
			ours, err := render(kubeVersion, values)
			if diff := cmp.Diff(want, objects(t, append(deploy.CRDs(), ours...), err)); diff != "" {
				t.Errorf("on %s with\n%s\n(-helm +ours):\n%s", kubeVersion, values, diff)
			}
		}
	}

	for values, want := range badValues {
		if out, err := run(values, "template", "chart", "--kube-version=1.37.0"); err == nil || !strings.Contains(string(out), want) {
			t.Errorf("helm with %q: got %v, want an error with %q:\n%.500s", values, err, want, out)
		}
	}
	if out, err := run("", "lint", "chart", "--strict", "--kube-version=1.37.0"); err != nil {
		t.Errorf("helm lint: %v\n%s", err, out)
	}
}
