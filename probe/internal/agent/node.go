package agent

import (
	"context"
	"math"
	"strings"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/util/resourceversion"
	"k8s.io/apimachinery/pkg/util/wait"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	resourcev1client "k8s.io/client-go/kubernetes/typed/resource/v1"
	"k8s.io/client-go/tools/cache"

	"github.com/gpugate/gpugate/api/v1alpha1"
	"github.com/gpugate/gpugate/internal/gpureport"
)

// retry paces attempts to reach the API server. client-go's own pace grows to a
// minute, for all of which a node that is ready would stay tainted.
var retry = wait.Backoff{Duration: 500 * time.Millisecond, Factor: 2, Jitter: 0.5, Cap: 4 * time.Second, Steps: math.MaxInt32}

// nodeView is the latest known state of the probe's own Node.
type nodeView struct {
	name  string
	mutex sync.Mutex
	node  *corev1.Node
}

// watch keeps the view current, through API outages too, until ctx ends.
func (v *nodeView) watch(ctx context.Context, client corev1client.CoreV1Interface, changed func()) {
	update := func(nodes []any) {
		for _, node := range nodes {
			v.advance(node.(*corev1.Node))
			changed()
		}
	}
	go v.fetchUntilSeen(ctx, client.Nodes(), update)
	source := cache.NewListWatchFromClient(client.RESTClient(), "nodes", "", fields.OneTermEqualSelector("metadata.name", v.name))
	store := cache.NewUndeltaStore(update, cache.MetaNamespaceKeyFunc)
	cache.NewReflectorWithOptions(source, &corev1.Node{}, store, cache.ReflectorOptions{Backoff: new(retry)}).RunWithContext(ctx)
}

// fetchUntilSeen races the watch with short requests. A connection that is opened
// before kube-proxy has written its rules stays dead until a timeout of 30 seconds,
// and each request opens a new one. The watch keeps its patience, for a slow server.
func (v *nodeView) fetchUntilSeen(ctx context.Context, nodes corev1client.NodeInterface, update func([]any)) {
	_ = wait.PollUntilContextCancel(ctx, 2*time.Second, false, func(ctx context.Context) (bool, error) {
		if v.get() != nil {
			return true, nil
		}
		ctx, cancel := context.WithTimeout(ctx, 2*time.Second)
		defer cancel()
		if node, err := nodes.Get(ctx, v.name, metav1.GetOptions{ResourceVersion: "0"}); err == nil {
			update([]any{node})
		}
		return false, nil
	})
}

// advance ignores a node older than the one held: the answer to a write
// overtakes the watch, and going back would repeat the write.
func (v *nodeView) advance(node *corev1.Node) {
	v.mutex.Lock()
	defer v.mutex.Unlock()
	if v.node != nil && v.node.UID == node.UID {
		if order, err := resourceversion.CompareResourceVersion(node.ResourceVersion, v.node.ResourceVersion); err == nil && order < 0 {
			return
		}
	}
	v.node = node
}

// get returns nil until the node has been seen.
func (v *nodeView) get() *corev1.Node {
	v.mutex.Lock()
	defer v.mutex.Unlock()
	return v.node
}

// conditionOf returns the node's GPUReady condition, or the zero condition.
func conditionOf(node *corev1.Node) corev1.NodeCondition {
	for _, condition := range node.Status.Conditions {
		if condition.Type == v1alpha1.ConditionGPUReady {
			return condition
		}
	}
	return corev1.NodeCondition{}
}

// advertisesGPUs reports whether the device plugin or the DRA driver offers any GPU of the node.
func advertisesGPUs(ctx context.Context, client resourcev1client.ResourceV1Interface, node *corev1.Node) (bool, error) {
	for name, quantity := range node.Status.Allocatable {
		isGPU := strings.HasPrefix(string(name), "nvidia.com/gpu") || strings.HasPrefix(string(name), "nvidia.com/mig-")
		if isGPU && quantity.Sign() > 0 {
			return true, nil
		}
	}
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	slices, err := client.ResourceSlices().List(ctx, metav1.ListOptions{
		ResourceVersion: "0",
		FieldSelector: fields.Set{
			resourcev1.ResourceSliceSelectorNodeName: node.Name,
			resourcev1.ResourceSliceSelectorDriver:   gpureport.Driver,
		}.String(),
	})
	if err != nil {
		return false, err
	}
	for _, slice := range slices.Items {
		if len(slice.Spec.Devices) > 0 {
			return true, nil
		}
	}
	return false, nil
}
