package install_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/gpugate/gpugate/api/v1alpha1"
	"github.com/gpugate/gpugate/internal/demo"
	"github.com/gpugate/gpugate/internal/fixture"
	"github.com/gpugate/gpugate/internal/standin"
	"github.com/gpugate/gpugate/internal/testenv"
)

func ourGate() []corev1.PodSchedulingGate {
	return []corev1.PodSchedulingGate{{Name: v1alpha1.SchedulingGate}}
}

func TestMainFlowUnderTheChartsServiceAccounts(t *testing.T) {
	c := startStrictCluster(t)
	manifests := c.Command("manifests", "--values=-")
	manifests.Stdin = strings.NewReader("admission: {defaultQueue: {create: false}, requireQueue: {enabled: true}}")
	stream, err := manifests.Output()
	must(t, err)
	c.Apply(stream)
	c.Apply([]byte(`{apiVersion: v1, kind: Namespace, metadata: {name: default, labels: {gpugate.dev/require-queue: "true"}}}`))
	settle(t, c)
	must(t, demo.Setup(t.Context(), c.Client))
	stop := runControllers(t, c)
	bootGPUNode(t, c, fixture.Node{Name: "small", GPUs: 1})
	waitForTaints(t, c, "small", 0)

	addNodes := func(context.Context) error {
		for i := range demo.Gang {
			bootGPUNode(t, c, demo.Pool.NodeNamed(fmt.Sprint("h100-", i)))
		}
		return nil
	}
	must(t, demo.Run(t.Context(), c.Client, t.Output(), addNodes))

	t.Log("A job from Git is held by its gate alone, and a plain pod is a job too.")
	fromGit, plain := fixture.Job("from-git", fixture.GPUs(8)), fixture.Pod("plain", fixture.GPUs(8))
	fromGit.Spec.Suspend, fromGit.Spec.Template.Spec.SchedulingGates = nil, ourGate()
	plain.Labels, plain.Spec.SchedulingGates = map[string]string{v1alpha1.LabelQueue: "default"}, ourGate()
	c.Create(fromGit, plain)
	before := c.WaitForRunning(fromGit, 1)[0].UID
	testenv.Eventually(t, func() error {
		c.Get(plain)
		return testenv.Equal("phase of the plain pod", plain.Status.Phase, corev1.PodRunning)
	})

	t.Log("The policies gate a Deployment's pods, so gpugate must release them.")
	server := fixture.Pod("server")
	server.Spec.SchedulingGates, server.Spec.RestartPolicy = ourGate(), corev1.RestartPolicyAlways
	deployment := &appsv1.Deployment{ObjectMeta: server.ObjectMeta, Spec: appsv1.DeploymentSpec{
		Selector: &metav1.LabelSelector{MatchLabels: map[string]string{"app": "server"}},
		Template: corev1.PodTemplateSpec{Spec: server.Spec},
	}}
	deployment.Spec.Template.Labels = map[string]string{"app": "server", v1alpha1.LabelQueue: "default"}
	c.Create(deployment)
	testenv.Eventually(t, func() error {
		c.Get(deployment)
		return testenv.Equal("ready pods of the Deployment", deployment.Status.ReadyReplicas, 1)
	})

	t.Log("Whoever may view the namespace may read its Tickets.")
	c.Apply([]byte(`
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: viewer}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: view}
subjects: [{kind: User, name: viewer}]`))
	testenv.Eventually(t, func() error {
		return c.ClientAs("viewer").List(t.Context(), &v1alpha1.TicketList{}, client.InNamespace(metav1.NamespaceDefault))
	})

	t.Log("An upgrade keeps what runs, and what it is charged.")
	stop()
	c.Apply(stream)
	runControllers(t, c)
	tooBig := fixture.Job("too-big", fixture.Pods(3), fixture.GPUs(8))
	c.Create(tooBig)
	c.WaitForReason(tooBig, v1alpha1.ReasonQuotaExceeded)
	must(t, testenv.Equal("pod after the upgrade", c.WaitForRunning(fromGit, 1)[0].UID, before))

	t.Log("gpugate may stop both kinds of job, and start one again.")
	for _, object := range []client.Object{fromGit, plain} {
		must(t, c.Client.Patch(t.Context(), object, mergePatch(t, `metadata: {annotations: {gpugate.dev/hold: "true"}}`)))
	}
	waitUntilGone(t, c, plain)
	c.WaitForRunning(tooBig, 3)
	c.Delete(tooBig)
	must(t, c.Client.Patch(t.Context(), fromGit, mergePatch(t, `metadata: {annotations: {gpugate.dev/hold: null}}`)))
	c.WaitForRunning(fromGit, 1)
}

func TestNothingElseWaitsWhileGPUGateIsDown(t *testing.T) {
	c := startStrictCluster(t)
	install(t, c, "")
	stop := runControllers(t, c)
	team := fixture.Namespace("team")
	inTeam := fixture.InNamespace(team.Name)
	running, waiting := fixture.Job("running", inTeam), fixture.Job("waiting", inTeam, fixture.Limit(corev1.ResourceCPU, "1000"))
	c.Create(team, running, waiting)
	c.WaitForRunning(running, 1)
	c.WaitForReason(waiting, v1alpha1.ReasonScalingUp)
	stop()

	// This one has a gated pod, which nobody will release.
	late := fixture.Job("late", inTeam)
	late.Spec.Template.Spec.SchedulingGates = ourGate()
	c.Create(late)
	c.Update(late, func() { late.Spec.Suspend = new(false) })
	testenv.Eventually(t, func() error { return testenv.Equal("pods of the late job", len(c.Pods(late)), 1) })

	alice := c.ClientAs("alice")
	ordinary, bare := fixture.Job("ordinary", fixture.Unqueued), fixture.Pod("bare")
	must(t, errors.Join(alice.Create(t.Context(), ordinary), alice.Create(t.Context(), bare), alice.Delete(t.Context(), team)))
	c.WaitForRunning(ordinary, 1)
	testenv.Eventually(t, func() error {
		c.Get(bare)
		return testenv.Equal("phase of the bare pod", bare.Status.Phase, corev1.PodRunning)
	})
	waitUntilGone(t, c, team)
}

// The steps are those of the emergency exit in docs/cli.md. What follows them only deletes the install.
func TestUninstallLeavesNothing(t *testing.T) {
	c := startStrictCluster(t)
	install(t, c, "admission: {requireQueue: {enabled: true, namespaces: [{key: kubernetes.io/metadata.name, operator: In, values: [default]}]}}")
	must(t, demo.Setup(t.Context(), c.Client))
	stop := runControllers(t, c)
	stateFile := bootGPUNode(t, c, fixture.Node{Name: "broken", GPUs: 1})
	waitForTaints(t, c, "broken", 0)
	lost := standin.Healthy(1)
	lost.GPUs[0].Lost = true
	must(t, lost.Write(stateFile))
	waitForTaints(t, c, "broken", 1)

	big, plain := fixture.Job("big", fixture.GPUs(8)), fixture.Pod("plain")
	plain.Labels = map[string]string{v1alpha1.LabelQueue: "missing"}
	plain.Spec.SchedulingGates = ourGate()
	c.Create(fixture.GPUTemplate(8), big, plain)
	gatedPods := func() (names []string) {
		var pods corev1.PodList
		c.List(&pods)
		for _, pod := range pods.Items {
			if len(pod.Spec.SchedulingGates) > 0 {
				names = append(names, pod.Name)
			}
		}
		return names
	}
	testenv.Eventually(t, func() error { return testenv.Equal("the plain pod and a placeholder", len(gatedPods()), 2) })
	if out, _ := c.Command("explain", "job/big", "-o", "json").Output(); !strings.Contains(string(out), `"verdict": "NoFit"`) {
		t.Errorf("the policies got in the way of explain: %s", out)
	}

	stop()
	c.Delete(&appsv1.Deployment{ObjectMeta: metav1.ObjectMeta{Name: "gpugate", Namespace: controllerNamespace}})
	runningPods(t, c, "controller", "", 0)
	gpugate(t, c, "release", "--all")

	testenv.Eventually(t, func() error { return testenv.Equal("pods of the released job", len(c.Pods(big)), 1) })
	testenv.Eventually(t, func() error { return testenv.Equal("gated pods", gatedPods(), nil) })
	waitForTaints(t, c, "broken", 0)
}

func TestHelmInstallsUpgradesAndUninstalls(t *testing.T) {
	program := os.Getenv("HELM")
	if program == "" {
		t.Skip("HELM names no program; `make test-chart` sets it")
	}
	c := startStrictCluster(t)
	helm := func(args ...string) {
		t.Helper()
		cmd := exec.CommandContext(t.Context(), program, append(args, "--namespace=kube-system", "--kubeconfig="+c.Kubeconfig())...)
		cmd.Env = append(os.Environ(), "HELM_CACHE_HOME="+t.TempDir(), "KUBECACHEDIR="+t.TempDir())
		if out, err := cmd.CombinedOutput(); err != nil {
			t.Fatalf("helm %s: %v\n%s", args[0], err, out)
		}
	}
	// The sandbox comes with the namespace and the CRDs, and a new cluster does not.
	for _, object := range append(decode(t, gpugate(t, c, "manifests", "crds")), build(t, `{apiVersion: v1, kind: Namespace, metadata: {name: gpugate-system}}`)) {
		c.Delete(object)
		waitUntilGone(t, c, object)
	}

	helm("install", "gpugate", "../../deploy/chart")
	runningPods(t, c, "controller", "", 2)
	queue := fixture.Queue("default")
	c.Update(queue, func() { queue.Spec.Quotas = []v1alpha1.Quota{fixture.MaxGPUs(8)} })
	job := fixture.Job("kept")
	c.Create(job)

	helm("upgrade", "gpugate", "../../deploy/chart", "--set=controller.replicas=1", "--set=admission.requireQueue.enabled=true")
	runningPods(t, c, "controller", "", 1)
	c.Get(queue)
	must(t, testenv.Equal("quotas after the upgrade", len(queue.Spec.Quotas), 1))

	// With requireQueue, an upgrade keeps the unlimited Queue but does not make one.
	c.Delete(queue)
	helm("upgrade", "gpugate", "../../deploy/chart", "--reuse-values")
	waitUntilGone(t, c, queue)

	helm("uninstall", "gpugate")
	for _, object := range decode(t, render(t, c, "")) {
		waitUntilGone(t, c, object)
	}
	c.Get(job)
}
