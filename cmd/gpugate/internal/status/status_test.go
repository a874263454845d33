package status

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/gpugate/gpugate/api/v1alpha1"
	"github.com/gpugate/gpugate/internal/accounting"
	"github.com/gpugate/gpugate/internal/fixture"
	"github.com/gpugate/gpugate/internal/nodestate"
)

var now = time.Unix(1e9, 0)

func ticket(namespace, name string, priority int32, age time.Duration, reason, message string) v1alpha1.Ticket {
	status := metav1.ConditionFalse
	if reason == v1alpha1.ReasonAdmitted {
		status = metav1.ConditionTrue
	}
	return v1alpha1.Ticket{
		ObjectMeta: metav1.ObjectMeta{Namespace: namespace},
		Spec: v1alpha1.TicketSpec{
			Queue: "research", Priority: priority, QueuedAt: metav1.NewMicroTime(now.Add(-age)), JobRef: v1alpha1.JobReference{Kind: "Job", Name: name},
		},
		Status: v1alpha1.TicketStatus{Conditions: []metav1.Condition{{Type: v1alpha1.ConditionAdmitted, Status: status, Reason: reason, Message: message}}},
	}
}

func node(name string, taint *corev1.Taint, conditions ...corev1.NodeCondition) corev1.Node {
	n := fixture.Node{Name: name, GPUs: 8}.Node()
	n.CreationTimestamp = metav1.NewTime(now.Add(-3 * time.Minute))
	n.Status.Conditions = append(n.Status.Conditions, conditions...)
	if taint != nil {
		n.Spec.Taints = []corev1.Taint{*taint}
	}
	return *n
}

func busyCluster() *objects {
	research := fixture.Queue("research", fixture.MaxGPUs(32), v1alpha1.Quota{Resource: "cpu", Min: new(resource.MustParse("100"))})
	research.Status = v1alpha1.QueueStatus{
		Pending: 4, Admitted: 1,
		Used:          map[string]resource.Quantity{fixture.GPUResource: resource.MustParse("8")},
		AwaitingNodes: map[string]resource.Quantity{fixture.GPUResource: resource.MustParse("24")},
	}
	paused := fixture.Queue("paused")
	paused.Spec.StopPolicy = v1alpha1.StopHold
	paused.Status.Conditions = []metav1.Condition{
		{Type: v1alpha1.ConditionValid, Status: metav1.ConditionFalse, Reason: v1alpha1.ReasonDisabled, Message: "kueue.enabled is not set"},
		{Type: v1alpha1.ConditionCanScaleUp, Status: metav1.ConditionFalse, Reason: v1alpha1.ReasonDisabled, Message: "scaleUp.method is None"},
	}
	big := ticket("a", "big", 0, time.Hour, v1alpha1.ReasonScalingUp, "3 nodes asked for")
	big.Status.ScaleUp = &v1alpha1.ScaleUpStatus{Pool: "h100", Since: &metav1.Time{Time: now}}

	big.Status.ExpectedStart.Likely = new(metav1.NewTime(now.Add(25 * time.Minute)))

	o := &objects{allTickets: true}
	o.queues.Items = []v1alpha1.Queue{*research, *paused}
	o.tickets.Items = []v1alpha1.Ticket{
		ticket("b", "late", 0, time.Minute, v1alpha1.ReasonQuotaExceeded, "over"),
		big,
		ticket("a", "broken", 0, 2*time.Hour, v1alpha1.ReasonInvalid, "bad\n\tCEL \x1b[2J"),
		ticket("b", "urgent", 9, time.Second, v1alpha1.ReasonNoFit, "0 of 1 pods fit"),
		ticket("a", "running", 0, time.Hour, v1alpha1.ReasonAdmitted, ""),
		ticket("a", "done", 0, time.Hour, v1alpha1.ReasonFinished, ""),
	}
	o.rules.Items = []v1alpha1.ReadinessRule{*fixture.ReadinessRule()}
	o.nodes.Items = []corev1.Node{
		node("lost", &corev1.Taint{Key: nodestate.DefaultUnhealthyTaintKey},
			corev1.NodeCondition{Type: v1alpha1.ConditionGPUReady, Status: corev1.ConditionFalse, Reason: "GPULost", Message: "GPU 2 is lost"}),
		node("fine", nil),
		node("new", &fixture.StartupTaint),
	}
	o.pools.Items = []v1alpha1.GPUPool{{
		ObjectMeta: metav1.ObjectMeta{Name: "h100"}, Spec: v1alpha1.GPUPoolSpec{MaxNodes: new(int32(6))},
		Status: v1alpha1.GPUPoolStatus{Ready: 1, Starting: 1, Asked: 2},
	}}
	return o
}

func TestText(t *testing.T) {
	const want = `QUEUE      PARENT   PENDING   ADMITTED   QUOTA            USED   MIN   MAX   AWAITING NODES
paused     -        0         0          unlimited        -      -     -     -
research   -        4         1          nvidia.com/gpu   8      -     32    24
                                         cpu              0      100   -     0
Queue paused: stopPolicy is Hold
Queue paused: Disabled: kueue.enabled is not set

QUEUE      POSITION   NAMESPACE   WAITING JOB   PRIORITY   AGE    STARTS   REASON          MESSAGE
research   1          b           job/urgent    9          1s     -        NoFit           0 of 1 pods fit
research   -          a           job/broken    0          120m   -        Invalid         bad CEL ^[[2J
research   2          a           job/big       0          60m    in 25m   ScalingUp       3 nodes asked for
research   3          b           job/late      0          60s    -        QuotaExceeded   over

Nodes: 1 Usable, 1 Starting, 1 Unhealthy
NODE   STATE       AGE   CAUSE
lost   Unhealthy   3m    nvidia.com/GPUReady=False GPULost: GPU 2 is lost
new    Starting    3m    nvidia.com/GPUReady is not reported

POOL   READY   STARTING   ASKED   MAX   SHAPE   GROWING FOR
h100   1       1          2       6     -       a/big
`
	if diff := cmp.Diff(want, busyCluster().report(Filter{}).Text(now, 0)); diff != "" {
		t.Error(diff)
	}
}

func TestNodesThatTakeJobsInSpiteOfAFaultAreShown(t *testing.T) {
	const want = `No job is waiting.

Nodes: 1 Degraded, 1 Failing
NODE     STATE      AGE   CAUSE
spared   Failing    3m    left in service because maxUnhealthy is reached; nvidia.com/GPUReady=False GPULost
fenced   Degraded   3m    fenced GPU-a at 0000:1a:00.0; nvidia.com/GPUReady=False GPULost
`
	lost := corev1.NodeCondition{Type: v1alpha1.ConditionGPUReady, Status: corev1.ConditionFalse, Reason: "GPULost"}
	o := &objects{rules: busyCluster().rules}
	for name, annotations := range map[string]map[string]string{
		"spared": {v1alpha1.AnnotationHeldBack: "nvidia-gpu"},
		"fenced": {v1alpha1.AnnotationFencedGPUs: `{"nvidia-gpu":[{"uuid":"GPU-a","pci":"0000:1a:00.0","reason":"GPULost"}]}`},
	} {
		node := fixture.Node{Name: name, GPUs: 8}.Node()
		node.Annotations = annotations
		node.CreationTimestamp = metav1.NewTime(now.Add(-3 * time.Minute))
		node.Status.Conditions = append(node.Status.Conditions, lost)
		o.nodes.Items = append(o.nodes.Items, *node)
	}
	if diff := cmp.Diff(want, o.report(Filter{}).Text(now, 0)); diff != "" {
		t.Error(diff)
	}
}

func TestLimitSaysWhatItLeavesOut(t *testing.T) {
	text := busyCluster().report(Filter{}).Text(now, 1)
	if !strings.Contains(text, "... and 3 more") || !strings.Contains(text, "... and 1 more") || strings.Contains(text, "job/late") {
		t.Errorf("got:\n%s", text)
	}
}

func TestPositionsCountOtherNamespaces(t *testing.T) {
	positions := func(o *objects) map[string]int {
		got := map[string]int{}
		for _, job := range o.report(Filter{Namespace: "b"}).Waiting {
			got[job.Name] = job.Position
		}
		return got
	}
	o := busyCluster()
	o.tickets.Items = append(o.tickets.Items, ticket("a", "only-asking", 99, time.Hour, v1alpha1.ReasonEvaluated, ""))
	if diff := cmp.Diff(map[string]int{"urgent": 1, "late": 3}, positions(o)); diff != "" {
		t.Error(diff)
	}
	// The job late is first in the list.
	o.tickets.Items[0].Status.Position = 2
	o.queues.Items[0].Spec.Order = v1alpha1.OrderShortFirst
	if diff := cmp.Diff(map[string]int{"urgent": 1, "late": 2}, positions(o)); diff != "" {
		t.Errorf("when short jobs go first: %s", diff)
	}
	o.allTickets = false
	if diff := cmp.Diff(map[string]int{"urgent": 0, "late": 2}, positions(o)); diff != "" {
		t.Errorf("when others cannot be seen: %s", diff)
	}
}

func TestCordonedNodeIsNotUsable(t *testing.T) {
	o := &objects{}
	o.nodes.Items = []corev1.Node{node("drained", nil)}
	o.nodes.Items[0].Spec.Unschedulable = true
	if text := o.report(Filter{}).Text(now, 0); !strings.Contains(text, "Nodes: 1 Cordoned") || strings.Contains(text, "Usable") {
		t.Errorf("got:\n%s", text)
	}
}

func admittedOn(name, node string, gpus string) v1alpha1.Ticket {
	admitted := ticket("a", name, 0, time.Hour, v1alpha1.ReasonAdmitted, "")
	admitted.Status.Admission = &v1alpha1.Admission{AdmittedAt: metav1.NewTime(now.Add(-time.Minute)), PodSets: []v1alpha1.PodSetAdmission{{
		PerPod: v1alpha1.Usage{Devices: map[string]resource.Quantity{fixture.GPUClass: resource.MustParse(gpus), "nic.example.com": resource.MustParse("1")}},
		Nodes:  []v1alpha1.NodeAssignment{{Name: node, Pods: 2}},
	}}}
	return admitted
}

func TestOneQueueWithItsRunningJobs(t *testing.T) {
	const want = `QUEUE      PARENT   PENDING   ADMITTED   QUOTA       USED   MIN   MAX   AWAITING NODES
lab        site     0         0          unlimited   -      -     -     -
research   lab      0         0          unlimited   -      -     -     -
site       -        0         0          unlimited   -      -     -     -

QUEUE      NAMESPACE   PENDING   ADMITTED   GPUS IN USE
research   a           0         1          0.6

No job is waiting.

QUEUE      NAMESPACE   RUNNING JOB   PRIORITY   ADMITTED   PODS   GPUS   NODES
research   a           job/train     0          60s        2      0.6    n
`
	o := &objects{allTickets: true}
	for name, parent := range map[string]string{"site": "", "lab": "site", "research": "lab", "sales": "site", "loop": "loop"} {
		queue := fixture.Queue(name)
		queue.Spec.Parent = parent
		o.queues.Items = append(o.queues.Items, *queue)
	}
	o.tickets.Items = []v1alpha1.Ticket{admittedOn("train", "n", "300m"), admittedOn("elsewhere", "n", "1")}
	o.tickets.Items[1].Spec.Queue = "sales"
	if diff := cmp.Diff(want, o.report(Filter{Namespace: "a", Queue: "lab", Running: true}).Text(now, 0)); diff != "" {
		t.Error(diff)
	}
}

func TestEveryGPUHasOneState(t *testing.T) {
	o := busyCluster()
	o.tickets.Items = []v1alpha1.Ticket{admittedOn("train", "fine", "2"), admittedOn("half", "fine", "250m")}
	o.nodes.Items[1].Annotations = map[string]string{v1alpha1.AnnotationFencedGPUs: `{"nvidia-gpu":[{"uuid":"GPU-a","reason":"GPULost"}]}`}
	gang := ticket("a", "gang", 0, time.Hour, v1alpha1.ReasonNoFit, "")
	gang.Status.Reservation = admittedOn("gang", "fine", "1").Status.Admission.PodSets
	o.tickets.Items = append(o.tickets.Items, gang)
	// The starting node has published nothing yet.
	for _, name := range []string{"fine", "lost"} {
		o.slices.Items = append(o.slices.Items, *fixture.Node{Name: name, GPUs: 8}.Slices()[0])
	}
	o.pools.Items[0].Spec.NodeSelector = map[string]string{corev1.LabelHostname: "new"}
	o.pools.Items[0].Status.Node = &v1alpha1.NodeShape{Devices: []v1alpha1.DeviceGroup{{Driver: fixture.GPUDriver, Count: 4}}}
	for seesAllUse, idle := range map[bool]string{true: "free", false: "unknown"} {
		var got []string
		for _, node := range o.gpuNodes(seesAllUse) {
			for _, group := range node.GPUs {
				got = append(got, fmt.Sprint(node.Name, " ", group.State, " ", group.Count))
			}
		}
		slices.Sort(got)
		want := []string{"fine fenced 1", "fine " + idle + " 0.5", "fine kept 2", "fine used 0.5", "fine used 4", "lost unhealthy 8", "new starting 4"}
		slices.Sort(want)
		if diff := cmp.Diff(want, got); diff != "" {
			t.Error(diff)
		}
	}
}

func TestHistoryCountsEachHourOnce(t *testing.T) {
	entry := func(day string, state v1alpha1.GPUState, namespace string) accounting.Entry {
		return accounting.Entry{Day: day, GPUHours: 2, Account: accounting.Account{State: state, Tenant: accounting.Tenant{Queue: "q", Namespace: namespace}}}
	}
	const today = "2001-09-09"
	days := historyOf([]accounting.Entry{
		entry(today, v1alpha1.GPUUsed, "a"), entry(today, v1alpha1.GPUUsed, "b"), entry(today, v1alpha1.GPUPreempted, "a"), entry(today, v1alpha1.GPUKept, "a"),
		entry("2001-08-26", v1alpha1.GPUUsed, "a"),
	}, now)
	want := []Day{{"2001-08-27", []HoursUse{}}, {today, []HoursUse{{v1alpha1.GPUKept, "", 2}, {v1alpha1.GPUUsed, "q", 4}}}}
	if diff := cmp.Diff(want, []Day{days[0], days[len(days)-1]}); diff != "" {
		t.Error(diff)
	}
}
