package e2e

import (
	"cmp"
	"encoding/json"
	"fmt"
	"net/http"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"testing"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	resourcev1 "k8s.io/api/resource/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/gpugate/gpugate/api/v1alpha1"
	"github.com/gpugate/gpugate/deploy"
	"github.com/gpugate/gpugate/internal/fixture"
	"github.com/gpugate/gpugate/internal/testenv"
)

// letSubmit lets a user create and delete Jobs and claim templates in the default namespace.
func letSubmit(t *testing.T, c *testenv.Cluster, user string) {
	t.Helper()
	role := &rbacv1.Role{ObjectMeta: metav1.ObjectMeta{Name: user, Namespace: metav1.NamespaceDefault}}
	c.Update(role, func() {
		role.Rules = append(role.Rules, rbacv1.PolicyRule{
			APIGroups: []string{"batch", resourcev1.GroupName}, Resources: []string{"jobs", "resourceclaimtemplates"}, Verbs: []string{"create", "delete"},
		})
	})
	testenv.Eventually(t, func() error { return c.ClientAs(user).Create(t.Context(), fixture.Job("tried"), client.DryRunAll) })
}

// letReadQueues applies the chart's ClusterRole for that, and its binding.
func letReadQueues(t *testing.T, c *testenv.Cluster, user string) {
	t.Helper()
	chart, err := deploy.Manifests(deploy.Options{KubeVersion: "1.34", Values: []deploy.Values{{"admission": deploy.Values{"queueReaders": []any{"system:authenticated"}}}}})
	if err != nil {
		t.Fatal(err)
	}
	for document := range strings.SplitSeq(string(chart), "\n---\n") {
		if strings.Contains(document, "gpugate-queue-reader") {
			c.Apply([]byte(document))
		}
	}
	testenv.Eventually(t, func() error { return c.ClientAs(user).List(t.Context(), &v1alpha1.QueueList{}) })
}

// startUI returns a function that reads the page's data.
func startUI(t *testing.T, c *testenv.Cluster, flags ...string) (get func(path string, into any) error) {
	t.Helper()
	ui := testenv.Run(t, exec.Command(testenv.Binary(t, "gpugate"), append(flags, "ui", "--listen=127.0.0.1:0", "--kubeconfig="+c.Kubeconfig())...))
	var url string
	testenv.Eventually(t, func() error {
		url = regexp.MustCompile(`http://\S+`).FindString(ui.Log())
		return testenv.Equal("it has printed its address", url != "", true)
	})
	return func(path string, into any) error {
		response, err := http.Get(url + path)
		if err != nil {
			return err
		}
		defer response.Body.Close()
		if response.StatusCode != http.StatusOK {
			return fmt.Errorf("%s: %s", path, response.Status)
		}
		return json.NewDecoder(response.Body).Decode(into)
	}
}

func TestResearcherSeesTheirStandingAndNoOthersJobs(t *testing.T) {
	const as = "--as=researcher"
	c := testenv.Shared(t)
	c.AddNodes(fixture.Node{Name: "a", GPUs: 8, DevicePlugin: true}, fixture.Node{Name: "b", GPUs: 2})
	gpus := func(n string) fixture.JobOption { return fixture.Limit(fixture.GPUResource, n) }
	limit := fixture.Annotate(v1alpha1.AnnotationRunTime, "1h")
	mine, theirs := fixture.Job("mine", gpus("4"), limit), fixture.Job("secret", gpus("6"), limit, fixture.InNamespace("other"))
	waiting := fixture.Job("waiting", gpus("2"), fixture.Pods(2))
	c.Create(fixture.Namespace("other"), fixture.DeviceClass(fixture.GPUClass), fixture.Queue("default", fixture.MaxGPUs(6)), fixture.Queue("open"), mine)
	c.StartController()
	c.WaitForRunning(mine, 1)
	c.Create(theirs)
	c.WaitForReason(theirs, v1alpha1.ReasonQuotaExceeded)
	c.Create(waiting)
	c.WaitForReason(waiting, v1alpha1.ReasonQuotaExceeded)
	testenv.Eventually(t, func() error {
		return testenv.Equal("it has a latest start", c.Ticket(waiting).Status.ExpectedStart.Latest != nil, true)
	})
	letRead(t, c, "researcher")

	runCLI(t, c, "status", as, "--running").expect(0, "default   2          default     job/waiting", "within ", "job/mine", "4 of 6 are in use", "GPUS IN USE", "gpugate-queue-reader").lacks("secret")
	runCLI(t, c, "explain", as, "job/waiting").expect(1, "Starts:    Not yet: quota", "Position:  2", "at the latest in ", "has 4 of the queue's GPUs", v1alpha1.AnnotationMinPods).lacks("secret")

	// The free GPUs are kept for the other namespace's job, so only a short one may have them.
	fits := cliJobFile(t, "", gpus("2"), fixture.Annotate(v1alpha1.AnnotationRunTime, "5m"))
	runCLI(t, c, "explain", as, "-f", fits).expect(2, "suspended copy", "forbidden")
	letSubmit(t, c, "researcher")
	runCLI(t, c, "explain", as, "-f", fits).expect(0, "Starts:    Yes, now", "Verdict:   Fits")
	runCLI(t, c, "explain", as, "-f", cliJobFile(t, "", gpus("2"))).expect(0, "Starts:    Not yet: ", "kept for a job of another namespace", "Verdict:   Fits").lacks("secret")

	// An administrator and a snapshot give the same answers, with no copy.
	snapshot := cliFile(t, runCLI(t, c, "snapshot").expect(0).stdout)
	for _, who := range []string{as, "--namespace=default", "--cluster=" + snapshot} {
		runCLI(t, c, "explain", who, "-f", fits).expect(0, "Starts:    Yes, now")
		runCLI(t, c, "explain", who, "-f", cliJobFile(t, "", gpus("2"))).expect(0, "Starts:    Not yet: ", "kept for a job of another namespace", "Verdict:   Fits")
		runCLI(t, c, "explain", who, "-f", cliJobFile(t, "", gpus("4"))).expect(0, "Starts:    Not yet: quota", "Verdict:   Fits")
		runCLI(t, c, "explain", who, "-f", cliJobFile(t, "", gpus("8"))).expect(1, "Starts:    No, unless something changes: quota", "Verdict:   NoFit")
	}
	const template = `{apiVersion: resource.k8s.io/v1, kind: ResourceClaimTemplate, metadata: {name: two},
  spec: {spec: {devices: {requests: [{name: g, exactly: {deviceClassName: gpu.nvidia.com, count: 2}}]}}}}`
	runCLI(t, c, "explain", as, "-f", cliJobFile(t, template, fixture.FromTemplate("two"), fixture.InQueue("open"))).expect(0, "1 pod on node b")
	runCLI(t, c, "explain", as, "-f", cliJobFile(t, "", fixture.FromTemplate("missing"))).expect(2, "Verdict:   Invalid")
	var jobs batchv1.JobList
	var templates resourcev1.ResourceClaimTemplateList
	c.List(&jobs, client.InNamespace(metav1.NamespaceDefault))
	c.List(&templates, client.InNamespace(metav1.NamespaceDefault))
	if len(jobs.Items) != 2 || len(templates.Items) != 0 {
		t.Errorf("explain left %d jobs and %d templates behind", len(jobs.Items)-2, len(templates.Items))
	}

	get := startUI(t, c, as)
	var page json.RawMessage
	if err := get("api/overview", &page); err != nil || !strings.Contains(string(page), `"waiting"`) || strings.Contains(string(page), "secret") {
		t.Errorf("the page has %s, %v", page, err)
	}
	if err := get("api/story?namespace=other&ticket="+c.Ticket(theirs).Name, &page); err == nil || !strings.Contains(err.Error(), "403") {
		t.Errorf("the story of another namespace's job: %v", err)
	}

	letReadQueues(t, c, "researcher")
	runCLI(t, c, "status", as, "default").expect(0, "nvidia.com/gpu   4      -     6").lacks("secret", "open", "gpugate-queue-reader")
	runCLI(t, c, "status", as, "-q", "none").expect(2, `queue "none" does not exist`)
	runCLI(t, c, "explain", as, "job/waiting").expect(1, "nvidia.com/gpu of queue default: 4 in use, 6 at most")
}

func TestUIShowsWhatEveryGPUDoes(t *testing.T) {
	c := testenv.Shared(t)
	c.AddNodes(fixture.Node{Name: "dra", GPUs: 8}, fixture.Node{Name: "plugin", GPUs: 4, DevicePlugin: true}, fixture.Node{Name: "cpu"},
		fixture.Node{Name: "booting", GPUs: 2, Taints: []corev1.Taint{fixture.StartupTaint}})
	train := fixture.Job("train", fixture.GPUs(4))
	c.Create(fixture.DeviceClass(fixture.GPUClass), fixture.GPUTemplate(1), fixture.GPUTemplate(4), fixture.Queue("default"))
	c.StartController()
	get := startUI(t, c)
	expect := func(want ...string) {
		t.Helper()
		testenv.Eventually(t, func() error {
			var page struct {
				GPUNodes []struct {
					Name string
					GPUs []struct {
						State string
						Count float64
					}
				}
			}
			if err := get("api/overview", &page); err != nil {
				return err
			}
			var got []string
			for _, node := range page.GPUNodes {
				got = append(got, fmt.Sprint(node.Name, node.GPUs))
			}
			return testenv.Equal("GPUs", got, want)
		})
	}
	expect("booting[{starting 2}]", "dra[{free 8}]", "plugin[{free 4}]")
	c.Create(train, fixture.Job("claims", fixture.Unqueued, fixture.GPUs(1)),
		fixture.Job("requests", fixture.Unqueued, fixture.Limit(fixture.GPUResource, "3"), fixture.OnNodes(corev1.LabelHostname, "plugin")))
	expect("booting[{starting 2}]", "dra[{used 4} {other 1} {free 3}]", "plugin[{other 3} {free 1}]")

	testenv.Eventually(t, func() error {
		var days json.RawMessage
		return cmp.Or(get("api/history", &days), testenv.Equal("the history has the queue", strings.Contains(string(days), `"Used","queue":"default"`), true))
	})
	testenv.Eventually(t, func() error {
		type event struct{ Reason string }
		var story struct{ Events []event }
		if err := get("api/story?namespace=default&ticket="+c.Ticket(train).Name, &story); err != nil {
			return err
		}
		return testenv.Equal("the story has the admission", slices.Contains(story.Events, event{v1alpha1.ReasonAdmitted}), true)
	})
}
