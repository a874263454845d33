package node_test

import (
	"archive/tar"
	"bytes"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"regexp"
	"runtime"
	"testing"

	"github.com/gpugate/gpugate/internal/standin"
	"github.com/gpugate/gpugate/internal/testenv"
)

// imageArchive returns what `docker save` would of the Dockerfile's target kind, on this machine's
// C library. It has all the given names, and is the pods' pause image too.
func imageArchive(t *testing.T, names ...string) []byte {
	t.Helper()
	library, err := standin.Build(t.Context(), t.TempDir())
	must(t, err)
	sleep, err := exec.LookPath("sleep")
	must(t, err)
	sources := map[string]string{"/standin/libnvidia-ml.so.1": library, "/usr/bin/sleep": sleep}
	for _, program := range []string{"gpugate", "gpugate-probe", "gpugate-kind-driver"} {
		sources["/usr/local/bin/"+program] = testenv.Binary(t, program)
	}

	root := map[string][]byte{}
	for path, source := range sources {
		root[path[1:]] = read(t, source)
		// ldd fails on a static program, which needs nothing.
		needs, _ := exec.Command("ldd", source).Output()
		for _, shared := range regexp.MustCompile(`/\S+`).FindAllString(string(needs), -1) {
			root[shared[1:]] = read(t, shared)
		}
	}
	layer := archive(t, root)

	type object = map[string]any
	config, err := json.Marshal(object{
		"os": "linux", "architecture": runtime.GOARCH,
		"config": object{"User": "65532:65532", "Env": []string{"PATH=/usr/local/bin:/usr/bin"}, "Entrypoint": []string{"sleep", "infinity"}},
		"rootfs": object{"type": "layers", "diff_ids": []string{fmt.Sprintf("sha256:%x", sha256.Sum256(layer))}},
	})
	must(t, err)
	manifest, err := json.Marshal([]object{{"Config": "config.json", "RepoTags": names, "Layers": []string{"layer.tar"}}})
	must(t, err)
	return archive(t, map[string][]byte{"manifest.json": manifest, "config.json": config, "layer.tar": layer})
}

func archive(t *testing.T, files map[string][]byte) []byte {
	t.Helper()
	var out bytes.Buffer
	w := tar.NewWriter(&out)
	for name, content := range files {
		must(t, w.WriteHeader(&tar.Header{Name: name, Mode: 0o755, Size: int64(len(content))}))
		_, err := w.Write(content)
		must(t, err)
	}
	must(t, w.Close())
	return out.Bytes()
}

func read(t *testing.T, path string) []byte {
	t.Helper()
	content, err := os.ReadFile(path)
	must(t, err)
	return content
}
