package objectfile

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/unicode"
	resourcev1 "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	utilyaml "k8s.io/apimachinery/pkg/util/yaml"
)

const (
	yamlA = "apiVersion: v1\nkind: Node\nmetadata:\n  name: a\n"
	yamlB = "apiVersion: v1\nkind: Node\nmetadata:\n  name: b\n"
	jsonA = `{"apiVersion": "v1", "kind": "Node", "metadata": {"name": "a"}}`
	jsonB = `{"apiVersion": "v1", "kind": "Node", "metadata": {"name": "b"}}`
	both  = yamlA + "---\n" + yamlB
)

// decodeAll returns the objects of wanted kinds, and the warnings.
func decodeAll(content string) (objects []Decoded, warnings []string, err error) {
	parsed, err := Parse("f", []byte(content))
	if err != nil {
		return nil, nil, err
	}
	for _, object := range parsed {
		decoded, err := object.Typed()
		if err != nil {
			return nil, nil, err
		}
		warnings = append(warnings, decoded.Warnings...)
		if decoded.Object != nil {
			objects = append(objects, decoded)
		}
	}
	return objects, warnings, nil
}

func encode(e encoding.Encoding, text string) string {
	encoded, err := e.NewEncoder().String(text)
	if err != nil {
		panic(err)
	}
	return encoded
}

var waysToSaveTwoNodes = map[string]string{
	"documents":            both,
	"CRLF":                 strings.ReplaceAll(both, "\n", "\r\n"),
	"no final line end":    strings.TrimSpace(both),
	"BOM":                  "\ufeff" + both,
	"BOM and JSON":         "\ufeff" + jsonA + jsonB,
	"PowerShell":           encode(unicode.UTF16(unicode.LittleEndian, unicode.UseBOM), strings.ReplaceAll(both, "\n", "\r\n")),
	"UTF-16BE":             encode(unicode.UTF16(unicode.BigEndian, unicode.UseBOM), both),
	"Windows code page":    "# caf\xe9\n" + both,
	"empty documents":      "---\n# Source: x\n---\n" + yamlA + "--- # next\n\n---\nnull\n---\n" + yamlB + "...\n---",
	"marker inside text":   yamlA + "  annotations:\n    note: |\n      ---\n      x\n---\n" + yamlB,
	"List":                 "apiVersion: v1\nitems:\n- " + jsonA + "\n- " + jsonB + "\nkind: List\n",
	"empty List":           "apiVersion: v1\nitems: []\nkind: List\n---\n" + both,
	"JSON List":            "{\n\t\"kind\": \"List\",\n\t\"items\": [" + jsonA + ", " + jsonB + "]\n}\n",
	"typed list":           `{"apiVersion": "v1", "kind": "NodeList", "items": [{"metadata": {"name": "a"}}, {"metadata": {"name": "b"}}]}`,
	"JSON array":           "[" + jsonA + ",\n" + jsonB + "]",
	"number with a point":  jsonA + strings.Replace(jsonB, `"name"`, `"generation": 1.0, "name"`, 1),
	"JSON and a comment":   jsonA + jsonB + "\n# the end\n",
	"JSON after markers":   "---\n" + jsonA + "\n---\n" + jsonB,
	"BOM after a marker":   "\ufeff" + yamlA + "---\n\ufeff" + yamlB,
	"dates and numbers":    both + "  labels: {7: 2026-01-01}\n",
	"a hash like a number": both + "  labels: {commit: 1e23456}\n",
	"JSON lines":           jsonA + "\n" + jsonB + "\n",
	"flow style":           `{"apiVersion": v1, kind: Node, metadata: {name: a},}` + "\n---\n" + yamlB,
	"overridden merge":     yamlA + "  labels: &l {x: one}\n  annotations:\n    <<: *l\n    x: two\n---\n" + yamlB,
	"other kinds": both + "---\napiVersion: scheduling.volcano.sh/v1beta1\nkind: Queue\n" +
		"---\napiVersion: v1\nkind: ConfigMap\n---\napiVersion: example.com/v1\nkind: AllowList\n",
}

func TestFilesAsPeopleSaveThem(t *testing.T) {
	for name, content := range waysToSaveTwoNodes {
		t.Run(name, func(t *testing.T) {
			objects, warnings, err := decodeAll(content)
			if err != nil || len(warnings) > 0 {
				t.Fatalf("error %v, warnings %q", err, warnings)
			}
			var got []string
			for _, decoded := range objects {
				name, _ := meta.NewAccessor().Name(decoded.Object)
				got = append(got, decoded.Kind.Kind+"/"+name)
			}
			if diff := cmp.Diff([]string{"Node/a", "Node/b"}, got); diff != "" {
				t.Error(diff)
			}
		})
	}
}

var malformed = map[string]struct{ content, want string }{
	"empty":                {"\n# nothing\n---\n", "f: holds no objects"},
	"binary":               {"ELF\n\x01\x02", "f: document at line 1: control characters are not allowed; expected YAML or JSON text"},
	"gzip":                 {"\x1f\x8b\x08", "expected YAML or JSON text"},
	"UTF-16 with no BOM":   {encode(unicode.UTF16(unicode.LittleEndian, unicode.IgnoreBOM), both), "UTF-16 with a byte order mark"},
	"CR":                   {strings.ReplaceAll(both, "\n", "\r"), "end lines with LF or CRLF"},
	"text after a marker":  {yamlA + "--- " + jsonB, "f: document at line 1: invalid Yaml document separator"},
	"false as a label":     {yamlA + "  labels: {spot: false}\n", "metadata.labels.spot: found false; if it is meant as text"},
	"a table":              {"NAME STATUS\na Ready\n", `f: document at line 1: expected a Kubernetes object, as ` + "`kubectl get -o yaml`" + ` writes it, but found "NAME STATUS a Ready"`},
	"tab in a later one":   {both + "\tlabels: {}\n", "f: line 10: found a tab character"},
	"wrong indent":         {both + "  labels: {}\n spec: {}\nstatus: {}\n", "f: line 11: did not find expected key"},
	"tab":                  {"spec:\n\ttaints: []\n", "YAML is indented with spaces, not tabs"},
	"no-break space":       {"apiVersion:\u00a0v1\nkind: Node\n", "has a no-break space"},
	"Markdown":             {"```yaml\n" + yamlA + "```\n", "f: line 1: remove the Markdown fence"},
	"no marker":            {yamlA + yamlB, `f: line 5: the key "apiVersion" is given twice`},
	"no marker with merge": {yamlA + "  labels: {<<: {x: z}}\n" + yamlB, `f: line 6: the key "apiVersion" is given twice`},
	"JSON syntax":          {jsonA + "\n{\n\"kind\" \"Node\"\n}", "f: line 3: invalid character"},
	"JSON cut short":       {"{\n\"items\": [\n" + jsonA + "\n", "f: line 3: unexpected end of JSON input"},
	"List cut short":       {"apiVersion: v1\nitems:\n- " + jsonA, "f: document at line 1: has items but no kind"},
	"no kind":              {yamlA + "---\n\napiVersion: v1\n", "f: document at line 7: has no kind"},
	"no apiVersion":        {"kind: List\nitems:\n- " + jsonA + "\n- kind: Node\n", "f: document at line 1, item 2: the Node has no apiVersion"},
	"no name":              {"apiVersion: v1\nkind: Node\n", "f: document at line 1 (Node): has no metadata.name"},
	"kind in lower case":   {strings.Replace(yamlA, "Node", "node", 1), "expected kind Node of apiVersion v1"},
	"wrong group":          {strings.Replace(yamlA, "Node", "ResourceSlice", 1), "expected kind ResourceSlice of apiVersion resource.k8s.io/v1"},
	"number as name":       {strings.Replace(yamlA, "name: a", "name: 7", 1), "metadata.name: found 7; if it is meant as text, put it in quotes"},
	"unquoted label":       {yamlA + "  labels: {gpu: true}\n", "(Node a): metadata.labels.gpu: found true; if it is meant as text"},
	"unquoted status":      {yamlA + "status:\n  conditions: [{type: Ready, status: True}]\n", "status.conditions[0].status: found true; if it is meant as text"},
	"bad quantity":         {both + "status:\n  allocatable: {cpu: 4, memory: 80GB}\n", `f: document at line 6 (Node b): status.allocatable.memory: expected a quantity such as 8, 500m or 80Gi, but found "80GB"`},
	"endless quantity":     {yamlA + "status: {capacity: {cpu: '1e-999999999'}}", `(Node a): status.capacity.cpu: "1e-999999999" is out of range`},
	"vast quantity":        {yamlA + "status: {capacity: {cpu: 1e999999999}}", `status.capacity.cpu: "1e999999999" is out of range`},
	"map for a list":       {yamlA + "spec:\n  taints: {key: x}\n", `spec.taints: expected a list, but found {"key":"x"}`},
	"text for a number":    {"apiVersion: batch/v1\nkind: Job\nspec: {parallelism: two}\n", `spec.parallelism: expected a whole number (int32), but found "two"`},
	"flow with no marker":  {"{kind: A}\n{kind: B}", "f: document at line 1: more text follows its end"},
	"aliases without end":  {"a: &a [x, *a]", "contains itself"},
	"lists without end":    {strings.Repeat("[", 20) + jsonA + strings.Repeat("]", 20), "lists are nested more than 8 deep"},
}

func TestMalformedFilesNameThePlaceAndTheCause(t *testing.T) {
	for name, test := range malformed {
		t.Run(name, func(t *testing.T) {
			if _, _, err := decodeAll(test.content); err == nil || !strings.Contains(err.Error(), test.want) {
				t.Errorf("got  %v\nwant %s", err, test.want)
			}
		})
	}
}

func TestValuesMeanWhatTheyMeanToKubectl(t *testing.T) {
	const content = `
apiVersion: example.com/v1
kind: Example
spec:
  booleans: [yes, No, on, OFF, y, true, "yes"]
  numbers: [0644, 0o17, 0x1f, 1_000, 1e3, 1.0, 9007199254740993]
  texts: [2026-01-01, 1:30, 1e999999999, !!binary aGk=]
  keys: {7: a, on: b}
  base: &base {x: 1}
  merged: {x: 2, <<: *base}
`
	var want unstructured.Unstructured
	if err := utilyaml.NewYAMLOrJSONDecoder(strings.NewReader(content), 4096).Decode(&want); err != nil {
		t.Fatal(err)
	}
	objects, err := Parse("f", []byte(content))
	if err != nil {
		t.Fatal(err)
	}
	got, err := objects[0].Unstructured()
	if diff := cmp.Diff(&want, got); err != nil || diff != "" {
		t.Errorf("error %v, difference:\n%s", err, diff)
	}
}

func TestWordsStayTextWhereTextIsExpected(t *testing.T) {
	const pod = `{hostNetwork: yes, nodeSelector: {<<: *labels}, containers: [{name: "n", args: ["on"], env: [{name: A, value: "OFF"}]}]}`
	for _, quoted := range []string{
		`{apiVersion: v1, kind: Pod, metadata: {name: "y", labels: &labels {spot: "no"}}, spec: ` + pod + `}`,
		`{apiVersion: v1, kind: List, items: [{apiVersion: v1, kind: Node, metadata: {name: "y"}, spec: {unschedulable: y, taints: [{value: "y"}]}}]}`,
		`{apiVersion: v1, kind: NodeList, items: [{metadata: {name: "y"}}]}`,
		`{apiVersion: example.com/v1, kind: Example, metadata: {name: "y", labels: &labels {spot: "no"}}, spec: {suspend: on, workers: [` + pod + `]}}`,
	} {
		var read [2]*unstructured.Unstructured
		for i, content := range []string{quoted, strings.ReplaceAll(quoted, `"`, "")} {
			objects, err := Parse("f", []byte(content))
			if err == nil {
				_, err = objects[0].Typed()
			}
			if err == nil {
				read[i], err = objects[0].Unstructured()
			}
			if err != nil {
				t.Fatalf("%s: %v", content, err)
			}
		}
		if diff := cmp.Diff(read[0], read[1]); diff != "" {
			t.Errorf("without its quotes, %s differs:\n%s", quoted, diff)
		}
	}
}

func BenchmarkLargeMap(b *testing.B) {
	for _, keys := range []int{4_000, 40_000} {
		content := []byte(yamlA + "  labels:\n")
		for i := range keys {
			content = fmt.Appendf(content, "    key-%d: value\n", i)
		}
		b.Run(fmt.Sprint(keys), func(b *testing.B) {
			for b.Loop() {
				if _, err := Parse("f", content); err != nil {
					b.Fatal(err)
				}
			}
		})
	}
}

func TestMisspellingsAreWarnings(t *testing.T) {
	_, got, err := decodeAll("apiVersion: batch/v1\nkind: Job\nmetadata: {name: j}\nspec: {paralelism: 4}\n---\n{apiVersion: v1, kind: Nod}")
	if err != nil {
		t.Fatal(err)
	}
	want := []string{
		`f: document at line 1 (Job j): unknown field "spec.paralelism"`,
		"f: document at line 6 (Nod): skipped, since apiVersion v1 has no such kind",
	}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Error(diff)
	}
}

func TestOlderResourceVersionsAreConverted(t *testing.T) {
	objects, _, err := decodeAll(`
apiVersion: resource.k8s.io/v1beta1
kind: ResourceClaimTemplate
metadata: {name: t}
spec: {spec: {devices: {requests: [{name: gpu, deviceClassName: gpus, count: 2}]}}}
---
apiVersion: resource.k8s.io/v1beta1
kind: ResourceSlice
metadata: {name: s}
spec: {nodeName: a, devices: [{name: gpu-0, basic: {attributes: {type: {string: gpu}}}}]}
---
apiVersion: resource.k8s.io/v1beta2
kind: DeviceClass
metadata: {name: gpus}
spec: {selectors: [{cel: {expression: "true"}}]}
---
apiVersion: resource.k8s.io/v1alpha3
kind: DeviceTaintRule
metadata: {name: r}
spec: {deviceSelector: {device: gpu-0}, taint: {key: k, effect: NoSchedule}}
`)
	if err != nil {
		t.Fatal(err)
	}
	request := objects[0].Object.(*resourcev1.ResourceClaimTemplate).Spec.Spec.Devices.Requests[0].Exactly
	slice := objects[1].Object.(*resourcev1.ResourceSlice).Spec
	got := []any{
		request.DeviceClassName, request.Count,
		*slice.NodeName, *slice.Devices[0].Attributes["type"].StringValue,
		objects[2].Object.(*resourcev1.DeviceClass).Spec.Selectors[0].CEL.Expression,
		*objects[3].Object.(*resourcev1.DeviceTaintRule).Spec.DeviceSelector.Device,
	}
	if diff := cmp.Diff([]any{"gpus", int64(2), "a", "gpu", "true", "gpu-0"}, got); diff != "" {
		t.Error(diff)
	}
}

func TestRead(t *testing.T) {
	dir := t.TempDir()
	huge := filepath.Join(dir, "huge.yaml")
	if err := os.WriteFile(huge, nil, 0o600); err != nil {
		t.Fatal(err)
	}
	if err := os.Truncate(huge, MaxSize+1); err != nil {
		t.Fatal(err)
	}
	for path, want := range map[string]string{
		huge:                       "huge.yaml: larger than the limit of 128 MiB",
		filepath.Join(dir, "none"): "none: no such file",
		dir:                        "is a directory",
		Stdin:                      "standard input: document at line 1: has no kind",
	} {
		if _, err := Read(path, strings.NewReader("a: b")); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("Read(%q) = %v, want %s", path, err, want)
		}
	}
}

func FuzzParse(f *testing.F) {
	for _, content := range waysToSaveTwoNodes {
		f.Add(content)
	}
	for _, test := range malformed {
		f.Add(test.content)
	}
	f.Fuzz(func(t *testing.T, content string) {
		if _, _, err := decodeAll(content); err != nil && !strings.HasPrefix(err.Error(), "f: ") {
			t.Errorf("the error does not name the file: %v", err)
		}
	})
}
