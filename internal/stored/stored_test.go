package stored_test

import (
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/yaml"

	"github.com/gpugate/gpugate/api/v1alpha1"
	"github.com/gpugate/gpugate/internal/stored"
)

func decode[T any, P interface {
	*T
	metav1.Object
}](t *testing.T, text, wantFault string) P {
	t.Helper()
	object := P(new(T))
	data, err := yaml.YAMLToJSON([]byte(text))
	if err == nil {
		err = stored.Decode(data, object)
	}
	if fault := stored.Fault(object); err != nil || !strings.HasPrefix(fault, wantFault) || (fault == "") != (wantFault == "") {
		t.Fatalf("%s: got the fault %q and error %v, want %q", text, fault, err, wantFault)
	}
	return object
}

func TestAQueueThatLosesAQuotaIsHeld(t *testing.T) {
	for _, amount := range []string{"1e1.5", "1e999999999", "1e-999999999", strings.Repeat("9", 65)} {
		queue := decode[v1alpha1.Queue](t, `spec: {parent: p, quotas: [{resource: cpu, min: 1, max: "`+amount+`"}]}`, `spec.quotas[0].max: "`+amount[:5])
		if spec := queue.Spec; spec.StopPolicy != v1alpha1.StopHold || spec.Parent != "p" || spec.Quotas[0].Max != nil || spec.Quotas[0].Min.Value() != 1 {
			t.Errorf("%s: got %+v", amount, spec)
		}
	}
}

func TestWhatWorkedIsLeftAlone(t *testing.T) {
	queue := decode[v1alpha1.Queue](t, `{metadata: {labels: {commit: "1e234567"}}, spec: {quotas: [{resource: cpu, max: "1e9999"}]}}`, "")
	if queue.Labels["commit"] != "1e234567" || queue.Spec.Quotas[0].Max == nil || queue.Spec.StopPolicy != "" {
		t.Errorf("got %+v", queue)
	}
}

func TestAPoolWithAFaultDoesNotGrow(t *testing.T) {
	withRange := func(valid string) string {
		return `node: {devices: [{count: 1, capacity: {memory: {value: 1, requestPolicy: {validRange: ` + valid + `}}}}]}`
	}
	const step = "spec.node.devices[0].capacity.memory.requestPolicy.validRange: a step"
	for spec, fault := range map[string]string{
		"maxNodes: 9999999999":               "spec.maxNodes: 9999999999 is out of range",
		withRange(`{min: 1, step: 0}`):       step,
		withRange(`{min: 1, step: "1e64"}`):  step,
		withRange(`{step: 1}`):               step,
		`node: {allocatable: {cpu: 1e1.5}}`:  "spec.node.allocatable.cpu",
		`node: {devices: [{count: 100000}]}`: "spec.node.devices: a node has at most",
	} {
		pool := decode[v1alpha1.GPUPool](t, `{spec: {nodeSelector: {a: b}, `+spec+`}, status: {node: {}}}`, fault)
		if *pool.Spec.MaxNodes != 0 || pool.Spec.Node != nil || pool.Spec.NodeSelector["a"] != "b" || pool.Status.Node == nil {
			t.Errorf("%s: got %+v", spec, pool)
		}
	}
}

func TestATicketLosesAnImpossibleNumberOfPods(t *testing.T) {
	ticket := decode[v1alpha1.Ticket](t, `status: {admission: {podSets: [{nodes: [{pods: 2}, {pods: 2147483647}]}]}}`, "status.admission.podSets[0].nodes[1].pods")
	if nodes := ticket.Status.Admission.PodSets[0].Nodes; nodes[0].Pods != 2 || nodes[1].Pods != 0 {
		t.Errorf("got %+v", nodes)
	}
}

func TestTransportChangesOnlyBadObjects(t *testing.T) {
	const (
		good = `{"metadata":{"name":"good"},"spec":{"newer":1}}`
		bad  = `{"metadata":{"name":"bad"},"spec":{"priority":9999999999}}`
	)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		_, _ = io.Copy(w, r.Body)
	}))
	defer server.Close()
	for name, answer := range map[string]string{
		"list":  `{"items":[` + good + `,` + bad + `]}`,
		"watch": `{"type":"ADDED","object":` + bad + "}\n" + `{"type":"ADDED","object":` + good + "}\n",
		"get":   good + bad,
	} {
		request, _ := http.NewRequest(http.MethodGet, server.URL+"/apis/gpugate.dev/v1alpha1/namespaces/queues/tickets", strings.NewReader(answer))
		response, err := stored.Transport(server.Client().Transport).RoundTrip(request)
		if err != nil {
			t.Fatal(err)
		}
		got, err := io.ReadAll(response.Body)
		response.Body.Close()
		if text := string(got); err != nil || !strings.Contains(text, good) || strings.Contains(text, bad) || !strings.Contains(text, "spec.priority: 9999999999 is out of range") {
			t.Errorf("%s: got %s, %v", name, got, err)
		}
	}
}
