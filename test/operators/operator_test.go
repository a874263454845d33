// Package operators tests gpugate with other projects' real controllers, webhooks
// and CRDs. `make test-operators` builds those and runs it.
package operators

import (
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"encoding/base64"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/client-go/util/cert"

	"github.com/gpugate/gpugate/internal/manifest"
	"github.com/gpugate/gpugate/internal/process"
	"github.com/gpugate/gpugate/internal/testenv"
	"github.com/gpugate/gpugate/sandbox"
)

func TestMain(m *testing.M) { testenv.Main(m, sandbox.Options{}) }

// operator is another project's controller. Its paths are within its module.
type operator struct {
	// program is its name in GPUGATE_OPERATORS, and args its flags.
	program string
	args    []string
	// module is its Go module, which the module tools/operators/TOOLS requires.
	module, tools string
	// crds are file patterns.
	crds []string
	// controllers are those of kube-controller-manager that it needs.
	controllers []string
	// webhooks is the file of its webhook configurations, if it has any.
	webhooks string
	// config is the file for --config. $PORT and $CERTS are those of the webhook server.
	config string
	// binary and source, if set, are another version of the program and of its module.
	binary, source string
}

// programs returns the directory of the built operators, or skips the test.
func programs(t *testing.T) string {
	t.Helper()
	dir := os.Getenv("GPUGATE_OPERATORS")
	if dir == "" {
		t.Skip("needs other projects' controllers: run make test-operators")
	}
	return dir
}

func must[T any](value T, err error) func(*testing.T) T {
	return func(t *testing.T) T {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
		return value
	}
}

// files reads the files of the operator's module that match the patterns.
func (o operator) files(t *testing.T, patterns ...string) (contents [][]byte) {
	t.Helper()
	programs(t)
	// The cache of built programs may outlive that of modules.
	tools := filepath.Join("../../tools/operators", o.tools)
	must(exec.Command("go", "-C", tools, "mod", "download", o.module).Output())(t)
	dir := must(exec.Command("go", "-C", tools, "list", "-m", "-f", "{{.Dir}}", o.module).Output())(t)
	for _, pattern := range patterns {
		paths := must(filepath.Glob(filepath.Join(cmp.Or(o.source, strings.TrimSpace(string(dir))), pattern)))(t)
		if len(paths) == 0 {
			t.Fatalf("%s has no file %s", o.module, pattern)
		}
		for _, path := range paths {
			contents = append(contents, must(os.ReadFile(path))(t))
		}
	}
	return contents
}

// startCluster starts a cluster for one test, with the operators installed and running.
func startCluster(t *testing.T, operators ...operator) *testenv.Cluster {
	t.Helper()
	var options sandbox.Options
	for _, o := range operators {
		options.Manifests = append(options.Manifests, o.files(t, o.crds...)...)
		options.Controllers = append(options.Controllers, o.controllers...)
	}
	c := testenv.Start(t, options)
	for _, o := range operators {
		if o.program != "" {
			o.start(t, c)
		}
	}
	return c
}

// operatorAccount may write anything, but is no admin to gpugate's policies.
var operatorAccount = []byte(`
{apiVersion: v1, kind: ServiceAccount, metadata: {name: operator}}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: operator}
rules: [{apiGroups: ["*"], resources: ["*"], verbs: [get, list, watch, create, update, patch, delete, deletecollection]}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: operator}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: operator}
subjects: [{kind: ServiceAccount, namespace: default, name: operator}]
`)

// start runs the operator on loopback, and has the API server call its webhooks.
func (o operator) start(t *testing.T, c *testenv.Cluster) *process.Process {
	t.Helper()
	tmp, address := t.TempDir(), must(process.FreeAddress())(t)
	host, port, _ := net.SplitHostPort(address)
	// This is where controller-runtime looks, for a program that cannot be told.
	certs := filepath.Join(tmp, "k8s-webhook-server", "serving-certs")
	chain, key, err := cert.GenerateSelfSignedCertKey(host, nil, nil)
	config := strings.NewReplacer("$PORT", port, "$CERTS", certs).Replace(o.config)
	if err := cmp.Or(err,
		os.MkdirAll(certs, 0o700),
		os.WriteFile(filepath.Join(certs, "tls.crt"), chain, 0o600),
		os.WriteFile(filepath.Join(certs, "tls.key"), key, 0o600),
		os.WriteFile(filepath.Join(tmp, "config.yaml"), []byte(config), 0o600),
	); err != nil {
		t.Fatal(err)
	}

	cmd := exec.Command(cmp.Or(o.binary, filepath.Join(programs(t), o.program)), o.args...)
	if o.config != "" {
		cmd.Args = append(cmd.Args, "--config="+filepath.Join(tmp, "config.yaml"))
	}
	c.Apply(operatorAccount)
	cmd.Env = append(os.Environ(), "KUBECONFIG="+c.KubeconfigFor("default", "operator"), "TMPDIR="+tmp)
	running := testenv.Run(t, cmd)
	if o.webhooks == "" {
		return running
	}

	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(chain)
	testenv.Eventually(t, func() error {
		if err := running.Exited(); err != nil {
			t.Fatal(err)
		}
		connection, err := tls.Dial("tcp", address, &tls.Config{RootCAs: roots})
		if err != nil {
			return err
		}
		return connection.Close()
	})
	for _, configuration := range must(manifest.Decode(o.files(t, o.webhooks)[0]))(t) {
		configuration.SetName(o.program)
		for _, webhook := range configuration.Object["webhooks"].([]any) {
			webhook := webhook.(map[string]any)
			path, _, _ := unstructured.NestedString(webhook, "clientConfig", "service", "path")
			webhook["clientConfig"] = map[string]any{
				"url":      fmt.Sprintf("https://%s%s", address, path),
				"caBundle": base64.StdEncoding.EncodeToString(chain),
			}
		}
		c.Create(configuration)
	}
	return running
}
