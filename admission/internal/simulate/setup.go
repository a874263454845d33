package simulate

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	schedulingv1 "k8s.io/api/scheduling/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/sets"
	resourcehelper "k8s.io/component-helpers/resource"

	"github.com/gpugate/gpugate/admission/internal/engine"
	"github.com/gpugate/gpugate/admission/internal/jobs"
	"github.com/gpugate/gpugate/admission/internal/placement"
	"github.com/gpugate/gpugate/admission/internal/scaleup"
	"github.com/gpugate/gpugate/api/v1alpha1"
)

// defaultPodSlots is the kubelet's default, for a Node that does not say.
const defaultPodSlots = 110

// longAgo is when the given Nodes were created, so that the engine waits for none of them to boot.
var longAgo = metav1.NewTime(epoch.Add(-365 * 24 * time.Hour))

// setup is the cluster before the first job. Simulations share it, and do not change it.
type setup struct {
	engineOptions engine.Options
	onTicket      func(row int, ticket *v1alpha1.Ticket)
	// objects are those that stay as they are, and machines are the nodes with what goes when they do.
	objects  []runtime.Object
	machines []*machine
	pools    []*pool
	gpus     *gpuFinder
	reader   *jobs.Reader

	defaultQueue       string
	queues, namespaces sets.Set[string]
	// defaultQueues are by namespace.
	defaultQueues map[string]string
	notes         []string
}

func newSetup(ctx context.Context, given []runtime.Object, options Options) (*setup, error) {
	s := &setup{engineOptions: engine.DefaultOptions, defaultQueue: options.Queue, queues: sets.New[string](), namespaces: sets.New[string](), defaultQueues: map[string]string{}}
	s.engineOptions.NoDispatch = true
	// Nobody reads the messages of jobs that go on to run.
	s.engineOptions.MessageInterval = 24 * time.Hour
	if options.OnTicket == nil {
		s.engineOptions.ForecastInterval = 0
	}
	s.onTicket = options.OnTicket
	var err error
	if s.engineOptions.Features, err = placement.FeaturesFor(nil, nil); err != nil {
		return nil, err
	}
	if s.reader, err = jobs.NewReader(nil, nil); err != nil {
		return nil, err
	}

	objects := make([]runtime.Object, len(given))
	for i, object := range given {
		objects[i] = object.DeepCopyObject()
	}
	s.gpus = newGPUFinder(objects, options)
	s.addMachines(objects)
	s.addPools(objects)
	s.addQueues(allOf[*v1alpha1.Queue](objects))
	s.addOthers(objects)

	var gpus int
	for _, machine := range s.machines {
		s.gpus.inspect(ctx, machine)
		gpus += machine.gpus
	}
	if gpus == 0 && len(s.pools) == 0 {
		s.notef("no node offers %s or a device of class %s, and no GPUPool can grow", s.gpus.resource, s.gpus.class.Name)
	}
	return s, nil
}

func (s *setup) notef(format string, args ...any) {
	s.notes = append(s.notes, fmt.Sprintf(format, args...))
}

// allOf returns the objects of one type, sorted by namespace and name.
func allOf[T metav1.Object](objects []runtime.Object) []T {
	var all []T
	for _, object := range objects {
		if typed, ok := object.(T); ok {
			all = append(all, typed)
		}
	}
	slices.SortFunc(all, func(a, b T) int {
		return cmp.Or(cmp.Compare(a.GetNamespace(), b.GetNamespace()), cmp.Compare(a.GetName(), b.GetName()))
	})
	return all
}

func (s *setup) addMachines(objects []runtime.Object) {
	byName := map[string]*machine{}
	for _, node := range allOf[*corev1.Node](objects) {
		completeNode(node)
		byName[node.Name] = &machine{node: node}
		s.machines = append(s.machines, byName[node.Name])
	}
	for _, slice := range allOf[*resourcev1.ResourceSlice](objects) {
		if name := slice.Spec.NodeName; name != nil && byName[*name] != nil {
			byName[*name].slices = append(byName[*name].slices, slice)
		} else {
			s.objects = append(s.objects, slice)
		}
	}
	var leftOut int
	for _, pod := range allOf[*corev1.Pod](objects) {
		switch machine := byName[pod.Spec.NodeName]; {
		case machine == nil:
		case s.isWorkload(pod):
			leftOut++
		default:
			machine.pods = append(machine.pods, pod)
		}
	}
	if leftOut > 0 {
		s.notef("the replay starts with every GPU free: the pods that use devices or belong to jobs (%d) are left out", leftOut)
	}
}

// completeNode fills in what a Node that was written by hand leaves out.
func completeNode(node *corev1.Node) {
	node.CreationTimestamp = longAgo
	status := &node.Status
	if len(status.Conditions) == 0 {
		status.Conditions = []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionTrue}}
	}
	if len(status.Allocatable) == 0 {
		status.Allocatable = status.Capacity
	}
	allocatable := corev1.ResourceList{corev1.ResourcePods: *resource.NewQuantity(defaultPodSlots, resource.DecimalSI)}
	maps.Copy(allocatable, status.Allocatable)
	status.Allocatable = allocatable
}

// isWorkload reports whether the pod is of the kind that a trace stands for. Nothing tells when it would end.
func (s *setup) isWorkload(pod *corev1.Pod) bool {
	owner, _ := jobs.OwnerOf(pod)
	_, requested := resourcehelper.PodRequests(pod, resourcehelper.PodResourcesOptions{})[s.gpus.resource]
	_, limited := resourcehelper.PodLimits(pod, resourcehelper.PodResourcesOptions{})[s.gpus.resource]
	return owner != "" || requested || limited || len(pod.Spec.ResourceClaims) > 0
}

func (s *setup) addPools(objects []runtime.Object) {
	var daemons []*placement.Pod
	for _, set := range allOf[*appsv1.DaemonSet](objects) {
		owner := metav1.NewControllerRef(set, appsv1.SchemeGroupVersion.WithKind("DaemonSet"))
		daemons = append(daemons, placement.NewPod(&corev1.Pod{
			ObjectMeta: metav1.ObjectMeta{Namespace: set.Namespace, Name: set.Name, Labels: set.Spec.Template.Labels, OwnerReferences: []metav1.OwnerReference{*owner}},
			Spec:       set.Spec.Template.Spec,
		}))
	}
	for _, object := range allOf[*v1alpha1.GPUPool](objects) {
		// The simulated autoscaler reads only this form of placeholder.
		object.Spec.Autoscaler = v1alpha1.ClusterAutoscaler
		s.objects = append(s.objects, object)

		var members []scaleup.Member
		for _, machine := range s.machines {
			if scaleup.Selects(&object.Spec, machine.node.Labels) {
				members = append(members, scaleup.NewMember(machine.node, s.gpus.classifier.Of(machine.node), machine.slices))
			}
		}
		described := scaleup.NewPool(object, members, object.Status.Node, daemons)
		switch {
		case described.Shape == nil:
			s.notef("GPUPool %s cannot grow, since its shape is unknown: set its spec.node, or add one of its Nodes", object.Name)
		case mayGrow(object.Name, allOf[*v1alpha1.Queue](objects)):
			s.pools = append(s.pools, &pool{Pool: described})
			for _, taint := range described.Shape.Taints {
				s.gpus.tolerate(taint.Key)
			}
		}
	}
}

// mayGrow reports whether any Queue asks the pool for nodes. A pool that cannot grow does not shrink either.
func mayGrow(pool string, queues []*v1alpha1.Queue) bool {
	return len(queues) == 0 || slices.ContainsFunc(queues, func(queue *v1alpha1.Queue) bool {
		return queue.Spec.ScaleUp.Method != v1alpha1.ScaleUpNone && (len(queue.Spec.Pools) == 0 || slices.Contains(queue.Spec.Pools, pool))
	})
}

func (s *setup) addQueues(queues []*v1alpha1.Queue) {
	if len(queues) == 0 {
		queues = append(queues, &v1alpha1.Queue{ObjectMeta: metav1.ObjectMeta{Name: s.defaultQueue}})
	}
	for _, queue := range queues {
		if len(s.pools) == 0 {
			// Nothing could answer, and each job would say so in place of why it does not fit.
			queue.Spec.ScaleUp.Method = v1alpha1.ScaleUpNone
		}
		s.queues.Insert(queue.Name)
		s.objects = append(s.objects, queue)
	}
}

// addOthers leaves out Tickets and ResourceClaims, which go with the pods that are left out.
func (s *setup) addOthers(objects []runtime.Object) {
	for _, object := range objects {
		switch object := object.(type) {
		case *corev1.Namespace:
			metav1.SetMetaDataLabel(&object.ObjectMeta, corev1.LabelMetadataName, object.Name)
			s.namespaces.Insert(object.Name)
			s.defaultQueues[object.Name] = object.Labels[v1alpha1.LabelDefaultQueue]
			s.objects = append(s.objects, object)
		case *appsv1.DaemonSet, *schedulingv1.PriorityClass, *resourcev1.DeviceTaintRule, *v1alpha1.ReadinessRule:
			s.objects = append(s.objects, object)
		}
	}
	// Without devices, messages should speak of the resource and not of a class.
	if len(allOf[*resourcev1.ResourceSlice](objects)) > 0 || slices.ContainsFunc(s.pools, (*pool).hasDevices) {
		s.objects = append(s.objects, s.gpus.class)
	}
}

// queueOf returns the Queue that a team's jobs go to.
func (s *setup) queueOf(team string) string {
	if s.queues.Has(team) {
		return team
	}
	return cmp.Or(s.defaultQueues[team], s.defaultQueue)
}
