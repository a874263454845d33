package soak

import (
	"fmt"
	"maps"
	"slices"
	"strconv"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/gpugate/gpugate/api/v1alpha1"
	"github.com/gpugate/gpugate/internal/fixture"
)

// checker holds the promises that must be kept at every revision. It shares no code with gpugate.
type checker struct {
	jobs    map[types.UID]*batchv1.Job
	tickets map[types.UID]*v1alpha1.Ticket
	pods    map[types.UID]*corev1.Pod
	nodes   map[string]*corev1.Node
	// everDeleted are the nodes that have been deleted, even if they have registered again.
	everDeleted sets.Set[string]
	claimed     claimedGPUs
	// granted is each job's admission as last written. It outlives a Ticket that the soak deletes,
	// since the controller may be about to act on it.
	granted map[types.UID]*v1alpha1.Admission
	// succeeded holds each job's pods that have done their work.
	succeeded map[types.UID]map[types.UID]bool
	totals    totals
}

type totals struct{ Changes, Jobs, Admissions, Evictions, Releases, Placeholders, Lifts int }

func newChecker() *checker {
	return &checker{
		jobs: map[types.UID]*batchv1.Job{}, tickets: map[types.UID]*v1alpha1.Ticket{}, pods: map[types.UID]*corev1.Pod{},
		nodes: map[string]*corev1.Node{}, granted: map[types.UID]*v1alpha1.Admission{}, succeeded: map[types.UID]map[types.UID]bool{},
		everDeleted: sets.New[string](), claimed: claimedGPUs{},
	}
}

func (c *checker) apply(ch change) (err error) {
	c.totals.Changes++
	switch object := ch.object.(type) {
	case *batchv1.Job:
		err = c.checkJob(swap(c.jobs, object.UID, object, ch.deleted), object)
	case *v1alpha1.Ticket:
		swap(c.tickets, object.UID, object, ch.deleted)
		if !ch.deleted {
			err = c.checkTicket(object)
		}
	case *corev1.Pod:
		err = c.checkPod(swap(c.pods, object.UID, object, ch.deleted), object)
	case *corev1.Node:
		err = c.checkNode(swap(c.nodes, object.Name, object, ch.deleted), object)
		if ch.deleted {
			c.everDeleted.Insert(object.Name)
		}
	case *resourcev1.ResourceClaim:
		c.claimed.add(object)
	}
	if err != nil {
		return err
	}
	return c.checkCapacity()
}

// swap stores or removes an object, and returns the version before it.
func swap[Key comparable, T client.Object](objects map[Key]T, key Key, object T, deleted bool) T {
	before := objects[key]
	if deleted {
		delete(objects, key)
	} else {
		objects[key] = object
	}
	return before
}

func (c *checker) checkJob(before, job *batchv1.Job) error {
	if before == nil {
		c.totals.Jobs++
		return nil
	}
	if slices.ContainsFunc(job.Status.Conditions, func(c batchv1.JobCondition) bool { return c.Type == batchv1.JobFailed }) {
		return fmt.Errorf("%s has failed", job.Name)
	}
	if granted := c.granted[job.UID]; *before.Spec.Suspend && !*job.Spec.Suspend &&
		(granted == nil || granted.ID != job.Annotations[v1alpha1.AnnotationAdmission]) {
		return fmt.Errorf("%s was resumed without an admission on its Ticket", job.Name)
	}
	return nil
}

func (c *checker) checkTicket(ticket *v1alpha1.Ticket) error {
	job, admission := ticket.Spec.JobRef, ticket.Status.Admission
	before := c.granted[job.UID]
	c.granted[job.UID] = admission
	if admission != nil && (before == nil || before.ID != admission.ID) {
		c.totals.Admissions++
	} else if admission == nil && before != nil && reasonOf(ticket) != v1alpha1.ReasonFinished {
		c.totals.Evictions++
	}
	for name := range seatsOf(admission) {
		if node := c.nodes[name]; node != nil && isStarting(node) {
			return fmt.Errorf("%s was admitted to node %s, which is still starting", job.Name, name)
		}
	}
	return nil
}

func (c *checker) checkPod(before, pod *corev1.Pod) error {
	if isPlaceholder(pod) {
		if before == nil {
			c.totals.Placeholders++
		}
		if !isGated(pod) {
			return fmt.Errorf("placeholder %s has no gate", pod.Name)
		}
		return nil
	}
	job := jobOf(pod)
	if pod.Status.Phase == corev1.PodSucceeded {
		if c.succeeded[job] == nil {
			c.succeeded[job] = map[types.UID]bool{}
		}
		c.succeeded[job][pod.UID] = true
	}
	if isGated(pod) || before != nil && !isGated(before) {
		return nil
	}
	c.totals.Releases++
	if node := pinOf(pod); seatsOf(c.granted[job])[node] == 0 {
		return fmt.Errorf("pod %s was released onto node %q, where its job's Ticket has no room for it", pod.Name, node)
	}
	return nil
}

func (c *checker) checkNode(before, node *corev1.Node) error {
	if before == nil || !isStarting(before) || isStarting(node) {
		return nil
	}
	c.totals.Lifts++
	if !hasReadyGPUs(node) {
		return fmt.Errorf("the startup taint of node %s was lifted before its GPUs were ready", node.Name)
	}
	return nil
}

// checkCapacity charges each job for its admission or for the claims of its released pods, whichever is more.
func (c *checker) checkCapacity() error {
	type holding struct {
		queue             string
		admitted, running int
	}
	holdings, onNode := map[types.UID]holding{}, map[string]int{}
	for _, ticket := range c.tickets {
		job := c.jobs[ticket.Spec.JobRef.UID]
		if job == nil {
			continue
		}
		// The room of a lost node or a finished pod is free, even before the Ticket says so.
		var seats int
		for node, pods := range seatsOf(ticket.Status.Admission) {
			if c.nodes[node] != nil && !c.everDeleted.Has(node) {
				seats += pods
			}
		}
		seats = min(seats, int(*job.Spec.Completions)-len(c.succeeded[job.UID]))
		holdings[job.UID] = holding{queue: job.Spec.Template.Labels[queueLabel], admitted: seats * gpusOf(job.Spec.Template.Labels)}
	}
	for _, pod := range c.pods {
		// A pod that is bound runs on, whatever has become of its Node.
		if node := pinOf(pod); (c.nodes[node] != nil || pod.Spec.NodeName != "") && mayUseItsNode(pod) {
			h := holdings[jobOf(pod)]
			h.queue = pod.Labels[queueLabel]
			h.running += c.claimed.by(pod)
			holdings[jobOf(pod)] = h
			onNode[node] += c.claimed.by(pod)
		}
	}

	used, holders := map[string]int{}, map[string]int{}
	for uid, h := range holdings {
		gpus := max(h.admitted, h.running)
		used[h.queue] += gpus
		used[rootQueue] += gpus
		if job := c.jobs[uid]; job != nil && gpus > 0 {
			holders[job.Name] = gpus
		} else if gpus > 0 {
			holders[string(uid)] = gpus
		}
	}
	for _, queue := range slices.Sorted(maps.Keys(used)) {
		if used[queue] > maxGPUs[queue] {
			return fmt.Errorf("queue %s holds %d GPUs, over its quota of %d; all holders: %v", queue, used[queue], maxGPUs[queue], holders)
		}
	}
	for node, gpus := range onNode {
		if gpus > gpusPerNode {
			return fmt.Errorf("pods with %d GPUs are pinned to node %s", gpus, node)
		}
	}
	return nil
}

// claimedGPUs has the size of each pod's own claim, which its template may no longer have.
type claimedGPUs map[types.UID]int

func (c claimedGPUs) add(claim *resourcev1.ResourceClaim) {
	for _, owner := range claim.OwnerReferences {
		c[owner.UID] = gpusClaimed(claim)
	}
}

// by returns the least that the pod will take if it has no claim yet.
func (c claimedGPUs) by(pod *corev1.Pod) int { return max(c[pod.UID], gpusOf(pod.Labels)) }

func gpusClaimed(claim *resourcev1.ResourceClaim) int {
	return int(claim.Spec.Devices.Requests[0].Exactly.Count)
}

func milliCPUOf(pod *corev1.Pod) int64 {
	return pod.Spec.Containers[0].Resources.Requests.Cpu().MilliValue()
}

func gpusOf(labels map[string]string) int {
	gpus, _ := strconv.Atoi(labels[gpusLabel])
	return gpus
}

func seatsOf(admission *v1alpha1.Admission) map[string]int {
	seats := map[string]int{}
	if admission != nil {
		for _, set := range admission.PodSets {
			for _, node := range set.Nodes {
				seats[node.Name] += int(node.Pods)
			}
		}
	}
	return seats
}

func reasonOf(ticket *v1alpha1.Ticket) string {
	for _, condition := range ticket.Status.Conditions {
		if condition.Type == v1alpha1.ConditionAdmitted {
			return condition.Reason
		}
	}
	return ""
}

func jobOf(pod *corev1.Pod) types.UID    { return types.UID(pod.Labels[batchv1.ControllerUidLabel]) }
func isGated(pod *corev1.Pod) bool       { return len(pod.Spec.SchedulingGates) > 0 }
func isPlaceholder(pod *corev1.Pod) bool { return pod.Labels[v1alpha1.LabelPlaceholder] != "" }

// mayUseItsNode is false for a pod that only a finalizer keeps.
func mayUseItsNode(pod *corev1.Pod) bool {
	ended := pod.Status.Phase == corev1.PodSucceeded || pod.Status.Phase == corev1.PodFailed
	return !isGated(pod) && !ended && (pod.DeletionTimestamp == nil || *pod.DeletionGracePeriodSeconds > 0)
}

func pinOf(pod *corev1.Pod) string {
	if affinity := pod.Spec.Affinity; affinity != nil && affinity.NodeAffinity != nil {
		for _, term := range affinity.NodeAffinity.RequiredDuringSchedulingIgnoredDuringExecution.NodeSelectorTerms {
			for _, field := range term.MatchFields {
				return field.Values[0]
			}
		}
	}
	return ""
}

func isStarting(node *corev1.Node) bool {
	return slices.ContainsFunc(node.Spec.Taints, func(taint corev1.Taint) bool { return taint.Key == fixture.StartupTaint.Key })
}

func hasReadyGPUs(node *corev1.Node) bool {
	return slices.ContainsFunc(node.Status.Conditions, func(c corev1.NodeCondition) bool {
		return c.Type == v1alpha1.ConditionGPUReady && c.Status == corev1.ConditionTrue
	})
}
