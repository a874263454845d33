package readiness

import (
	"time"

	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	toolscache "k8s.io/client-go/tools/cache"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/manager"

	"github.com/gpugate/gpugate/api/v1alpha1"
	"github.com/gpugate/gpugate/internal/lean"
	"github.com/gpugate/gpugate/readiness/internal/decide"
)

// newCache returns a cache that keeps only what is read. Image lists, managed
// fields and device attributes make up most of a Node and a ResourceSlice.
func newCache(mgr manager.Manager) (cache.Cache, error) {
	c, err := cache.New(mgr.GetConfig(), cache.Options{
		HTTPClient:                   mgr.GetHTTPClient(),
		Scheme:                       mgr.GetScheme(),
		Mapper:                       mgr.GetRESTMapper(),
		DefaultUnsafeDisableDeepCopy: new(true),
		DefaultTransform:             trim,
		NewInformer: func(source toolscache.ListerWatcher, example runtime.Object, resync time.Duration, indexers toolscache.Indexers) toolscache.SharedIndexInformer {
			return toolscache.NewSharedIndexInformer(lean.Lists(toolscache.ToListerWatcherWithContext(source), trim), example, resync, indexers)
		},
	})
	if err != nil {
		return nil, err
	}
	return c, mgr.Add(c)
}

func trim(object any) (any, error) {
	switch object := object.(type) {
	case *corev1.Node:
		return trimNode(object), nil
	case *resourcev1.ResourceSlice:
		return decide.CompactSlice(object), nil
	default:
		return object, nil
	}
}

var readAnnotations = append([]string{v1alpha1.AnnotationIgnoreHealth, v1alpha1.AnnotationGPUReport}, decide.NodeAnnotations...)

func trimNode(node *corev1.Node) *corev1.Node {
	trimmed := &corev1.Node{
		ObjectMeta: metav1.ObjectMeta{
			Name:              node.Name,
			UID:               node.UID,
			ResourceVersion:   node.ResourceVersion,
			CreationTimestamp: node.CreationTimestamp,
			DeletionTimestamp: node.DeletionTimestamp,
			Labels:            lean.Labels(node.Labels),
		},
		Spec: corev1.NodeSpec{Taints: node.Spec.Taints},
		Status: corev1.NodeStatus{
			Conditions:  node.Status.Conditions,
			Allocatable: corev1.ResourceList{},
			NodeInfo:    corev1.NodeSystemInfo{BootID: node.Status.NodeInfo.BootID},
		},
	}
	for _, key := range readAnnotations {
		if value, ok := node.Annotations[key]; ok {
			metav1.SetMetaDataAnnotation(&trimmed.ObjectMeta, key, value)
		}
	}
	for name, quantity := range node.Status.Allocatable {
		if decide.IsGPUResource(name) && quantity.Sign() > 0 {
			trimmed.Status.Allocatable[name] = quantity
		}
	}
	return trimmed
}
