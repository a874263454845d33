package objectfile

import (
	"errors"
	"fmt"
	"reflect"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	schedulingv1 "k8s.io/api/scheduling/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	utiljson "k8s.io/apimachinery/pkg/util/json"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	clientgoscheme "k8s.io/client-go/kubernetes/scheme"
	drav1beta1 "k8s.io/dynamic-resource-allocation/api/v1beta1"
	drav1beta2 "k8s.io/dynamic-resource-allocation/api/v1beta2"
	kjson "sigs.k8s.io/json"

	"github.com/gpugate/gpugate/api/v1alpha1"
	"github.com/gpugate/gpugate/internal/stored"
)

// Kind is a kind of object that bears on whether a job fits.
type Kind struct {
	schema.GroupVersionKind
	Namespaced bool
}

// Kinds are the kinds that Typed returns, each in the version that it returns.
var Kinds = []Kind{
	{corev1.SchemeGroupVersion.WithKind("Namespace"), false},
	{corev1.SchemeGroupVersion.WithKind("Node"), false},
	{corev1.SchemeGroupVersion.WithKind("Pod"), true},
	{corev1.SchemeGroupVersion.WithKind("ResourceQuota"), true},
	{corev1.SchemeGroupVersion.WithKind("PersistentVolume"), false},
	{corev1.SchemeGroupVersion.WithKind("PersistentVolumeClaim"), true},
	{storagev1.SchemeGroupVersion.WithKind("StorageClass"), false},
	{appsv1.SchemeGroupVersion.WithKind("DaemonSet"), true},
	{schedulingv1.SchemeGroupVersion.WithKind("PriorityClass"), false},
	{resourcev1.SchemeGroupVersion.WithKind("DeviceClass"), false},
	{resourcev1.SchemeGroupVersion.WithKind("ResourceSlice"), false},
	{deviceTaintRule, false},
	{resourcev1.SchemeGroupVersion.WithKind("ResourceClaimTemplate"), true},
	{resourcev1.SchemeGroupVersion.WithKind("ResourceClaim"), true},
	{v1alpha1.GroupVersion.WithKind("ReadinessRule"), false},
	{v1alpha1.GroupVersion.WithKind("GPUPool"), false},
	{v1alpha1.GroupVersion.WithKind("Queue"), false},
	{v1alpha1.GroupVersion.WithKind("Ticket"), true},
}

var deviceTaintRule = resourcev1.SchemeGroupVersion.WithKind("DeviceTaintRule")

// Scheme knows Kubernetes' types, gpugate's, and how to convert the older
// versions of the resource API.
var Scheme = func() *runtime.Scheme {
	scheme := runtime.NewScheme()
	builder := runtime.NewSchemeBuilder(clientgoscheme.AddToScheme, v1alpha1.AddToScheme, drav1beta1.AddToScheme, drav1beta2.AddToScheme)
	utilruntime.Must(builder.AddToScheme(scheme))
	return scheme
}()

// Decoded is an object of one of Kinds.
type Decoded struct {
	// Object is nil if the object is of another kind.
	Object runtime.Object
	Kind   Kind
	// Warnings name unknown fields and kinds: slips of the pen, or those of a
	// newer Kubernetes.
	Warnings []string
}

// Typed checks the object against its type, if Scheme has it, and converts one
// of Kinds to the version listed there.
func (o Object) Typed() (Decoded, error) {
	decoded, err := o.typed()
	if err != nil {
		return Decoded{}, fmt.Errorf("%s: %w", o, err)
	}
	return decoded, nil
}

func (o Object) typed() (Decoded, error) {
	kind, wanted := o.wantedKind()
	written := o.GVK
	if wanted && written.GroupKind() == deviceTaintRule.GroupKind() {
		// Every version spells the fields alike, and upstream has no conversion for them.
		written = deviceTaintRule
	}
	object, err := Scheme.New(written)
	switch {
	case err != nil && wanted:
		return Decoded{}, fmt.Errorf("cannot read kind %s of apiVersion %s; expected kind %s of apiVersion %s",
			o.GVK.Kind, o.GVK.GroupVersion(), kind.Kind, kind.GroupVersion())
	case err != nil && Scheme.IsVersionRegistered(written.GroupVersion()):
		return Decoded{Warnings: []string{fmt.Sprintf("%s: skipped, since apiVersion %s has no such kind", o, written.GroupVersion())}}, nil
	case err != nil:
		return Decoded{}, nil
	case wanted && o.Name == "":
		return Decoded{}, errors.New("has no metadata.name")
	}

	var decoded Decoded
	if decoded.Warnings, err = o.decodeInto(object); err != nil || !wanted {
		return decoded, err
	}
	if _, isPool := object.(*v1alpha1.GPUPool); isPool {
		// No API server has checked the shape.
		pool := &v1alpha1.GPUPool{}
		if err := stored.Decode(o.json, pool); err != nil {
			return Decoded{}, err
		}
		if fault := stored.Fault(pool); fault != "" {
			decoded.Warnings = append(decoded.Warnings, fmt.Sprintf("%s: %s", o, fault))
		}
		object = pool
	}
	decoded.Kind, decoded.Object = kind, object
	if written != kind.GroupVersionKind {
		if decoded.Object, err = Scheme.New(kind.GroupVersionKind); err != nil {
			return Decoded{}, err
		}
		if err := Scheme.Convert(object, decoded.Object, nil); err != nil {
			return Decoded{}, fmt.Errorf("cannot convert apiVersion %s to %s", written.GroupVersion(), kind.GroupVersion())
		}
	}
	decoded.Object.GetObjectKind().SetGroupVersionKind(kind.GroupVersionKind)
	return decoded, nil
}

// wantedKind also matches a misspelled type, such as `kind: node`, so that it is
// refused and not skipped. Another project's Queue is not matched.
func (o Object) wantedKind() (Kind, bool) {
	for _, kind := range Kinds {
		if strings.EqualFold(kind.Kind, o.GVK.Kind) && (o.GVK.Group == kind.Group || !strings.Contains(o.GVK.Group, ".")) {
			return kind, true
		}
	}
	return Kind{}, false
}

// Into fills a pointer to a type that Scheme does not have, and returns the fields that the type lacks.
func (o Object) Into(object any) (unknown []error, err error) {
	if unknown, err = o.decode(object); err != nil {
		return nil, fmt.Errorf("%s: %w", o, err)
	}
	return unknown, nil
}

func (o Object) decodeInto(object runtime.Object) (warnings []string, err error) {
	unknown, err := o.decode(object)
	for _, field := range unknown {
		warnings = append(warnings, fmt.Sprintf("%s: %v", o, field))
	}
	return warnings, err
}

func (o Object) decode(object any) (unknown []error, err error) {
	if fields := map[string]any{}; stored.MayBeEndless(o.json) && utiljson.Unmarshal(o.json, &fields) == nil {
		if faults := stored.Prune(fields, object); len(faults) > 0 {
			return nil, errors.New(faults[0])
		}
	}
	unknown, err = kjson.UnmarshalStrict(o.json, object)
	// kubectl takes 1.0 for a whole number, since it decodes and encodes a file before sending it.
	if value := new(any); err != nil && utiljson.Unmarshal(o.json, value) == nil {
		again, _ := utiljson.Marshal(value) // it came from JSON
		unknown, err = kjson.UnmarshalStrict(again, object)
	}
	if err != nil {
		return nil, pinpoint(o.json, err, func(part []byte) error {
			return kjson.UnmarshalCaseSensitivePreserveInts(part, reflect.New(reflect.TypeOf(object).Elem()).Interface())
		})
	}
	return unknown, nil
}
