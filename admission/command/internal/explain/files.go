package explain

import (
	"cmp"
	"fmt"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"

	"github.com/gpugate/gpugate/admission/internal/jobs"
	"github.com/gpugate/gpugate/admission/internal/kueue"
	"github.com/gpugate/gpugate/admission/internal/objectfile"
	"github.com/gpugate/gpugate/internal/autoscalers"
)

const mostWarnings = 10

// files is the content of some files.
type files struct {
	// objects are those that the engine takes.
	objects []runtime.Object
	// jobs are those that may be the job. A pod is in both lists.
	jobs []objectfile.Object
	// names and kinds are those of all other objects.
	names, kinds []string
}

func (q *Question) read(paths []string, namespace string, reader *jobs.Reader) (*files, error) {
	var f files
	var warnings []string
	for _, path := range paths {
		objects, err := objectfile.Read(path, q.Stdin)
		if err != nil {
			return nil, err
		}
		for _, object := range objects {
			decoded, err := object.Typed()
			if err != nil {
				return nil, err
			}
			warnings = append(warnings, decoded.Warnings...)
			if decoded.Object != nil {
				complete(decoded.Object.(metav1.Object), decoded.Kind.Kind, decoded.Kind.Namespaced, namespace)
				f.objects = append(f.objects, decoded.Object)
			}
			scaler, err := autoscalersObject(object)
			if err != nil {
				return nil, err
			}
			if scaler != nil {
				f.objects = append(f.objects, scaler)
			}
			if object.GVK.GroupKind() == computeDomain {
				template, err := channelTemplate(object, namespace)
				if err != nil {
					return nil, err
				}
				if template != nil {
					f.objects = append(f.objects, template)
				}
			}
			if object.GVK == cronJob || jobs.IsService(object.GVK) || object.GVK == kueue.WorkloadGVK || reader.Kind(object.GVK.GroupVersion().String(), object.GVK.Kind) != nil {
				f.jobs = append(f.jobs, object)
			} else {
				f.names, f.kinds = append(f.names, object.Name), append(f.kinds, object.GVK.GroupVersion().String()+" "+object.GVK.Kind)
			}
		}
	}
	if len(warnings) > mostWarnings {
		warnings = append(warnings[:mostWarnings], fmt.Sprintf("and %d more", len(warnings)-mostWarnings))
	}
	for _, warning := range warnings {
		fmt.Fprintln(q.Warnings, "Warning:", warning)
	}
	return &f, nil
}

// autoscalersObject returns a NodePool or Cluster Autoscaler's status, and nil for any other object.
// These are not among objectfile.Kinds, since a replay has an autoscaler of its own.
func autoscalersObject(object objectfile.Object) (runtime.Object, error) {
	switch {
	case object.GVK == autoscalers.NodePoolKind:
		return object.Unstructured()
	case object.GVK == corev1.SchemeGroupVersion.WithKind("ConfigMap") && object.Name == autoscalers.StatusKey.Name:
		status := &corev1.ConfigMap{}
		_, err := object.Into(status)
		return status, err
	default:
		return nil, nil
	}
}

// complete fills in what the API server would.
func complete(object metav1.Object, kind string, namespaced bool, namespace string) {
	if !namespaced {
		namespace = ""
	} else if object.GetNamespace() != "" {
		namespace = object.GetNamespace()
	}
	object.SetNamespace(namespace)
	object.SetName(cmp.Or(object.GetName(), object.GetGenerateName()))
	if object.GetUID() == "" {
		object.SetUID(types.UID(strings.Join([]string{kind, namespace, object.GetName()}, ".")))
	}
}

// candidates returns the objects that may be the job.
func (f *files) candidates(namespace string) ([]*unstructured.Unstructured, error) {
	var all []*unstructured.Unstructured
	for _, object := range f.jobs {
		job, err := object.Unstructured()
		if err != nil {
			return nil, err
		}
		complete(job, job.GetKind(), true, namespace)
		all = append(all, job)
	}
	return all, nil
}

func (f *files) workloads(namespace string) ([]metav1.Object, error) {
	candidates, err := f.candidates(namespace)
	var workloads []metav1.Object
	for _, obj := range candidates {
		if obj.GroupVersionKind() == kueue.WorkloadGVK {
			workloads = append(workloads, obj)
		}
	}
	return workloads, err
}
