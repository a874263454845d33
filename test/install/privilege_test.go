package install_test

import (
	"testing"

	authorizationv1 "k8s.io/api/authorization/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/clientcmd"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/gpugate/gpugate/internal/fixture"
	"github.com/gpugate/gpugate/internal/testenv"
)

func TestControllerIsConfined(t *testing.T) {
	c := testenv.Shared(t)
	install(t, c, "")
	const (
		home        = `metadata: {namespace: gpugate-system}`
		placeholder = `metadata: {labels: {gpugate.dev/placeholder: "true"}}`
		restricted  = `
spec:
  securityContext: {runAsNonRoot: true, seccompProfile: {type: RuntimeDefault}}
  containers: [{name: main, image: x, securityContext: {allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}}]`
		onlyDryRun = "only as a dry run"
		onlyQueued = "changes only queued jobs"
	)
	proper := all(pod, home, restricted, placeholder, gated)
	requests := []request{
		{name: "create a pod", object: all(pod), want: onlyDryRun},
		{name: "create a placeholder elsewhere", object: all(pod, placeholder, gated), want: onlyDryRun},
		{name: "create a pod beside the probe", object: all(pod, `metadata: {namespace: gpugate-probe}`), want: onlyDryRun},
		{name: "create a pod at home", object: all(pod, home, restricted), want: onlyDryRun},
		{name: "create a placeholder", object: proper},
		{name: "create one that is not restricted", object: all(pod, home, placeholder, gated), want: `violates PodSecurity "restricted`},
		{name: "create one without a gate", object: all(pod, home, restricted, placeholder), want: "must never run"},
		{name: "ungate one", object: proper, patch: all(ungated), want: "must never run"},
		{name: "unlabel one", object: proper, patch: all(`metadata: {labels: null}`), want: "must never run"},
		{name: "delete one", object: proper, delete: true},
		{name: "change an unqueued pod", object: all(pod), patch: all(queued), want: onlyQueued},
		{name: "delete an unqueued pod", object: all(pod), delete: true, want: onlyQueued},
		{name: "delete a queued pod", object: all(pod, queued, gated), delete: true},
		{name: "change an image", object: all(pod, gated), patch: all(`spec: {containers: [{name: main, image: other, imagePullPolicy: IfNotPresent}]}`), want: "what a pod runs"},
		{name: "change an unqueued job", object: all(job), patch: all(suspended), want: onlyQueued},
		{name: "create a job", object: all(job), want: "cannot create resource"},
	}
	for i := range requests {
		requests[i].user = controllerUser
	}
	checkRequests(t, c, requests)

	// The dry run must show the pod as it is, even if its template has a queue's label.
	dryRun := build(t, pod, queued)
	must(t, c.ClientAs(controllerUser).Create(t.Context(), dryRun, client.DryRunAll))
	must(t, testenv.Equal("gates", dryRun.Object["spec"].(map[string]any)["schedulingGates"], nil))
}

func TestControllerOnlyNominatesQueuedPods(t *testing.T) {
	c := testenv.Shared(t)
	install(t, c, "")
	const nominated, refused = `status: {nominatedNodeName: a}`, "sets only the nominatedNodeName"
	for name, test := range map[string]struct {
		pod         []string
		patch, want string
	}{
		"nominate":                 {pod: all(pod, queued, gated), patch: nominated},
		"nominate an unqueued pod": {all(pod), nominated, refused},
		"fail a pod":               {all(pod, queued, gated), `status: {phase: Failed}`, refused},
		"label a pod":              {all(pod, queued, gated), labelled, refused},
	} {
		object := build(t, test.pod...)
		c.Create(object)
		if err := expect(c.ClientAs(controllerUser).Status().Patch(t.Context(), object, mergePatch(t, test.patch)), test.want); err != nil {
			t.Errorf("%s: %v", name, err)
		}
	}
}

func TestControllerOnlyFencesSingleDevices(t *testing.T) {
	c := testenv.Shared(t)
	if _, err := c.Client.RESTMapper().RESTMapping(schema.GroupKind{Group: "resource.k8s.io", Kind: "DeviceTaintRule"}, "v1"); err != nil {
		t.Skip(err)
	}
	install(t, c, "")
	const (
		rule = `{apiVersion: resource.k8s.io/v1, kind: DeviceTaintRule, spec: {deviceSelector: {pool: a, device: gpu-0}, taint: {key: a, effect: NoSchedule}}}`
		ours = `metadata: {labels: {gpugate.dev/fence: "true"}}`
	)
	checkRequests(t, c, []request{
		{name: "fence", user: controllerUser, object: all(rule, ours)},
		{name: "unfence", user: controllerUser, object: all(rule, ours), delete: true},
		{name: "evict", user: controllerUser, object: all(rule, ours, `spec: {taint: {effect: NoExecute}}`), want: "never evicts"},
		{name: "fence a pool", user: controllerUser, object: all(rule, ours, `spec: {deviceSelector: {device: null}}`), want: "one device at a time"},
		{name: "delete another's", user: controllerUser, object: all(rule), delete: true, want: "only its own"},
		{name: "adopt another's", user: controllerUser, object: all(rule), patch: all(ours), want: "only its own"},
	})
}

func TestOnlyGPUGateWritesTickets(t *testing.T) {
	c := testenv.Shared(t)
	install(t, c, "")
	const refused = "only gpugate writes Tickets"
	ticket := all(`{apiVersion: gpugate.dev/v1alpha1, kind: Ticket, spec: {queue: a, priority: 0, jobRef: {apiVersion: batch/v1, kind: Job, name: a, uid: a}}}`)
	checkRequests(t, c, []request{
		{name: "create", object: ticket, want: refused},
		{name: "change", object: ticket, patch: all(`spec: {priority: 9}`), want: refused},
		{name: "delete", object: ticket, delete: true, want: refused},
		{name: "create as gpugate", user: controllerUser, object: ticket},
		{name: "delete as gpugate", user: controllerUser, object: ticket, delete: true},
		{name: "delete as an admin", user: admin, object: ticket, delete: true},
	})
}

func TestProbeIsConfined(t *testing.T) {
	c := testenv.Shared(t)
	install(t, c, "")
	c.AddNodes(fixture.Node{Name: "own"}, fixture.Node{Name: "other"})
	probePod := fixture.Pod("probe", fixture.InNamespace(probeNamespace))
	probePod.Spec.NodeName, probePod.Spec.ServiceAccountName = "own", "gpugate-probe"
	c.Create(probePod)
	bound, unbound := c.KubeconfigFor(probeNamespace, "gpugate-probe", probePod), c.KubeconfigFor(probeNamespace, "gpugate-probe")

	const gpuReady = `{"status": {"conditions": [{"type": "nvidia.com/GPUReady", "status": "True"}]}}`
	for _, test := range []struct{ name, kubeconfig, node, patch, want string }{
		{"add its condition", bound, "own", gpuReady, allowed},
		{"change its condition", bound, "own", `{"status": {"conditions": [{"type": "nvidia.com/GPUReady", "status": "False"}]}}`, allowed},
		{"another node", bound, "other", gpuReady, "only the node that it runs on"},
		{"a token of no pod", unbound, "own", gpuReady, "only the node that it runs on"},
		{"another condition", bound, "own", `{"status": {"conditions": [{"type": "Ready", "status": "False"}]}}`, "only the condition"},
		{"capacity", bound, "own", `{"status": {"allocatable": {"nvidia.com/gpu": "8"}}}`, "only the condition"},
		{"add its report", bound, "own", `{"metadata": {"annotations": {"gpugate.dev/gpu-report": "{}"}}}`, allowed},
		{"remove its report", bound, "own", `{"metadata": {"annotations": {"gpugate.dev/gpu-report": null}}}`, allowed},
		{"another annotation", bound, "own", `{"metadata": {"annotations": {"gpugate.dev/ignore-health": "true"}}}`, "only the condition"},
		{"a label", bound, "own", `{"metadata": {"labels": {"pool": "x"}}}`, "only the condition"},
	} {
		t.Run(test.name, func(t *testing.T) {
			config, err := clientcmd.BuildConfigFromFlags("", test.kubeconfig)
			must(t, err)
			_, err = kubernetes.NewForConfigOrDie(config).CoreV1().Nodes().Patch(
				t.Context(), test.node, types.StrategicMergePatchType, []byte(test.patch), metav1.PatchOptions{}, "status")
			must(t, expect(err, test.want))
		})
	}
}

func TestEachPartGrantsOnlyItsOwnRights(t *testing.T) {
	type right = authorizationv1.ResourceAttributes
	var (
		taintNodes   = right{Verb: "patch", Resource: "nodes"}
		deleteNodes  = right{Verb: "delete", Resource: "nodes"}
		listPods     = right{Verb: "list", Resource: "pods"}
		createQueues = right{Verb: "create", Group: "gpugate.dev", Resource: "queues"}
		readSecrets  = right{Verb: "get", Resource: "secrets", Namespace: controllerNamespace}
	)
	for values, want := range map[string]map[right]bool{
		"{}":                                 {taintNodes: true, listPods: true, deleteNodes: false, createQueues: false, readSecrets: false},
		"admission: {enabled: false}":        {taintNodes: true, listPods: false},
		"readiness: {enabled: false}":        {taintNodes: false, listPods: true},
		"readiness: {allowDeleteNode: true}": {deleteNodes: true},
		"readiness: {defaultRule: {spec: {onStartupTimeout: DeleteNode}}}": {deleteNodes: true},
		"admission: {elasticQuota: {namespaces: [a]}}":                     {createQueues: true},
	} {
		t.Run(values, func(t *testing.T) {
			c := testenv.Shared(t)
			install(t, c, values)
			for right, granted := range want {
				review := &authorizationv1.SubjectAccessReview{Spec: authorizationv1.SubjectAccessReviewSpec{User: controllerUser, ResourceAttributes: &right}}
				c.Create(review)
				must(t, testenv.Equal(right.Verb+" "+right.Resource, review.Status.Allowed, granted))
			}
		})
	}
}
