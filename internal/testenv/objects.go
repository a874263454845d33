package testenv

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/util/retry"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/gpugate/gpugate/api/v1alpha1"
	"github.com/gpugate/gpugate/internal/fixture"
	"github.com/gpugate/gpugate/internal/manifest"
)

// Create creates the objects in order, and fills them in from the server's answers.
func (c *Cluster) Create(objects ...client.Object) {
	c.t.Helper()
	for _, object := range objects {
		if err := c.Client.Create(c.t.Context(), object); err != nil {
			c.t.Fatalf("creating %T %s: %v", object, object.GetName(), err)
		}
	}
}

// Apply applies a YAML stream, and waits until the CRDs in it are served.
func (c *Cluster) Apply(yaml []byte) {
	c.t.Helper()
	c.must(manifest.Apply(c.t.Context(), c.Client, yaml))
}

// AddNodes creates Ready nodes with their devices.
func (c *Cluster) AddNodes(nodes ...fixture.Node) {
	c.t.Helper()
	for _, node := range nodes {
		c.Create(node.Objects()...)
	}
}

// Get reads the object again, in place.
func (c *Cluster) Get(object client.Object) {
	c.t.Helper()
	c.must(c.Client.Get(c.t.Context(), client.ObjectKeyFromObject(object), object))
}

// List fills the list.
func (c *Cluster) List(list client.ObjectList, options ...client.ListOption) {
	c.t.Helper()
	c.must(c.Client.List(c.t.Context(), list, options...))
}

// Update reads the object again, calls change and writes it, until no conflict is in the way.
func (c *Cluster) Update(object client.Object, change func()) {
	c.t.Helper()
	c.update(object, change, func() error { return c.Client.Update(c.t.Context(), object) })
}

// UpdateStatus is like Update, for the status subresource.
func (c *Cluster) UpdateStatus(object client.Object, change func()) {
	c.t.Helper()
	c.update(object, change, func() error { return c.Client.Status().Update(c.t.Context(), object) })
}

func (c *Cluster) update(object client.Object, change func(), write func() error) {
	c.t.Helper()
	backoff := retry.DefaultRetry
	backoff.Steps = 100
	c.must(retry.RetryOnConflict(backoff, func() error {
		c.Get(object)
		change()
		return write()
	}))
}

// Delete deletes the objects and, as kubectl does, what they own.
func (c *Cluster) Delete(objects ...client.Object) {
	c.t.Helper()
	for _, object := range objects {
		c.must(c.Client.Delete(c.t.Context(), object, client.PropagationPolicy(metav1.DeletePropagationBackground)))
	}
}

// Ticket returns the Ticket of a job of any kind, or nil if it has none.
func (c *Cluster) Ticket(job client.Object) *v1alpha1.Ticket {
	c.t.Helper()
	var tickets v1alpha1.TicketList
	c.List(&tickets, client.InNamespace(job.GetNamespace()))
	for i, ticket := range tickets.Items {
		if ref := ticket.Spec.JobRef; ref.Name == job.GetName() && (job.GetUID() == "" || ref.UID == job.GetUID()) {
			return &tickets.Items[i]
		}
	}
	return nil
}

// HasReason returns an error unless the job's Admitted condition has the reason, and a message
// that contains each of the texts.
func (c *Cluster) HasReason(job client.Object, reason string, texts ...string) error {
	c.t.Helper()
	return checkReason(job, c.Ticket(job), reason, texts)
}

// WaitForReason waits until HasReason holds, and returns the Ticket of that moment.
func (c *Cluster) WaitForReason(job client.Object, reason string, texts ...string) (ticket *v1alpha1.Ticket) {
	c.t.Helper()
	Eventually(c.t, func() error {
		ticket = c.Ticket(job)
		return checkReason(job, ticket, reason, texts)
	})
	return ticket
}

func checkReason(job client.Object, ticket *v1alpha1.Ticket, reason string, texts []string) error {
	if ticket == nil {
		return fmt.Errorf("job %s has no Ticket, want one that says %s", job.GetName(), reason)
	}
	got := admitted(ticket)
	if got.Reason != reason || slices.ContainsFunc(texts, func(text string) bool { return !strings.Contains(got.Message, text) }) {
		return fmt.Errorf("job %s is %s (%s), want %s %q", job.GetName(), got.Reason, got.Message, reason, texts)
	}
	return nil
}

func admitted(ticket *v1alpha1.Ticket) metav1.Condition {
	if condition := meta.FindStatusCondition(ticket.Status.Conditions, v1alpha1.ConditionAdmitted); condition != nil {
		return *condition
	}
	return metav1.Condition{}
}

// Pods returns a Job's pods.
func (c *Cluster) Pods(job *batchv1.Job) []corev1.Pod {
	c.t.Helper()
	var pods corev1.PodList
	c.List(&pods, client.InNamespace(job.Namespace), client.MatchingLabels{batchv1.JobNameLabel: job.Name})
	return pods.Items
}

// WaitForRunning waits until exactly n pods of the Job run and are not being deleted, and returns them.
func (c *Cluster) WaitForRunning(job *batchv1.Job, n int) (pods []corev1.Pod) {
	c.t.Helper()
	Eventually(c.t, func() error {
		pods = slices.DeleteFunc(c.Pods(job), func(pod corev1.Pod) bool {
			return pod.Status.Phase != corev1.PodRunning || pod.DeletionTimestamp != nil
		})
		return Equal("running pods of job "+job.Name, len(pods), n)
	})
	return pods
}

// Finish makes the pods that a Job has now exit with success.
func (c *Cluster) Finish(job *batchv1.Job) {
	c.t.Helper()
	for _, pod := range c.Pods(job) {
		c.Update(&pod, func() { metav1.SetMetaDataAnnotation(&pod.ObjectMeta, fixture.RunForAnnotation, "0s") })
	}
}

// Events returns the events about an object.
func (c *Cluster) Events(object client.Object) []corev1.Event {
	c.t.Helper()
	var events corev1.EventList
	c.List(&events, client.MatchingFields{"involvedObject.uid": string(object.GetUID())})
	return events.Items
}

// WaitForEvent waits for an event about the object with that reason, and with the text in its message.
func (c *Cluster) WaitForEvent(object client.Object, reason, text string) {
	c.t.Helper()
	Eventually(c.t, func() error {
		var seen []string
		for _, event := range c.Events(object) {
			if event.Reason == reason && strings.Contains(event.Message, text) {
				return nil
			}
			seen = append(seen, event.Reason+": "+event.Message)
		}
		return fmt.Errorf("%s has no event %s with %q, only %q", object.GetName(), reason, text, seen)
	})
}

// reportFailure logs the state of the cluster if the test has failed.
func (c *Cluster) reportFailure() {
	if err := c.Err(); err != nil {
		c.t.Error(err)
	}
	if !c.t.Failed() {
		return
	}
	var (
		ctx     = context.Background()
		tickets v1alpha1.TicketList
		nodes   corev1.NodeList
		pods    corev1.PodList
		out     strings.Builder
	)
	const most = 40
	if err := errors.Join(c.Client.List(ctx, &tickets, client.Limit(most)),
		c.Client.List(ctx, &nodes, client.Limit(most)), c.Client.List(ctx, &pods, client.Limit(most))); err != nil {
		fmt.Fprintln(&out, err)
	}
	for _, ticket := range tickets.Items {
		fmt.Fprintf(&out, "ticket %s/%s: %s: %s\n", ticket.Namespace, ticket.Name, admitted(&ticket).Reason, admitted(&ticket).Message)
	}
	for _, node := range nodes.Items {
		fmt.Fprintf(&out, "node %s:", node.Name)
		for _, taint := range node.Spec.Taints {
			fmt.Fprint(&out, " ", taint.ToString())
		}
		fmt.Fprintln(&out)
	}
	for _, pod := range pods.Items {
		fmt.Fprintf(&out, "pod %s/%s: %s on %q", pod.Namespace, pod.Name, pod.Status.Phase, pod.Spec.NodeName)
		for _, condition := range pod.Status.Conditions {
			if condition.Type == corev1.PodScheduled {
				fmt.Fprint(&out, " ", condition.Reason, " ", condition.Message)
			}
		}
		fmt.Fprintln(&out)
	}
	c.t.Logf("cluster at the end of the test:\n%s", &out)
}
