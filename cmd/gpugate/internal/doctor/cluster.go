package doctor

import (
	"context"
	"fmt"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	appsv1 "k8s.io/api/apps/v1"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/gpugate/gpugate/api/v1alpha1"
	"github.com/gpugate/gpugate/cmd/gpugate/internal/kube"
	"github.com/gpugate/gpugate/internal/autoscalers"
	"github.com/gpugate/gpugate/internal/nodestate"
	"github.com/gpugate/gpugate/internal/stored"
)

// Cluster is what the checks look at.
type Cluster struct {
	controllerNamespace string
	lease               *coordinationv1.Lease
	missingCRDs         []string
	// unusable names the objects that were salvaged, each with its fault.
	unusable []string

	queues  v1alpha1.QueueList
	pools   v1alpha1.GPUPoolList
	workers v1alpha1.WorkerClusterList
	// rules has the Node Readiness Controller's rules too, which begin with the same fields.
	rules       []*v1alpha1.ReadinessRule
	hasOwnRules bool

	nodes       corev1.NodeList
	pods        corev1.PodList
	daemonSets  appsv1.DaemonSetList
	deployments appsv1.DeploymentList
	classes     resourcev1.DeviceClassList
	slices      resourcev1.ResourceSliceList

	validatingPolicies admissionv1.ValidatingAdmissionPolicyList
	validatingBindings admissionv1.ValidatingAdmissionPolicyBindingList
	canMutate          bool
	mutatingPolicies   admissionv1.MutatingAdmissionPolicyList
	mutatingBindings   admissionv1.MutatingAdmissionPolicyBindingList

	// autoscalers is all that shows of one that the cloud runs.
	autoscalers autoscalers.State
}

// Read fetches a Cluster. What it may not read is an error, since a check on
// half of the facts would report mistakes that are not there.
func Read(ctx context.Context, reader client.Reader, controllerNamespace string) (*Cluster, error) {
	c := &Cluster{controllerNamespace: controllerNamespace}
	var rules v1alpha1.ReadinessRuleList
	for _, ours := range []struct {
		name string
		list client.ObjectList
	}{{"gpupools", &c.pools}, {"queues", &c.queues}, {"readinessrules", &rules}, {"tickets", &v1alpha1.TicketList{}}, {"workerclusters", &c.workers}} {
		if err := reader.List(ctx, ours.list); meta.IsNoMatchError(err) {
			c.missingCRDs = append(c.missingCRDs, ours.name+"."+v1alpha1.GroupVersion.Group)
		} else if err != nil {
			return nil, err
		}
		c.unusable = append(c.unusable, stored.Faults(ours.list)...)
	}
	// No check reads the records, so the right to do so is not needed.
	if meta.IsNoMatchError(reader.List(ctx, &v1alpha1.UsageRecordList{}, client.Limit(1))) {
		c.missingCRDs = append(c.missingCRDs, "usagerecords."+v1alpha1.GroupVersion.Group)
	}
	for _, list := range []client.ObjectList{&c.nodes, &c.pods, &c.daemonSets, &c.deployments, &c.classes, &c.slices, &c.validatingPolicies, &c.validatingBindings} {
		if err := reader.List(ctx, list); err != nil {
			return nil, err
		}
	}
	for _, list := range []client.ObjectList{&c.mutatingPolicies, &c.mutatingBindings} {
		err := reader.List(ctx, list)
		c.canMutate = err == nil
		if err != nil && !meta.IsNoMatchError(err) {
			return nil, err
		}
	}

	upstream, err := listForeign[v1alpha1.ReadinessRule](ctx, reader, "readiness.node.x-k8s.io/v1alpha1", "NodeReadinessRule")
	if err != nil {
		return nil, err
	}
	c.hasOwnRules = len(rules.Items) > 0
	for _, rule := range append(rules.Items, upstream...) {
		c.rules = append(c.rules, &rule)
	}
	if err := c.autoscalers.Read(ctx, reader); err != nil {
		return nil, err
	}
	c.lease, err = kube.Lease(ctx, reader, controllerNamespace)
	return c, err
}

// listForeign lists another project's objects, if that project is installed.
func listForeign[T any](ctx context.Context, reader client.Reader, apiVersion, kind string) ([]T, error) {
	var list unstructured.UnstructuredList
	list.SetGroupVersionKind(schema.FromAPIVersionAndKind(apiVersion, kind+"List"))
	if err := reader.List(ctx, &list); err != nil && !meta.IsNoMatchError(err) {
		return nil, err
	}
	objects := make([]T, len(list.Items))
	for i, item := range list.Items {
		delete(item.Object, "status")
		if err := runtime.DefaultUnstructuredConverter.FromUnstructured(item.Object, &objects[i]); err != nil {
			return nil, fmt.Errorf("reading %s %s: %w", kind, item.GetName(), err)
		}
	}
	return objects, nil
}

func (c *Cluster) gpuPools() []*v1alpha1.GPUPool {
	pools := make([]*v1alpha1.GPUPool, len(c.pools.Items))
	for i := range pools {
		pools[i] = &c.pools.Items[i]
	}
	return pools
}

// nodesWhere returns the nodes that match and are not on their way out.
func (c *Cluster) nodesWhere(match func(*corev1.Node, nodestate.State) bool) []*corev1.Node {
	classifier := nodestate.NewClassifier(c.rules).WithPools(c.gpuPools(), c.autoscalers.NodePools)
	var nodes []*corev1.Node
	for i := range c.nodes.Items {
		node := &c.nodes.Items[i]
		if state := classifier.Of(node); state != nodestate.Deleting && match(node, state) {
			nodes = append(nodes, node)
		}
	}
	return nodes
}

// devices returns each node's own devices by driver, from the newest generation of each pool.
func (c *Cluster) devices() map[string]map[string][]resourcev1.Device {
	newest := map[[2]string]int64{}
	for _, slice := range c.slices.Items {
		pool := [2]string{slice.Spec.Driver, slice.Spec.Pool.Name}
		newest[pool] = max(newest[pool], slice.Spec.Pool.Generation)
	}
	byNode := map[string]map[string][]resourcev1.Device{}
	for _, slice := range c.slices.Items {
		spec := slice.Spec
		if spec.NodeName == nil || spec.Pool.Generation < newest[[2]string{spec.Driver, spec.Pool.Name}] {
			continue
		}
		if byNode[*spec.NodeName] == nil {
			byNode[*spec.NodeName] = map[string][]resourcev1.Device{}
		}
		byNode[*spec.NodeName][spec.Driver] = append(byNode[*spec.NodeName][spec.Driver], spec.Devices...)
	}
	return byNode
}

func names(nodes []*corev1.Node) []string {
	var names []string
	for _, node := range nodes {
		names = append(names, node.Name)
	}
	return names
}
