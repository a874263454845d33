package e2e

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/gpugate/gpugate/api/v1alpha1"
	"github.com/gpugate/gpugate/deploy"
	"github.com/gpugate/gpugate/internal/fixture"
	"github.com/gpugate/gpugate/internal/testenv"
	"github.com/gpugate/gpugate/sandbox"
)

// cliRun is how a run of gpugate ended.
type cliRun struct {
	t              *testing.T
	stdout, stderr string
	exit           int
}

func runCLI(t *testing.T, c *testenv.Cluster, args ...string) cliRun {
	t.Helper()
	var stdout, stderr strings.Builder
	cmd := c.Command(args...)
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	if err := cmd.Run(); err != nil && !errors.As(err, new(*exec.ExitError)) {
		t.Fatal(err)
	}
	return cliRun{t, stdout.String(), stderr.String(), cmd.ProcessState.ExitCode()}
}

// expect checks the exit status, and that each text is in the output.
func (r cliRun) expect(exit int, texts ...string) cliRun {
	r.t.Helper()
	if r.exit != exit || slices.ContainsFunc(texts, func(text string) bool { return !strings.Contains(r.stdout+r.stderr, text) }) {
		r.t.Fatalf("want exit %d and %q, got exit %d and:\n%s%s", exit, texts, r.exit, r.stdout, r.stderr)
	}
	return r
}

func (r cliRun) lacks(texts ...string) cliRun {
	r.t.Helper()
	for _, text := range texts {
		if strings.Contains(r.stdout+r.stderr, text) {
			r.t.Errorf("%q is in the output:\n%s%s", text, r.stdout, r.stderr)
		}
	}
	return r
}

// letRead lets a user read the jobs and Tickets of the default namespace, and nothing else.
func letRead(t *testing.T, c *testenv.Cluster, user string) {
	t.Helper()
	name := metav1.ObjectMeta{Name: user, Namespace: metav1.NamespaceDefault}
	c.Create(
		&rbacv1.Role{ObjectMeta: name, Rules: []rbacv1.PolicyRule{{
			APIGroups: []string{"batch", v1alpha1.GroupVersion.Group}, Resources: []string{"jobs", "tickets"}, Verbs: []string{"get", "list", "watch"},
		}}},
		&rbacv1.RoleBinding{ObjectMeta: name, RoleRef: rbacv1.RoleRef{Kind: "Role", Name: user}, Subjects: []rbacv1.Subject{{Kind: rbacv1.UserKind, Name: user}}},
	)
	testenv.Eventually(t, func() error {
		return c.ClientAs(user).List(t.Context(), &v1alpha1.TicketList{}, client.InNamespace(metav1.NamespaceDefault))
	})
}

func TestStatusShowsWhyJobsWait(t *testing.T) {
	c := testenv.Shared(t)
	c.AddNodes(fixture.Node{Name: "ready", GPUs: 8}, fixture.Node{Name: "booting", GPUs: 8, Taints: []corev1.Taint{fixture.StartupTaint}})
	running, waiting := fixture.Job("running", fixture.GPUs(8)), fixture.Job("waiting", fixture.GPUs(8))
	c.Create(fixture.DeviceClass(fixture.GPUClass), fixture.GPUTemplate(8), fixture.ReadinessRule(), fixture.Queue("default", fixture.MaxGPUs(8)), running)
	c.StartController()
	c.WaitForRunning(running, 1)
	c.Create(waiting)
	c.WaitForReason(waiting, v1alpha1.ReasonQuotaExceeded)

	runCLI(t, c, "status").expect(0, "job/waiting", "QuotaExceeded", "1 Usable, 1 Starting", "nvidia.com/GPUReady is not reported").lacks("job/running", "Warning")
	runCLI(t, c, "status", "-n", "other").expect(0, "No job is waiting")
	runCLI(t, c, "__complete", "explain", "").expect(0, "job/running", "job/waiting")
	runCLI(t, c, "__complete", "status", "-n", "").expect(0, "kube-system")
	completer := c.Command("explain", "")
	completer.Args[0] = "kubectl_complete-gpugate"
	if out, err := completer.Output(); err != nil || !strings.Contains(string(out), "job/waiting") {
		t.Errorf("completing for kubectl gave %q and %v", out, err)
	}
	runCLI(t, c, "explain", "job/running").expect(0, "Fits", "main: 1 on ready")
	runCLI(t, c, "explain", "job/waiting").expect(1, "QuotaExceeded", "WaitingForNodes")
	runCLI(t, c, "explain", "pod/"+c.Pods(running)[0].Name).expect(2, "is a part of job/running")
	runCLI(t, c, "explain", "job/none").expect(2, `"none" not found`)

	letRead(t, c, "user")
	runCLI(t, c, "status", "--as=user").expect(0, "job/waiting", "you may not list Queues", "only the jobs of namespace default")
	runCLI(t, c, "explain", "job/waiting", "--as=user").expect(1, "QuotaExceeded", "Only the Ticket is shown")
	runCLI(t, c, "status", "--as=stranger").expect(2, "forbidden")

	limited := testenv.Run(t, exec.Command(testenv.Binary(t, "gpugate"), "status", "--watch", "--as=user", "--kubeconfig="+c.Kubeconfig()))
	shows := func(text string) func() error {
		return func() error {
			return testenv.Equal("the watch shows "+text, strings.Contains(limited.Log(), text), true)
		}
	}
	testenv.Eventually(t, shows("job/waiting"))
	watch := c.Command("status", "--watch", "-o", "json")
	out, err := watch.StdoutPipe()
	if err := errors.Join(err, watch.Start()); err != nil {
		t.Fatal(err)
	}
	limit := time.AfterFunc(2*time.Minute, func() { _ = watch.Process.Kill() })
	defer limit.Stop()
	reports := json.NewDecoder(out)
	watchFor := func(used string, waiting int) {
		t.Helper()
		for {
			var report struct {
				Queues  []struct{ Quotas []struct{ Used string } }
				Waiting []struct{ Position int }
			}
			if err := reports.Decode(&report); err != nil {
				t.Fatalf("waiting for %s GPUs in use and %d jobs in line: %v", used, waiting, err)
			}
			if report.Queues[0].Quotas[0].Used == used && len(report.Waiting) == waiting {
				return
			}
		}
	}
	watchFor("8", 1)
	c.Delete(waiting)
	c.Finish(running)
	watchFor("0", 0)
	testenv.Eventually(t, shows("No job is waiting"))
	if err := errors.Join(watch.Process.Signal(os.Interrupt), watch.Wait()); err != nil {
		t.Errorf("interrupting the watch: %v", err)
	}
	testenv.Eventually(t, func() error { return testenv.Equal("exit", runCLI(t, c, "explain", "job/running").exit, 0) })
	runCLI(t, c, "explain", "job/running").expect(0, "has finished")
}

// The checks have table tests. This shows that they are given the right objects,
// and that they know the chart's names.
func TestDoctorOnTheChart(t *testing.T) {
	c := testenv.Start(t, sandbox.Options{NoScheduler: true, NoControllerManager: true, NoKubelet: true})
	c.Create(fixture.Queue("research", fixture.MaxGPUs(8)))
	runCLI(t, c, "doctor").expect(1, "FOUND controller", "gpugate-hold-jobs is missing")

	server, err := c.Clientset.Discovery().ServerVersion()
	if err != nil {
		t.Fatal(err)
	}
	chart, err := deploy.Manifests(deploy.Options{KubeVersion: server.Major + "." + server.Minor})
	if err != nil {
		t.Fatal(err)
	}
	c.Apply(chart)
	runCLI(t, c, "doctor", "--skip=controller").expect(0, "No problems found")

	template := func(name, image string) (metav1.ObjectMeta, *metav1.LabelSelector, corev1.PodTemplateSpec) {
		labels := map[string]string{"app": name}
		return metav1.ObjectMeta{Name: name, Namespace: metav1.NamespaceSystem}, &metav1.LabelSelector{MatchLabels: labels}, corev1.PodTemplateSpec{
			ObjectMeta: metav1.ObjectMeta{Labels: labels}, Spec: corev1.PodSpec{Containers: []corev1.Container{{Name: "main", Image: image}}},
		}
	}
	autoscaler, driver := &appsv1.Deployment{}, &appsv1.DaemonSet{}
	autoscaler.ObjectMeta, autoscaler.Spec.Selector, autoscaler.Spec.Template = template("scaler", "example.com/cluster-autoscaler:v1")
	driver.ObjectMeta, driver.Spec.Selector, driver.Spec.Template = template("nvidia-driver-daemonset", "example.com/driver")
	c.Create(autoscaler, driver, fixture.DeviceClass(fixture.MIGClass), &v1alpha1.GPUPool{
		ObjectMeta: metav1.ObjectMeta{Name: "h100"}, Spec: v1alpha1.GPUPoolSpec{NodeSelector: map[string]string{"pool": "h100"}},
	})
	c.AddNodes(fixture.Node{Name: "bare", GPUs: 8}, fixture.Node{Name: "twice", GPUs: 8}, fixture.Node{Name: "stranded", Taints: []corev1.Taint{fixture.StartupTaint}})
	for _, writer := range []string{"one", "another"} {
		patch := fmt.Sprintf(`{"status": {"conditions": [{"type": %q, "status": "True", "reason": %q}]}}`, v1alpha1.ConditionGPUReady, writer)
		if _, err := c.Clientset.CoreV1().Nodes().Patch(t.Context(), "twice", types.StrategicMergePatchType, []byte(patch), metav1.PatchOptions{FieldManager: writer}, "status"); err != nil {
			t.Fatal(err)
		}
	}

	var report struct{ Findings []struct{ Check string } }
	run := runCLI(t, c, "doctor", "--skip=controller", "-o", "json").expect(1)
	if err := json.Unmarshal([]byte(run.stdout), &report); err != nil {
		t.Fatal(err)
	}
	var checks []string
	for _, finding := range report.Findings {
		checks = append(checks, finding.Check)
	}
	if err := testenv.Equal("findings", checks, []string{"autoscaler", "tolerations", "probe", "rules", "writers", "pools", "quotas"}); err != nil {
		t.Errorf("%v\n%s", err, run.stdout)
	}
	runCLI(t, c, "doctor", "--as=stranger").expect(2, "forbidden")
}
