package engine

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/gpugate/gpugate/admission/internal/jobs"
	"github.com/gpugate/gpugate/admission/internal/kueue"
	"github.com/gpugate/gpugate/admission/internal/quota"
	"github.com/gpugate/gpugate/api/v1alpha1"
)

// workloadStore is what the engine knows about Kueue. Each Workload of a ClusterQueue
// that a Queue stands in front of is a job of that Queue.
type workloadStore struct {
	*kueue.State
	shared *state
	// complete is true once every object of Kueue's has been observed.
	complete bool
	// queues names the Queue in front of each ClusterQueue, as of tree.
	queues map[string]string
	tree   *quota.Tree
	// unmatched are the Workloads that changed since they were matched to a Queue.
	unmatched sets.Set[types.NamespacedName]
	// outsiders are held by gpugate, but belong to no Queue.
	outsiders []*jobs.Job

	// pods are by Workload, which may not have been observed yet.
	pods  map[types.NamespacedName]map[types.UID]*trackedPod
	byPod map[types.UID]types.NamespacedName
}

func newWorkloadStore(s *state) *workloadStore {
	return &workloadStore{
		State:     kueue.NewState(),
		shared:    s,
		unmatched: sets.New[types.NamespacedName](),
		pods:      map[types.NamespacedName]map[types.UID]*trackedPod{},
		byPod:     map[types.UID]types.NamespacedName{},
	}
}

// SetKueueComplete records that all of Kueue's objects have been given to ObserveKueue.
func (e *Engine) SetKueueComplete() {
	e.kueue.workloads.complete = true
	e.kueue.workloads.tree = nil
}

// ForgetKueue records that Kueue's API is gone.
func (e *Engine) ForgetKueue() {
	store := e.kueue.workloads
	for name := range store.Workloads() {
		e.DeleteJob(store.Workload(name).UID)
	}
	store.State = kueue.NewState()
	store.complete = false
	e.statusSeen = true
}

// ObserveKueue records an object from kueue.Read, or that it is gone.
func (e *Engine) ObserveKueue(obj metav1.Object, exists bool) {
	store := e.kueue.workloads
	w, isWorkload := obj.(*kueue.Workload)
	if !isWorkload {
		if store.Observe(obj, exists) {
			store.tree = nil
			clear(e.kueue.flavored)
		}
		return
	}
	name := types.NamespacedName{Namespace: w.Namespace, Name: w.Name}
	if exists && store.Workload(name) == nil {
		for _, pod := range store.pods[name] {
			e.state.observed.cluster.SetPod(pod.Pod, w.UID)
		}
	}
	e.state.trigger.wakeIf(store.Observe(w, exists))
	store.unmatched.Insert(name)
	if !exists {
		e.DeleteJob(w.UID)
	}
}

// refresh matches Workloads to Queues, and gives the engine those that have one as jobs.
func (k *workloadStore) refresh(e *Engine) {
	if !k.complete {
		return
	}
	if k.tree != k.shared.tree {
		k.tree = k.shared.tree
		k.queues = map[string]string{}
		// Of several Queues the first by name wins.
		for _, queue := range slices.Backward(k.tree.Queues()) {
			for _, name := range queue.Spec.Kueue.ClusterQueues {
				k.queues[name] = queue.Name
			}
		}
		k.unmatched.Insert(slices.Collect(k.Workloads())...)
		k.shared.trigger.wakeAll()
	}
	if len(k.unmatched) == 0 {
		return
	}
	for _, name := range slices.SortedFunc(maps.Keys(k.unmatched), func(a, b types.NamespacedName) int { return cmp.Compare(a.String(), b.String()) }) {
		if w := k.Workload(name); w != nil {
			k.match(e, w)
		}
	}
	k.unmatched = sets.New[types.NamespacedName]()
}

func (k *workloadStore) match(e *Engine, w *kueue.Workload) {
	clusterQueue := k.ClusterQueueOf(w)
	object := *w.Job
	object.Queue = k.queues[clusterQueue]
	switch job := k.shared.jobs.byUID[w.UID]; {
	case object.Finished && (job == nil || job.ticket == nil):
		// Kueue may keep thousands from before gpugate came.
	case object.Finished:
		object.Queue = job.ticket.Queue()
		e.SetJob(&object)
	case object.Queue != "" && !w.Shifting:
		e.SetJob(&object)
	default:
		e.DeleteJob(w.UID)
		// With no LocalQueue the Workload cannot run, and may yet turn out to be ours.
		if w.IsHeld() && clusterQueue != "" {
			k.outsiders = append(k.outsiders, w.Job)
		}
	}
}

func (k *workloadStore) takeOutsiders() []*jobs.Job {
	outsiders := k.outsiders
	k.outsiders = nil
	return outsiders
}

func workloadName(job *jobState) types.NamespacedName {
	return types.NamespacedName{Namespace: job.namespace, Name: job.object.Ref.Name}
}

// of returns the job's Workload, or nil for any other kind of job.
func (k *workloadStore) of(job *jobState) *kueue.Workload {
	if job.object == nil || !kueue.IsWorkload(job.object.Ref) {
		return nil
	}
	return k.Workload(workloadName(job))
}

// observePod keeps track of a pod that Kueue started, and returns its Workload's UID if that is known.
func (k *workloadStore) observePod(pod *corev1.Pod, exists bool) types.UID {
	if before, ok := k.byPod[pod.UID]; ok {
		k.resyncOwnerOf(pod.UID)
		delete(k.byPod, pod.UID)
		delete(k.pods[before], pod.UID)
		put(k.pods, before, k.pods[before], len(k.pods[before]) > 0)
	}
	name := types.NamespacedName{Namespace: pod.Namespace, Name: pod.Annotations[kueue.WorkloadAnnotation]}
	if !exists || name.Name == "" || !k.shared.options.Kueue.Enabled {
		return ""
	}
	if k.pods[name] == nil {
		k.pods[name] = map[types.UID]*trackedPod{}
	}
	k.pods[name][pod.UID] = &trackedPod{Pod: pod, podSet: pod.Labels[kueue.PodSetLabel]}
	k.byPod[pod.UID] = name
	k.resyncOwnerOf(pod.UID)
	if w := k.Workload(name); w != nil {
		return w.UID
	}
	return ""
}

func (k *workloadStore) resyncOwnerOf(pod types.UID) {
	if w := k.Workload(k.byPod[pod]); w != nil {
		k.shared.jobs.resync(k.shared.jobs.byUID[w.UID])
	}
}

// podsOf lists a Workload's pods, oldest first.
func (k *workloadStore) podsOf(job *jobState) []*trackedPod {
	return slices.SortedFunc(maps.Values(k.pods[workloadName(job)]), comparePods)
}

// faultOf says what keeps a Queue from standing in front of its ClusterQueues.
func (k *workloadStore) faultOf(queue *quota.Queue) *quota.Fault {
	for _, name := range queue.Spec.Kueue.ClusterQueues {
		switch {
		case !k.shared.options.Kueue.Enabled:
			return &quota.Fault{Reason: v1alpha1.ReasonDisabled, Message: "the queue names ClusterQueues, but the controller's configuration does not set kueue.enabled"}
		case !k.complete:
			return &quota.Fault{Reason: v1alpha1.ReasonCRDNotInstalled, Message: "the queue names ClusterQueues, but the cluster does not serve " + kueue.GroupVersion.String()}
		case k.queues[name] != queue.Name:
			return &quota.Fault{Reason: v1alpha1.ReasonClusterQueueTaken, Message: fmt.Sprintf("queue %s stands in front of ClusterQueue %s too, and gets its Workloads", k.queues[name], name)}
		case k.ClusterQueue(name) == nil:
			return &quota.Fault{Reason: v1alpha1.ReasonClusterQueueNotFound, Message: fmt.Sprintf("ClusterQueue %q does not exist", name)}
		}
	}
	return nil
}
