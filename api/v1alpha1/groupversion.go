// Package v1alpha1 holds gpugate's resources and the labels, annotations and
// reasons that other programs may rely on.
//
// +kubebuilder:object:generate=true
// +groupName=gpugate.dev
package v1alpha1

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

// GroupVersion names this API.
var GroupVersion = schema.GroupVersion{Group: "gpugate.dev", Version: "v1alpha1"}

// AddToScheme registers every type of this API.
func AddToScheme(scheme *runtime.Scheme) error {
	scheme.AddKnownTypes(GroupVersion,
		&Queue{}, &QueueList{},
		&Ticket{}, &TicketList{},
		&GPUPool{}, &GPUPoolList{},
		&ReadinessRule{}, &ReadinessRuleList{},
		&WorkerCluster{}, &WorkerClusterList{},
		&UsageRecord{}, &UsageRecordList{},
	)
	metav1.AddToGroupVersion(scheme, GroupVersion)
	return nil
}
