package kueueimport

import (
	"context"
	"errors"
	"fmt"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/gpugate/gpugate/admission/internal/kueue"
	"github.com/gpugate/gpugate/admission/internal/objectfile"
)

// kinds are those of Kueue's that are read.
var kinds = []string{"ClusterQueue", "Cohort", "ResourceFlavor", "LocalQueue", "AdmissionCheck", "ProvisioningRequestConfig", "WorkloadPriorityClass"}

// List returns a cluster's objects of Kueue, and its configuration if that can be read in the namespace.
func List(ctx context.Context, c client.Client, namespace string) (objects []objectfile.Object, warnings []string, err error) {
	var all unstructured.UnstructuredList
	all.SetKind("List")
	for _, kind := range kinds {
		mapping, err := c.RESTMapper().RESTMapping(schema.GroupKind{Group: kueue.GroupVersion.Group, Kind: kind})
		switch {
		case meta.IsNoMatchError(err) && kind == "ClusterQueue":
			return nil, nil, errors.New("Kueue is not installed in this cluster; to read its objects from a file, use -f") //nolint:staticcheck // Kueue is a name.
		case meta.IsNoMatchError(err):
			continue
		case err != nil:
			return nil, nil, err
		}
		var list unstructured.UnstructuredList
		list.SetGroupVersionKind(mapping.GroupVersionKind)
		if err := c.List(ctx, &list); err != nil {
			return nil, nil, fmt.Errorf("listing %s: %w", mapping.Resource.Resource, err)
		}
		all.Items = append(all.Items, list.Items...)
	}

	var config unstructured.Unstructured
	config.SetGroupVersionKind(schema.GroupVersionKind{Version: "v1", Kind: "ConfigMap"})
	switch err := c.Get(ctx, client.ObjectKey{Namespace: namespace, Name: "kueue-manager-config"}, &config); {
	case apierrors.IsNotFound(err), apierrors.IsForbidden(err):
		warnings = []string{fmt.Sprintf("Kueue's defaults are assumed, since its configuration cannot be read in the namespace %s: %v", namespace, err)}
	case err != nil:
		return nil, nil, err
	default:
		all.Items = append(all.Items, config)
	}
	data, err := all.MarshalJSON()
	if err != nil {
		return nil, nil, err
	}
	objects, err = objectfile.Parse("the cluster", data)
	return objects, warnings, err
}
