package command

import (
	"bytes"
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"golang.org/x/text/encoding/unicode"
	"sigs.k8s.io/yaml"

	"github.com/gpugate/gpugate/admission/internal/config"
	"github.com/gpugate/gpugate/admission/internal/objectfile"
	"github.com/gpugate/gpugate/internal/manifest"
)

const lastRelease = "../testdata/release"

// forEachShell calls check with a copy of the file as each shell's redirection saves it.
func forEachShell(t *testing.T, name string, check func(t *testing.T, original []byte, path string)) {
	original, err := os.ReadFile(filepath.Join(lastRelease, name))
	must(t, err)
	crlf := bytes.ReplaceAll(original, []byte("\n"), []byte("\r\n"))
	utf16, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().Bytes(crlf)
	must(t, err)
	for shell, content := range map[string][]byte{
		"sh": original, "PowerShell 5": utf16, "PowerShell 5 with -Encoding utf8": append([]byte("\ufeff"), crlf...), "PowerShell 7": crlf,
	} {
		t.Run(name+"/"+shell, func(t *testing.T) {
			path := filepath.Join(t.TempDir(), name)
			must(t, os.WriteFile(path, content, 0o600))
			check(t, original, path)
		})
	}
}

func TestTheLastReleasesObjectsOpenWhole(t *testing.T) {
	for name, count := range map[string]int{"snapshot.yaml": 29, "snapshot.json": 29, "workerclusters.json": 1} {
		forEachShell(t, name, func(t *testing.T, original []byte, path string) {
			objects, err := objectfile.Read(path, nil)
			if err != nil || len(objects) != count {
				t.Fatalf("got %d objects and the error %v, want %d", len(objects), err, count)
			}
			written, err := manifest.Decode(original)
			must(t, err)
			for i, object := range objects {
				decoded, err := object.Typed()
				if err != nil || len(decoded.Warnings) > 0 {
					t.Fatalf("error %v, warnings %q", err, decoded.Warnings)
				}
				if decoded.Object == nil {
					continue // A WorkerCluster is only checked against its type.
				}
				if written[0].IsList() {
					expectSameJSON(t, written[0].Object["items"].([]any)[i], decoded.Object)
				} else {
					expectSameJSON(t, written[i].Object, decoded.Object)
				}
			}
		})
	}
}

func TestTheLastReleasesSnapshotsAreExplained(t *testing.T) {
	for _, name := range []string{"snapshot.yaml", "snapshot.json"} {
		forEachShell(t, name, func(t *testing.T, _ []byte, path string) {
			// The snapshot's pods hold all of its GPUs.
			got := explainFiles(template+job("j", ""), "-f", "-", "--cluster", path, "--config", filepath.Join(lastRelease, "config.yaml"))
			if got.exit != 1 || got.stderr != "" || !strings.Contains(got.stdout, "h100") {
				t.Errorf("want a wait for pool h100, got %+v", got)
			}
		})
	}
}

func TestTheLastReleasesConfigurationOpensWhole(t *testing.T) {
	forEachShell(t, "config.yaml", func(t *testing.T, original []byte, path string) {
		loaded, err := config.Load(path)
		must(t, err)
		var written any
		must(t, yaml.Unmarshal(original, &written))
		expectSameJSON(t, written, loaded)
	})
}

// expectSameJSON allows got to have more fields, as a later release's types may.
func expectSameJSON(t *testing.T, want, got any) {
	t.Helper()
	var values [2]any
	for i, value := range []any{want, got} {
		data, err := json.Marshal(value)
		must(t, err)
		must(t, json.Unmarshal(data, &values[i]))
	}
	added := cmp.FilterPath(func(path cmp.Path) bool {
		before, _ := path.Last().Values()
		_, isKey := path.Last().(cmp.MapIndex)
		return isKey && !before.IsValid()
	}, cmp.Ignore())
	if diff := cmp.Diff(values[0], values[1], added); diff != "" {
		t.Errorf("(-written +read):\n%s", diff)
	}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
