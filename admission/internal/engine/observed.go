package engine

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	resourcev1 "k8s.io/api/resource/v1"
	schedulingv1 "k8s.io/api/scheduling/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/utils/ptr"

	"github.com/gpugate/gpugate/admission/internal/jobs"
	"github.com/gpugate/gpugate/admission/internal/placement"
	"github.com/gpugate/gpugate/admission/internal/quota"
	"github.com/gpugate/gpugate/admission/internal/resourcequota"
	"github.com/gpugate/gpugate/admission/internal/scaleup"
	"github.com/gpugate/gpugate/api/v1alpha1"
	"github.com/gpugate/gpugate/internal/autoscalers"
	"github.com/gpugate/gpugate/internal/nodestate"
)

// observed is the cluster as it was last seen, apart from queued jobs.
type observed struct {
	cluster     *placement.Cluster
	classifier  nodestate.Classifier
	autoscalers autoscalers.State
	gaps        deviceGaps

	nodes           map[string]*corev1.Node
	namespaces      map[string]map[string]string
	queues          map[string]*v1alpha1.Queue
	gpuPools        map[string]*v1alpha1.GPUPool
	rules           map[string]*v1alpha1.ReadinessRule
	priorityClasses map[string]*schedulingv1.PriorityClass
	resourceQuotas  *resourcequota.Tracker
	budgets         disruptionBudgets
	preemptible     *preemptiblePods
	// daemons are by NAMESPACE/NAME.
	daemons map[string]*placement.Pod
	// extendedResources maps each DeviceClass that has an extendedResourceName to it.
	extendedResources map[string]string
}

func newObserved(features placement.Features) *observed {
	o := &observed{
		cluster:           placement.NewCluster(features),
		gaps:              deviceGaps{},
		nodes:             map[string]*corev1.Node{},
		namespaces:        map[string]map[string]string{},
		queues:            map[string]*v1alpha1.Queue{},
		gpuPools:          map[string]*v1alpha1.GPUPool{},
		rules:             map[string]*v1alpha1.ReadinessRule{},
		priorityClasses:   map[string]*schedulingv1.PriorityClass{},
		daemons:           map[string]*placement.Pod{},
		extendedResources: map[string]string{},
		budgets:           disruptionBudgets{},
	}
	o.resourceQuotas = resourcequota.NewTracker(o.devicesOf)
	o.preemptible = newPreemptiblePods(o)
	return o
}

// change is what an event has made out of date.
type change struct {
	placement, pools, tree bool
	// node, if set, is a node whose jobs must be synced, and concerns picks any others.
	node     string
	concerns func(*jobState) bool
}

func (o *observed) update(obj runtime.Object, exists bool) (c change) {
	node := inventoryOwner(obj)
	offered := o.cluster.InventoryOf(node)
	if exists {
		c.placement = o.cluster.Set(obj)
	} else {
		c.placement = o.cluster.Delete(obj)
	}
	if c.placement && node != "" {
		o.gaps.update(node, offered, o.cluster.InventoryOf(node))
	}
	if o.mayHaveFailed(node) {
		c.node = node
	}
	switch obj := obj.(type) {
	case *corev1.Node:
		before := o.nodes[obj.Name]
		c.pools = before != nil && (scaleup.IsFenced(before) != scaleup.IsFenced(obj) || nodestate.IsHeldBack(before) != nodestate.IsHeldBack(obj))
		put(o.nodes, obj.Name, obj, exists)
		if c.placement {
			c.pools = true
			c.node = obj.Name
		}
	case *resourcev1.ResourceSlice:
		c.pools = c.placement
	case *resourcev1.DeviceTaintRule:
		if c.placement && obj.Spec.Taint.Key == v1alpha1.DeviceTaintUnhealthy {
			c.concerns = (*jobState).isAdmitted
		}
	case *resourcev1.DeviceClass:
		var name string
		if exists {
			name = ptr.Deref(obj.Spec.ExtendedResourceName, "")
		}
		c.tree = o.extendedResources[obj.Name] != name
		put(o.extendedResources, obj.Name, name, name != "")
	case *corev1.Namespace:
		if before, known := o.namespaces[obj.Name]; !known || !maps.Equal(before, obj.Labels) {
			c.concerns = func(job *jobState) bool { return job.namespace == obj.Name }
		}
		put(o.namespaces, obj.Name, obj.Labels, exists)
	case *corev1.ResourceQuota:
		if o.resourceQuotas.SetQuota(obj, exists) {
			c.concerns = func(job *jobState) bool { return job.namespace == obj.Namespace }
		}
	case *policyv1.PodDisruptionBudget:
		o.budgets.set(obj, exists)
	case *schedulingv1.PriorityClass:
		put(o.priorityClasses, obj.Name, obj, exists)
		c.concerns = func(*jobState) bool { return true }
	case *appsv1.DaemonSet:
		key, pod := obj.Namespace+"/"+obj.Name, podOfTemplate(obj.Namespace, &obj.Spec.Template)
		if before := o.daemons[key]; !exists || before == nil || !equality.Semantic.DeepEqual(before.Object(), pod.Object()) {
			put(o.daemons, key, pod, exists)
			c.pools = true
		}
	case *v1alpha1.Queue:
		before := o.queues[obj.Name]
		c.tree = !exists || before == nil || !equality.Semantic.DeepEqual(before.Spec, obj.Spec)
		put(o.queues, obj.Name, obj, exists)
	case *v1alpha1.GPUPool:
		before := o.gpuPools[obj.Name]
		c.pools = !exists || before == nil || !equality.Semantic.DeepEqual(before.Spec, obj.Spec)
		put(o.gpuPools, obj.Name, obj, exists)
		o.reclassify()
	case *v1alpha1.ReadinessRule:
		put(o.rules, obj.Name, obj, exists)
		c.pools = o.reclassify()
	default:
		c.pools = o.autoscalers.Update(obj, exists)
		if c.pools {
			o.reclassify()
		}
	}
	return c
}

// reclassify follows a change to the taints that rules and pools name, and reports whether there was one.
func (o *observed) reclassify() bool {
	o.classifier = nodestate.NewClassifier(sortedValues(o.rules)).WithPools(sortedValues(o.gpuPools), o.autoscalers.NodePools)
	return o.cluster.SetClassifier(o.classifier)
}

func (o *observed) labelsOfNode(name string) map[string]string {
	if node := o.nodes[name]; node != nil {
		return node.Labels
	}
	return nil
}

func (o *observed) priorityOf(job *jobs.Job, queue *quota.Queue) (int32, error) {
	if job.Priority != nil {
		return *job.Priority, nil
	}
	if text, ok := job.Annotations[v1alpha1.AnnotationPriority]; ok && queue.Spec.AllowPriorityAnnotation {
		priority, err := strconv.ParseInt(strings.TrimSpace(text), 10, 32)
		if err != nil {
			return 0, fmt.Errorf("the annotation %s is %q, which is not a 32-bit integer", v1alpha1.AnnotationPriority, text)
		}
		return min(int32(priority), queue.MaxPriority()), nil
	}
	class := o.priorityClassOf(job)
	switch {
	case class != nil:
		return class.Value, nil
	case job.PriorityClass != "":
		return 0, fmt.Errorf("PriorityClass %q does not exist", job.PriorityClass)
	default:
		return 0, nil
	}
}

// priorityClassOf returns the class that the job names, or else the default, or nil.
func (o *observed) priorityClassOf(job *jobs.Job) (found *schedulingv1.PriorityClass) {
	if job.PriorityClass != "" {
		return o.priorityClasses[job.PriorityClass]
	}
	// Of several global defaults the API server takes the lowest.
	for _, class := range o.priorityClasses {
		if class.GlobalDefault && (found == nil || cmp.Or(cmp.Compare(class.Value, found.Value), cmp.Compare(class.Name, found.Name)) < 0) {
			found = class
		}
	}
	return found
}

func (o *observed) neverPreempts(job *jobs.Job) bool {
	class := o.priorityClassOf(job)
	return class != nil && ptr.Deref(class.PreemptionPolicy, "") == corev1.PreemptNever
}

// put sets or deletes a map entry.
func put[K comparable, V any](m map[K]V, key K, value V, exists bool) {
	if exists {
		m[key] = value
	} else {
		delete(m, key)
	}
}

// sortedValues lists a map's values by key.
func sortedValues[V any](m map[string]V) []V {
	values := make([]V, 0, len(m))
	for _, key := range slices.Sorted(maps.Keys(m)) {
		values = append(values, m[key])
	}
	return values
}

// classBehind returns the DeviceClass that provides an extended resource, unless
// some node has that resource from a device plugin.
func (o *observed) classBehind(name corev1.ResourceName) string {
	if class, ok := strings.CutPrefix(string(name), resourcev1.ResourceDeviceClassPrefix); ok {
		return class
	}
	classes := slices.Sorted(maps.Keys(o.extendedResources))
	i := slices.IndexFunc(classes, func(class string) bool { return o.extendedResources[class] == string(name) })
	if i < 0 {
		return ""
	}
	for _, node := range o.nodes {
		if quantity := node.Status.Allocatable[name]; !quantity.IsZero() {
			return ""
		}
	}
	return classes[i]
}
