// Package clients makes the API clients that admission uses.
package clients

import (
	"net/url"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	provisioningv1 "k8s.io/autoscaler/cluster-autoscaler/apis/provisioningrequest/autoscaling.x-k8s.io/v1"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/gentype"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"github.com/gpugate/gpugate/api/v1alpha1"
	"github.com/gpugate/gpugate/internal/stored"
)

// Set holds uncached clients.
type Set struct {
	Kube    kubernetes.Interface
	Dynamic dynamic.Interface

	gpugate, provisioning rest.Interface
}

// New returns clients for a cluster. It does not contact it.
func New(config *rest.Config) (*Set, error) {
	var s Set
	var err error
	builtin := rest.CopyConfig(config)
	builtin.ContentType = runtime.ContentTypeProtobuf
	// Dry runs would repeat every warning about a user's pod in our log.
	builtin.WarningHandler, builtin.WarningHandlerWithContext = rest.NoWarnings{}, rest.NoWarnings{}
	if s.Kube, err = kubernetes.NewForConfig(builtin); err != nil {
		return nil, err
	}
	if s.Dynamic, err = dynamic.NewForConfig(config); err != nil {
		return nil, err
	}
	if s.gpugate, err = restClient(config, v1alpha1.GroupVersion, v1alpha1.AddToScheme); err != nil {
		return nil, err
	}
	if s.provisioning, err = restClient(config, provisioningv1.SchemeGroupVersion, provisioningv1.AddToScheme); err != nil {
		return nil, err
	}
	return &s, nil
}

func restClient(config *rest.Config, version schema.GroupVersion, register func(*runtime.Scheme) error) (rest.Interface, error) {
	scheme := runtime.NewScheme()
	if err := register(scheme); err != nil {
		return nil, err
	}
	config = rest.CopyConfig(config)
	config.GroupVersion, config.APIPath, config.ContentType = &version, "/apis", runtime.ContentTypeJSON
	config.Wrap(stored.Transport)
	config.NegotiatedSerializer = serializer.NewCodecFactory(scheme).WithoutConversion()
	return rest.RESTClientFor(config)
}

// Object is a pointer to an API type.
type Object[T any] interface {
	*T
	runtime.Object
	metav1.Object
}

type list[L any] interface {
	*L
	runtime.Object
}

func typed[T, L any, PT Object[T], PL list[L]](client rest.Interface, resource, namespace string) *gentype.ClientWithList[PT, PL] {
	return gentype.NewClientWithList(resource, client, optionsCodec{}, namespace, func() PT { return new(T) }, func() PL { return new(L) })
}

// optionsCodec encodes list and write options, which are the same in every API group.
type optionsCodec struct{ runtime.ParameterCodec }

func (optionsCodec) EncodeParameters(options runtime.Object, _ schema.GroupVersion) (url.Values, error) {
	return metav1.ParameterCodec.EncodeParameters(options, metav1.SchemeGroupVersion)
}

// Tickets returns the client for a namespace's Tickets, or for all if it is empty.
func (s *Set) Tickets(namespace string) *gentype.ClientWithList[*v1alpha1.Ticket, *v1alpha1.TicketList] {
	return typed[v1alpha1.Ticket, v1alpha1.TicketList](s.gpugate, "tickets", namespace)
}

// Queues returns the client for Queues.
func (s *Set) Queues() *gentype.ClientWithList[*v1alpha1.Queue, *v1alpha1.QueueList] {
	return typed[v1alpha1.Queue, v1alpha1.QueueList](s.gpugate, "queues", "")
}

// GPUPools returns the client for GPUPools.
func (s *Set) GPUPools() *gentype.ClientWithList[*v1alpha1.GPUPool, *v1alpha1.GPUPoolList] {
	return typed[v1alpha1.GPUPool, v1alpha1.GPUPoolList](s.gpugate, "gpupools", "")
}

// ReadinessRules returns the client for ReadinessRules.
func (s *Set) ReadinessRules() *gentype.ClientWithList[*v1alpha1.ReadinessRule, *v1alpha1.ReadinessRuleList] {
	return typed[v1alpha1.ReadinessRule, v1alpha1.ReadinessRuleList](s.gpugate, "readinessrules", "")
}

// WorkerClusters returns the client for WorkerClusters.
func (s *Set) WorkerClusters() *gentype.ClientWithList[*v1alpha1.WorkerCluster, *v1alpha1.WorkerClusterList] {
	return typed[v1alpha1.WorkerCluster, v1alpha1.WorkerClusterList](s.gpugate, "workerclusters", "")
}

// UsageRecords returns the client for UsageRecords.
func (s *Set) UsageRecords() *gentype.ClientWithList[*v1alpha1.UsageRecord, *v1alpha1.UsageRecordList] {
	return typed[v1alpha1.UsageRecord, v1alpha1.UsageRecordList](s.gpugate, "usagerecords", "")
}

// ProvisioningRequests returns the client for a namespace's ProvisioningRequests.
func (s *Set) ProvisioningRequests(namespace string) *gentype.ClientWithList[*provisioningv1.ProvisioningRequest, *provisioningv1.ProvisioningRequestList] {
	return typed[provisioningv1.ProvisioningRequest, provisioningv1.ProvisioningRequestList](s.provisioning, "provisioningrequests", namespace)
}
