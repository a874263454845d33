package demo

import (
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	schedulingv1 "k8s.io/api/scheduling/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/apimachinery/pkg/watch"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/gpugate/gpugate/api/v1alpha1"
	"github.com/gpugate/gpugate/internal/fixture"
)

// Worker is an empty cluster that runs gpugate.
type Worker struct {
	Name       string
	Client     client.Client
	Kubeconfig []byte
}

// RunDispatch has one worker evict a dispatched job, prints what the manager's Ticket
// says, and returns an error unless the job starts over and ends on the other.
func RunDispatch(ctx context.Context, manager client.WithWatch, first, second Worker, out io.Writer) error {
	ctx, cancel := context.WithTimeout(ctx, 10*time.Minute)
	defer cancel()
	if err := setUpDispatch(ctx, manager, first, second); err != nil {
		return err
	}
	// A watch from the latest revision fails while the server's cache of an unused kind lags behind it.
	tickets, err := manager.Watch(ctx, &v1alpha1.TicketList{}, &client.ListOptions{Raw: &metav1.ListOptions{ResourceVersion: "0"}})
	if err != nil {
		return err
	}
	defer tickets.Stop()
	s := &dispatchStory{out: out, began: time.Now(), tickets: tickets}
	job := fixture.Job(bigJob, fixture.GPUs(gpusPerNode), fixture.Dispatched)
	node := fixture.Node{Name: "gpu-1", GPUs: gpusPerNode}

	s.say("you", "submit job %s to the manager; %s has a free node, and %s has none", job.Name, first.Name, second.Name)
	if err := create(ctx, first.Client, node.Objects()...); err != nil {
		return err
	}
	if err := create(ctx, manager, fixture.GPUTemplate(gpusPerNode), job); err != nil {
		return err
	}
	if err := s.awaitRun(ctx, first, job); err != nil {
		return err
	}

	s.say("you", "add a node to %s, and submit an urgent job straight to %s", second.Name, first.Name)
	if err := create(ctx, second.Client, node.Objects()...); err != nil {
		return err
	}
	urgent := fixture.Job("urgent", fixture.FromTemplate("urgent"), fixture.PriorityClass("urgent"))
	if err := create(ctx, first.Client, fixture.ClaimTemplate("urgent", fixture.GPUClass, gpusPerNode), urgent); err != nil {
		return err
	}
	if err := errors.Join(s.awaitTicket(v1alpha1.ReasonPreempted, ""), s.awaitRun(ctx, second, job)); err != nil {
		return err
	}
	if err := first.Client.Get(ctx, client.ObjectKeyFromObject(job), &batchv1.Job{}); !apierrors.IsNotFound(err) {
		return errors.Join(fmt.Errorf("%s still has a copy of the job", first.Name), err)
	}
	s.say(first.Name, "has no copy of the job any more")

	s.say("you", "let the pod succeed")
	exit := fmt.Appendf(nil, `{"metadata": {"annotations": {%q: "0s"}}}`, fixture.RunForAnnotation)
	if err := second.Client.Patch(ctx, &s.pod, client.RawPatch(client.Merge.Type(), exit)); err != nil {
		return err
	}
	return s.awaitTicket(v1alpha1.ReasonFinished, "")
}

func setUpDispatch(ctx context.Context, manager client.Client, workers ...Worker) error {
	global := fixture.Queue(queue, fixture.MaxGPUs(gpusPerNode))
	for _, worker := range workers {
		local := fixture.Queue(queue)
		local.Spec.Preemption.WithinQueue = true
		local.Spec.ScaleUp.Method = v1alpha1.ScaleUpNone
		urgent := &schedulingv1.PriorityClass{ObjectMeta: metav1.ObjectMeta{Name: "urgent"}, Value: 100}
		if err := errors.Join(
			create(ctx, worker.Client, fixture.DeviceClass(fixture.GPUClass), local, urgent),
			create(ctx, manager, fixture.KubeconfigSecret(worker.Name, worker.Kubeconfig), fixture.WorkerCluster(worker.Name)),
		); err != nil {
			return err
		}
		global.Spec.Workers = append(global.Spec.Workers, worker.Name)
	}
	return create(ctx, manager, global)
}

type dispatchStory struct {
	out     io.Writer
	began   time.Time
	tickets watch.Interface
	// said is the last thing printed about the Ticket, and pod the job's latest pod.
	said string
	pod  corev1.Pod
}

func (s *dispatchStory) say(who, format string, args ...any) {
	fmt.Fprintf(s.out, "%6.1fs  %-8s %s\n", time.Since(s.began).Seconds(), who, fmt.Sprintf(format, args...))
}

// awaitTicket prints the Ticket's changes until it has the reason, and is admitted on that cluster.
func (s *dispatchStory) awaitTicket(reason, cluster string) error {
	for event := range s.tickets.ResultChan() {
		ticket, ok := event.Object.(*v1alpha1.Ticket)
		if !ok {
			break
		}
		admitted := meta.FindStatusCondition(ticket.Status.Conditions, v1alpha1.ConditionAdmitted)
		if line := admitted.Reason + ": " + admitted.Message; line != s.said {
			s.said = line
			s.say("manager", "%s", line)
		}
		if admission := ticket.Status.Admission; admitted.Reason == reason && (admission == nil || admission.Cluster == cluster) {
			return nil
		}
	}
	return fmt.Errorf("the job never became %s", reason)
}

func (s *dispatchStory) awaitRun(ctx context.Context, worker Worker, job *batchv1.Job) error {
	if err := s.awaitTicket(v1alpha1.ReasonAdmitted, worker.Name); err != nil {
		return err
	}
	return wait.PollUntilContextCancel(ctx, 100*time.Millisecond, true, func(ctx context.Context) (bool, error) {
		var pods corev1.PodList
		err := worker.Client.List(ctx, &pods, client.MatchingLabels{batchv1.JobNameLabel: job.Name}, client.MatchingFields{"status.phase": string(corev1.PodRunning)})
		if err != nil || len(pods.Items) == 0 {
			return false, err
		}
		s.pod = pods.Items[0]
		s.say(worker.Name, "runs pod %s on node %s", s.pod.Name, s.pod.Spec.NodeName)
		return true, nil
	})
}
