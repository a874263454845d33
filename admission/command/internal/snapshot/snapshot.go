// Package snapshot copies from a cluster what decides whether a job fits, and
// nothing that could be secret.
package snapshot

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/version"
	"k8s.io/client-go/discovery"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/yaml"

	"github.com/gpugate/gpugate/admission/internal/objectfile"
	"github.com/gpugate/gpugate/internal/autoscalers"
)

// These are on the Namespace kube-system of a snapshot. They tell which Kubernetes
// the file came from, and when, without a kind that other tools would refuse.
const (
	annotationVersion = "gpugate.dev/kubernetes-version"
	annotationTime    = "gpugate.dev/snapshot-time"
)

// Take reads the cluster. The client needs objectfile.Scheme.
func Take(ctx context.Context, c client.Client, server discovery.ServerVersionInterface) ([]runtime.Object, error) {
	info, err := server.ServerVersion()
	if err != nil {
		return nil, fmt.Errorf("asking for the cluster's version: %w", err)
	}
	release := info.GitVersion
	if info.EmulationMajor != "" {
		release = info.EmulationMajor + "." + info.EmulationMinor
	}
	if parsed, err := version.ParseGeneric(release); err == nil {
		release = fmt.Sprintf("%d.%d", parsed.Major(), parsed.Minor())
	}

	var objects []runtime.Object
	for _, kind := range objectfile.Kinds {
		listed, err := list(ctx, c, kind)
		// A role that was written for an earlier release does not cover these.
		if apierrors.IsForbidden(err) && (kind.Kind == "ResourceQuota" || kind.Kind == "StorageClass") {
			continue
		}
		if err != nil {
			return nil, fmt.Errorf("listing %s objects: %w", kind.Kind, err)
		}
		for _, object := range listed {
			redact(object)
			object.GetObjectKind().SetGroupVersionKind(kind.GroupVersionKind)
			if namespace, ok := object.(*corev1.Namespace); ok && namespace.Name == metav1.NamespaceSystem {
				metav1.SetMetaDataAnnotation(&namespace.ObjectMeta, annotationVersion, release)
				metav1.SetMetaDataAnnotation(&namespace.ObjectMeta, annotationTime, time.Now().UTC().Format(time.RFC3339))
			}
		}
		objects = append(objects, listed...)
	}
	return objects, nil
}

// TakeAutoscalers reads Karpenter's NodePools and Cluster Autoscaler's status. Beside an
// error, it returns what it could read.
func TakeAutoscalers(ctx context.Context, c client.Client) ([]runtime.Object, error) {
	listed, err := autoscalers.List(ctx, c)
	errs := []error{err}
	var objects []runtime.Object
	for _, object := range listed {
		if redacted, err := autoscalers.Redact(object); err != nil {
			errs = append(errs, err)
		} else {
			objects = append(objects, redacted)
		}
	}
	return objects, errors.Join(errs...)
}

// Version returns the Kubernetes version that Take recorded, or "".
func Version(objects []runtime.Object) string { return recorded(objects, annotationVersion) }

// Time returns when Take read the cluster, or zero.
func Time(objects []runtime.Object) time.Time {
	taken, _ := time.Parse(time.RFC3339, recorded(objects, annotationTime))
	return taken
}

func recorded(objects []runtime.Object, annotation string) string {
	for _, object := range objects {
		if namespace, ok := object.(*corev1.Namespace); ok && namespace.Annotations[annotation] != "" {
			return namespace.Annotations[annotation]
		}
	}
	return ""
}

// list returns nothing for a kind that the cluster does not serve.
func list(ctx context.Context, c client.Client, kind objectfile.Kind) ([]runtime.Object, error) {
	empty, err := objectfile.Scheme.New(kind.GroupVersion().WithKind(kind.Kind + "List"))
	if err != nil {
		return nil, err
	}
	var options []client.ListOption
	if kind.Kind == "Pod" {
		options = append(options, client.MatchingFieldsSelector{Selector: notEnded})
	}
	typed := empty.(client.ObjectList)
	switch err := c.List(ctx, typed, options...); {
	case meta.IsNoMatchError(err):
		return listOlder(ctx, c, kind)
	case err != nil:
		return nil, err
	}
	return meta.ExtractList(typed)
}

var notEnded = fields.ParseSelectorOrDie("status.phase!=Succeeded,status.phase!=Failed")

// listOlder is for DeviceTaintRules, which reached v1 in Kubernetes 1.37.
func listOlder(ctx context.Context, c client.Client, kind objectfile.Kind) ([]runtime.Object, error) {
	mapping, err := c.RESTMapper().RESTMapping(kind.GroupKind())
	if meta.IsNoMatchError(err) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	var older unstructured.UnstructuredList
	older.SetGroupVersionKind(mapping.GroupVersionKind.GroupVersion().WithKind(kind.Kind + "List"))
	if err := c.List(ctx, &older); err != nil {
		return nil, err
	}
	data, err := older.MarshalJSON()
	if err != nil {
		return nil, err
	}
	items, err := objectfile.Parse("the API server's answer", data)
	if err != nil {
		return nil, err
	}
	var objects []runtime.Object
	for _, item := range items {
		decoded, err := item.Typed()
		if err != nil {
			return nil, err
		}
		objects = append(objects, decoded.Object)
	}
	return objects, nil
}

// WriteYAML writes a document for each object, which can be read back with far
// less memory than one List.
func WriteYAML(w io.Writer, objects []runtime.Object) error {
	for _, object := range objects {
		data, err := yaml.Marshal(object)
		if err != nil {
			return err
		}
		if _, err := fmt.Fprintf(w, "---\n%s", data); err != nil {
			return err
		}
	}
	return nil
}

// WriteJSON writes a List. It is not indented, to stay within objectfile.MaxSize.
func WriteJSON(w io.Writer, objects []runtime.Object) error {
	return json.NewEncoder(w).Encode(map[string]any{"apiVersion": "v1", "kind": "List", "items": objects})
}
