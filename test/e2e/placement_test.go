package e2e

import (
	"errors"
	"flag"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/util/workqueue"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/gpugate/gpugate/api/v1alpha1"
	"github.com/gpugate/gpugate/internal/fixture"
	"github.com/gpugate/gpugate/internal/testenv"
	"github.com/gpugate/gpugate/sandbox"
)

var (
	placementCases = flag.Uint64("placement.cases", 50, "how many clusters to compare with kube-scheduler")
	placementSeed  = flag.Uint64("placement.seed", 1, "the first cluster's seed")
)

// TestPlacementAgreesWithTheScheduler gives random jobs to the controller and checks its answers
// with kube-scheduler. Every pod of an admitted job must bind, and so must its replacement after
// a disturbance. A job that is refused room is given it by force, and must
// not bind fully where greedy placement is exact; elsewhere that is only counted.
func TestPlacementAgreesWithTheScheduler(t *testing.T) {
	testenv.SkipIfShort(t)
	const batch = 100
	tally, features := map[string]int{}, map[string]int{}
	for first, end := *placementSeed, *placementSeed+*placementCases; first < end; first += batch {
		t.Run(fmt.Sprint("from seed ", first), func(t *testing.T) {
			// Starting a control plane is quicker than deleting so many objects from a shared one.
			options := sandbox.Options{NoKubelet: true, Controllers: []string{"persistentvolume-binder-controller", "ephemeral-volume-controller", "resourcequota-controller"}}
			d := &placementDuel{Cluster: testenv.Start(t, options), t: t, tally: tally}
			minor := serverMinor(t, d.Cluster)
			for seed := first; seed < min(first+batch, end); seed++ {
				c := newPlacementCase(seed, minor)
				d.cases = append(d.cases, c)
				for feature := range c.features {
					features[feature]++
				}
			}
			d.setUp()
			refused := d.checkAdmissions()
			d.landDaemons()
			d.disturbGangs(refused)
			d.checkRefusals(refused)
		})
	}
	for _, counts := range []map[string]int{features, tally} {
		var lines []string
		for _, name := range slices.Sorted(maps.Keys(counts)) {
			lines = append(lines, fmt.Sprintf("%6d %s", counts[name], name))
		}
		t.Log("\n" + strings.Join(lines, "\n"))
	}
	if *placementCases >= 50 && (tally["jobs admitted"] == 0 || tally["forced, exact"] == 0) {
		t.Error("the cases must have both admissions and exact refusals")
	}
}

// placementDuel is a batch of cases on one control plane.
type placementDuel struct {
	*testenv.Cluster
	t     *testing.T
	cases []*placementCase
	tally map[string]int

	// By job, as of the last look.
	verdicts map[types.NamespacedName]*metav1.Condition
	pods     map[types.NamespacedName][]corev1.Pod
	// progress grows as Tickets and pods appear and pods are judged.
	progress int
	markers  int
}

// await is Eventually for a check that looks, with patience for as long as the batch makes progress.
func (d *placementDuel) await(check func() error) {
	d.t.Helper()
	for done := false; !done; {
		before, start := d.progress, time.Now()
		testenv.Eventually(d.t, func() error {
			err := check()
			if done = err == nil; d.progress > before && time.Since(start) > 10*time.Second {
				return nil
			}
			return err
		})
	}
}

func (d *placementDuel) setUp() {
	queue, class := queueThatBuysNothing(), fixture.DeviceClass(fixture.GPUClass)
	// A plan that does not hold must stay in sight.
	queue.Spec.BindTimeout = &metav1.Duration{Duration: time.Hour}
	class.Spec.ExtendedResourceName = new(fixture.GPUResource)
	d.Create(queue, class, fixture.DeviceClass("fabric.example.com"))
	d.Apply([]byte("apiVersion: node.k8s.io/v1\nkind: RuntimeClass\nmetadata: {name: heavy}\nhandler: heavy\noverhead: {podFixed: {cpu: 3}}"))
	d.AddNodes(fixture.Node{Name: "spare", Labels: map[string]string{"case": "none"}})
	createForEach(d, func(c *placementCase) []client.Object { return c.objects })
	createForEach(d, func(c *placementCase) []*corev1.Pod { return c.load })
	d.await(func() error {
		d.look()
		errs := []error{d.volumesSettled(), d.quotasCounted()}
		for _, pods := range d.pods {
			errs = append(errs, allBound(pods, len(pods)))
		}
		return errors.Join(errs...)
	})
	createForEach(d, func(c *placementCase) (objects []client.Object) {
		for _, job := range c.jobs {
			objects = append(objects, c.submitted[job.Name]...)
		}
		return objects
	})
}

// quotasCounted returns an error while the API server would refuse pods for a quota that has no status.
func (d *placementDuel) quotasCounted() error {
	var quotas corev1.ResourceQuotaList
	d.List(&quotas)
	uncounted := slices.ContainsFunc(quotas.Items, func(quota corev1.ResourceQuota) bool { return len(quota.Status.Used) < len(quota.Spec.Hard) })
	return testenv.Equal("some quota is not counted", uncounted, false)
}

// createForEach creates each case's objects in order, and the cases side by side.
func createForEach[T client.Object](d *placementDuel, objectsOf func(*placementCase) []T) {
	errs := make([]error, len(d.cases))
	workqueue.ParallelizeUntil(d.t.Context(), 8, len(d.cases), func(i int) {
		for _, object := range objectsOf(d.cases[i]) {
			errs[i] = errors.Join(errs[i], d.Client.Create(d.t.Context(), object))
		}
	})
	if err := errors.Join(errs...); err != nil {
		d.t.Fatal(err)
	}
}

// look reads Tickets and pods.
func (d *placementDuel) look() {
	var (
		tickets v1alpha1.TicketList
		pods    corev1.PodList
	)
	d.List(&tickets)
	d.List(&pods)
	d.verdicts, d.pods = map[types.NamespacedName]*metav1.Condition{}, map[types.NamespacedName][]corev1.Pod{}
	for _, ticket := range tickets.Items {
		verdict := meta.FindStatusCondition(ticket.Status.Conditions, v1alpha1.ConditionAdmitted)
		if wants := meta.FindStatusCondition(ticket.Status.Conditions, v1alpha1.ConditionWantsMorePods); wants != nil {
			verdict = &metav1.Condition{Status: metav1.ConditionFalse, Reason: wants.Reason, Message: wants.Message}
		}
		d.verdicts[types.NamespacedName{Namespace: ticket.Namespace, Name: ticket.Spec.JobRef.Name}] = verdict
	}
	d.progress = len(tickets.Items) + len(pods.Items)
	for _, pod := range pods.Items {
		if pod.DeletionTimestamp != nil || pod.Status.Phase == corev1.PodFailed {
			continue
		}
		if pod.Spec.NodeName != "" {
			d.progress += 2
		} else if schedulerSays(pod) != "" {
			d.progress++
		}
		job := types.NamespacedName{Namespace: pod.Namespace, Name: pod.Labels[batchv1.JobNameLabel]}
		d.pods[job] = append(d.pods[job], pod)
	}
	d.satisfyBindingConditions()
	d.provisionVolumes()
}

// satisfyBindingConditions stands in for a driver that attaches devices.
func (d *placementDuel) satisfyBindingConditions() {
	var claims resourcev1.ResourceClaimList
	d.List(&claims)
	for _, claim := range claims.Items {
		if claim.Status.Allocation == nil || len(claim.Status.Devices) > 0 {
			continue
		}
		attached := sets.New[string]()
		for _, result := range claim.Status.Allocation.Devices.Results {
			if len(result.BindingConditions) > 0 && !attached.Has(result.Device) {
				attached.Insert(result.Device)
				claim.Status.Devices = append(claim.Status.Devices, resourcev1.AllocatedDeviceStatus{
					Driver: result.Driver, Pool: result.Pool, Device: result.Device,
					Conditions: []metav1.Condition{{Type: "Attached", Status: metav1.ConditionTrue, Reason: "Attached", LastTransitionTime: metav1.Now()}},
				})
			}
		}
		if len(attached) > 0 {
			if err := d.Client.Status().Update(d.t.Context(), &claim); err != nil && !apierrors.IsConflict(err) {
				d.t.Fatal(err)
			}
		}
	}
}

func schedulerSays(pod corev1.Pod) string {
	for _, condition := range pod.Status.Conditions {
		if condition.Type == corev1.PodScheduled && condition.Status == corev1.ConditionFalse && condition.Reason != corev1.PodReasonSchedulingGated {
			return condition.Reason + ": " + condition.Message
		}
	}
	return ""
}

func allBound(pods []corev1.Pod, want int) error {
	for _, pod := range pods {
		if pod.Spec.NodeName == "" {
			return fmt.Errorf("pod %s/%s is not bound: %s", pod.Namespace, pod.Name, schedulerSays(pod))
		}
	}
	return testenv.Equal("pods", len(pods), want)
}

// admittedJobsRun looks, and returns an error unless every job is judged and every admitted pod is bound.
func (d *placementDuel) admittedJobsRun() error {
	d.look()
	var errs []error
	for _, c := range d.cases {
		for _, job := range c.jobs {
			key := client.ObjectKeyFromObject(job)
			if verdict := d.verdicts[key]; verdict == nil {
				errs = append(errs, fmt.Errorf("%s: %s has no verdict", c, job.Name))
			} else if err := allBound(d.pods[key], int(*job.Spec.Parallelism)); err != nil && verdict.Status == metav1.ConditionTrue {
				errs = append(errs, fmt.Errorf("%s: %s was admitted, but: %w", c, job.Name, err))
			}
		}
	}
	return errors.Join(errs...)
}

// settle runs the controller, and meanwhile the action, until there is nothing left to admit.
func (d *placementDuel) settle(action func()) {
	action = sync.OnceFunc(action)
	// A job may be refused for the moment in which another's pods and slots both count. The controller
	// has seen that moment pass when it has run a job that was created afterwards.
	for settled := false; !settled; d.markers++ {
		controller := d.StartController()
		action()
		d.await(d.admittedJobsRun)
		before := len(d.pods)
		marker := fixture.Job(fmt.Sprint("marker-", d.markers), fixture.OnNodes("case", "none"))
		d.Create(marker)
		testenv.Eventually(d.t, func() error { return allBound(d.Pods(marker), 1) })
		controller.Stop()
		settled = d.admittedJobsRun() == nil && len(d.pods) == before+1
	}
}

// checkAdmissions returns one refused job of each case that has any.
func (d *placementDuel) checkAdmissions() map[*placementCase]*batchv1.Job {
	d.settle(func() {})
	refused := map[*placementCase]*batchv1.Job{}
	for _, c := range d.cases {
		d.tally["cases"]++
		for _, job := range c.jobs {
			key := client.ObjectKeyFromObject(job)
			if verdict := d.verdicts[key]; verdict.Status != metav1.ConditionTrue {
				d.tally["jobs refused as "+verdict.Reason]++
				refused[c] = job
				continue
			}
			d.tally["jobs admitted"]++
			d.tally["pods admitted and bound"] += len(d.pods[key])
			if job.Annotations[v1alpha1.AnnotationRequireSame] != "" {
				d.checkOneZone(c, d.pods[key])
			}
		}
	}
	return refused
}

func (d *placementDuel) checkOneZone(c *placementCase, pods []corev1.Pod) {
	zones := sets.New[string]()
	for _, pod := range pods {
		node := &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: pod.Spec.NodeName}}
		d.Get(node)
		zones.Insert(node.Labels[c.zoneLabel()])
	}
	if len(zones) > 1 {
		d.t.Errorf("%s: a gang that requires one zone runs in %v", c, sets.List(zones))
	}
}

func (d *placementDuel) checkRefusals(refused map[*placementCase]*batchv1.Job) {
	for c, job := range refused {
		objects := c.submitted[job.Name]
		for _, pod := range d.pods[client.ObjectKeyFromObject(job)] {
			if len(pod.OwnerReferences) > 0 {
				objects = append(objects, &pod)
			}
		}
		for _, object := range objects {
			patch := `{"spec":{"suspend":false}}`
			if _, isPod := object.(*corev1.Pod); isPod {
				patch = `{"spec":{"schedulingGates":null}}`
			}
			if err := d.Client.Patch(d.t.Context(), object, client.RawPatch(types.MergePatchType, []byte(patch))); err != nil {
				d.t.Fatal(err)
			}
		}
	}
	// The scheduler never says that it has given up. Waiting too briefly can only hide a fault.
	const quiet = 3 * time.Second
	lastBound, lastChange := 0, time.Now()
	d.await(func() error {
		d.look()
		bound := 0
		for c, job := range refused {
			tried := 0
			for _, pod := range d.pods[client.ObjectKeyFromObject(job)] {
				if pod.Spec.NodeName != "" {
					bound++
				}
				if pod.Spec.NodeName != "" || schedulerSays(pod) != "" {
					tried++
				}
			}
			made := int(*job.Spec.Parallelism)
			if c.features.Has("ResourceQuota") {
				made = len(d.pods[client.ObjectKeyFromObject(job)])
			}
			if tried < made {
				lastChange = time.Now()
				return fmt.Errorf("%s: the scheduler has tried only %d pods of %s", c, tried, job.Name)
			}
		}
		if bound != lastBound {
			lastBound, lastChange = bound, time.Now()
		}
		if time.Since(lastChange) < quiet {
			return errors.New("the scheduler is still binding pods")
		}
		return nil
	})

	for _, c := range d.cases {
		job := refused[c]
		if job == nil {
			continue
		}
		key, kind := client.ObjectKeyFromObject(job), "forced, exact"
		if !c.exact() {
			kind = "forced, not exact"
		}
		d.tally[kind]++
		if allBound(d.pods[key], int(*job.Spec.Parallelism)) != nil {
			continue
		}
		d.tally[kind+", bound"]++
		report := d.t.Errorf
		if !c.exact() {
			report = d.t.Logf
		}
		nodes := sets.New[string]()
		for _, pod := range d.pods[key] {
			nodes.Insert(pod.Spec.NodeName)
		}
		report("%s: %s binds by force to %v, but was refused as %s: %s", c, job.Name, sets.List(nodes), d.verdicts[key].Reason, d.verdicts[key].Message)
	}
}
