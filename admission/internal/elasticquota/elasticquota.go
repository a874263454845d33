// Package elasticquota works out the Queues that follow koord-queue's ElasticQuotas.
package elasticquota

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/gpugate/gpugate/api/v1alpha1"
	"github.com/gpugate/gpugate/internal/stored"
)

// Resource is where ElasticQuotas are served.
var Resource = schema.GroupVersionResource{Group: "scheduling.sigs.k8s.io", Version: "v1alpha1", Resource: "elasticquotas"}

// LabelQueue on a job names its ElasticQuota.
const LabelQueue = "quota.scheduling.koordinator.sh/name"

const (
	labelParent       = "quota.scheduling.koordinator.sh/parent"
	labelPolicy       = "koord-queue/queue-policy"
	labelLegacyPolicy = "kube-queue/queue-policy"
	annotationWait    = "koord-queue/wait-for-pods-running"
	annotationPreempt = "koord-queue/enable-queueunit-preemption"
	// implicitRoot is Koordinator's name for having no parent.
	implicitRoot = "koordinator-root-quota"
)

// ElasticQuota has the fields that are followed.
type ElasticQuota struct {
	metav1.ObjectMeta `json:"metadata"`
	Spec              struct {
		Min corev1.ResourceList `json:"min"`
		Max corev1.ResourceList `json:"max"`
	} `json:"spec"`

	// faults name the amounts that cannot be computed with.
	faults []string
}

// Read decodes an ElasticQuota, whose CRD takes amounts that gpugate's does not.
func Read(object *unstructured.Unstructured) (*ElasticQuota, error) {
	fields := runtime.DeepCopyJSON(object.Object)
	source := &ElasticQuota{}
	source.faults = stored.Prune(fields, source)
	data, _ := json.Marshal(fields) // it came from JSON
	return source, json.Unmarshal(data, source)
}

func (q *ElasticQuota) key() string { return q.Namespace + "/" + q.Name }

// Plan is what to do to the Queues.
type Plan struct {
	// Write has the Queues to create, which have no resource version, and to update.
	Write    []Write
	Delete   []*v1alpha1.Queue
	Problems []Problem
}

// Write is a Queue as it should be.
type Write struct {
	Queue  *v1alpha1.Queue
	Source *ElasticQuota
}

// Problem is something to report on an ElasticQuota.
type Problem struct {
	Source          *ElasticQuota
	Reason, Message string
}

// Follow compares the ElasticQuotas of the given namespaces with the Queues. It
// leaves alone any Queue that follows nothing, or something in another namespace.
func Follow(namespaces []string, sources []*ElasticQuota, queues map[string]*v1alpha1.Queue) Plan {
	var plan Plan
	sources = slices.SortedFunc(slices.Values(sources), func(a, b *ElasticQuota) int {
		return cmp.Or(a.CreationTimestamp.Compare(b.CreationTimestamp.Time), cmp.Compare(a.key(), b.key()))
	})
	exists := map[string]bool{}
	for _, source := range sources {
		exists[source.key()] = true
	}

	// followed maps each Queue's name to its ElasticQuota, or to "" if it has none.
	followed, abandoned := map[string]string{}, map[string]bool{}
	for name, queue := range queues {
		key := queue.Annotations[v1alpha1.AnnotationElasticQuota]
		if namespace, _, _ := strings.Cut(key, "/"); !exists[key] && slices.Contains(namespaces, namespace) {
			abandoned[name] = true
		} else {
			followed[name] = key
		}
	}

	for _, source := range sources {
		if key, taken := followed[source.Name]; taken && key != source.key() {
			plan.Problems = append(plan.Problems, clash(source, key))
			continue
		}
		followed[source.Name] = source.key()
		delete(abandoned, source.Name)
		plan.follow(source, queues[source.Name])
	}
	for _, name := range slices.Sorted(maps.Keys(abandoned)) {
		plan.Delete = append(plan.Delete, queues[name])
	}
	return plan
}

func clash(source *ElasticQuota, other string) Problem {
	owner := "was not made from an ElasticQuota"
	if other != "" {
		owner = "follows ElasticQuota " + other
	}
	return Problem{source, "NameClash", fmt.Sprintf("this ElasticQuota is ignored: Queue %s already exists and %s", source.Name, owner)}
}

// follow sets the fields that an ElasticQuota governs, and keeps the operator's others.
func (p *Plan) follow(source *ElasticQuota, existing *v1alpha1.Queue) {
	if len(source.faults) > 0 {
		p.Problems = append(p.Problems, Problem{source, v1alpha1.ReasonInvalid, "this ElasticQuota is ignored: " + strings.Join(source.faults, "; ")})
		return
	}
	if existing != nil && stored.Fault(existing) != "" {
		// An update would store what was salvaged in place of the operator's Queue.
		p.Problems = append(p.Problems, Problem{source, v1alpha1.ReasonInvalid, fmt.Sprintf("Queue %s: %s", existing.Name, stored.Fault(existing))})
		return
	}
	queue := existing.DeepCopy()
	if queue == nil {
		// Both are how koord-queue's users expect a quota to behave.
		queue = &v1alpha1.Queue{ObjectMeta: metav1.ObjectMeta{Name: source.Name}}
		queue.Spec.AllowPriorityAnnotation, queue.Spec.Preemption.Reclaim = true, true
	}
	metav1.SetMetaDataAnnotation(&queue.ObjectMeta, v1alpha1.AnnotationElasticQuota, source.key())

	spec := &queue.Spec
	if spec.Parent = source.Labels[labelParent]; spec.Parent == implicitRoot {
		spec.Parent = ""
	}
	spec.Quotas = quotasOf(source, spec.Quotas)
	spec.WaitForPodsScheduled = source.Annotations[annotationWait] == "true"
	spec.Preemption.WithinQueue = source.Annotations[annotationPreempt] == "true"

	spec.Policy = v1alpha1.QueuePolicy(cmp.Or(source.Labels[labelPolicy], source.Labels[labelLegacyPolicy], string(v1alpha1.PolicyPriority)))
	if spec.Policy != v1alpha1.PolicyPriority && spec.Policy != v1alpha1.PolicyBlock {
		p.Problems = append(p.Problems, Problem{source, "UnknownPolicy", fmt.Sprintf("gpugate has no queue policy %q, and uses Priority", spec.Policy)})
		spec.Policy = v1alpha1.PolicyPriority
	}

	if !equality.Semantic.DeepEqual(queue, existing) {
		p.Write = append(p.Write, Write{queue, source})
	}
}

// quotasOf keeps the device classes that an operator has listed, since an ElasticQuota has no such field.
func quotasOf(source *ElasticQuota, existing []v1alpha1.Quota) []v1alpha1.Quota {
	names := slices.AppendSeq(slices.Collect(maps.Keys(source.Spec.Min)), maps.Keys(source.Spec.Max))
	slices.Sort(names)

	var quotas []v1alpha1.Quota
	for _, name := range slices.Compact(names) {
		quota := v1alpha1.Quota{Resource: string(name)}
		if i := slices.IndexFunc(existing, func(q v1alpha1.Quota) bool { return q.Resource == quota.Resource }); i >= 0 {
			quota.DeviceClasses = existing[i].DeviceClasses
		} else if name == "nvidia.com/gpu" {
			quota.DeviceClasses = []string{"gpu.nvidia.com"}
		}
		if amount, ok := source.Spec.Min[name]; ok {
			quota.Min = &amount
		}
		if amount, ok := source.Spec.Max[name]; ok {
			quota.Max = &amount
		}
		quotas = append(quotas, quota)
	}
	return quotas
}
