// Package replay reads what `gpugate simulate` replays, and shows the result.
package replay

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"strconv"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"

	"github.com/gpugate/gpugate/admission/internal/objectfile"
	"github.com/gpugate/gpugate/admission/internal/trace"
	"github.com/gpugate/gpugate/api/v1alpha1"
)

// ReadTrace reads the file at path, or stdin if the path is objectfile.Stdin.
func ReadTrace(path string, stdin io.Reader) (*trace.Trace, error) {
	name := path
	if path == objectfile.Stdin {
		name = "standard input"
	}
	read, err := readTrace(path, stdin)
	if pathErr, ok := errors.AsType[*fs.PathError](err); ok {
		err = pathErr.Err
	}
	if err != nil {
		return nil, fmt.Errorf("%s: %w", name, err)
	}
	return read, nil
}

func readTrace(path string, stdin io.Reader) (*trace.Trace, error) {
	if path == objectfile.Stdin {
		return trace.Read(stdin)
	}
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	return trace.Read(file)
}

// Cluster is a cluster's objects, laid over each other. Its zero value is empty.
type Cluster struct {
	Objects  []runtime.Object
	Warnings []string
	indexes  map[types.UID]int
}

// AddNodes adds like nodes, whose GPUs a device plugin serves.
func (c *Cluster) AddNodes(count int, gpuResource corev1.ResourceName, gpus int) {
	for i := range count {
		// Names of one length sort by number.
		name := fmt.Sprintf("node-%0*d", len(strconv.Itoa(count)), i+1)
		c.add("Node", &corev1.Node{
			ObjectMeta: metav1.ObjectMeta{Name: name, Labels: map[string]string{corev1.LabelHostname: name}},
			Status: corev1.NodeStatus{Allocatable: corev1.ResourceList{
				corev1.ResourceCPU:    resource.MustParse("128"),
				corev1.ResourceMemory: resource.MustParse("768Gi"),
				gpuResource:           *resource.NewQuantity(int64(gpus), resource.DecimalSI),
			}},
		})
	}
}

// AddFile lays a file's objects over those that are there.
func (c *Cluster) AddFile(path string, stdin io.Reader) error {
	objects, err := objectfile.Read(path, stdin)
	if err != nil {
		return err
	}
	for _, object := range objects {
		decoded, err := object.Typed()
		if err != nil {
			return err
		}
		c.Warnings = append(c.Warnings, decoded.Warnings...)
		if decoded.Object == nil {
			continue
		}
		meta := decoded.Object.(metav1.Object)
		meta.SetName(object.Name)
		if decoded.Kind.Namespaced {
			meta.SetNamespace(cmp.Or(meta.GetNamespace(), metav1.NamespaceDefault))
		} else {
			meta.SetNamespace("")
		}
		c.add(decoded.Kind.Kind, decoded.Object)
	}
	return nil
}

// add replaces the object of the same kind and name, if there is one.
func (c *Cluster) add(kind string, object runtime.Object) {
	meta := object.(metav1.Object)
	key := types.UID(kind + "/" + meta.GetNamespace() + "/" + meta.GetName())
	meta.SetUID(cmp.Or(meta.GetUID(), key))
	if i, exists := c.indexes[key]; exists {
		keepStatus(c.Objects[i], object)
		c.Objects[i] = object
		return
	}
	if c.indexes == nil {
		c.indexes = map[types.UID]int{}
	}
	c.indexes[key] = len(c.Objects)
	c.Objects = append(c.Objects, object)
}

// keepStatus lets a change that has no status leave a node's resources and a pool's learned shape alone.
func keepStatus(before, after runtime.Object) {
	switch after := after.(type) {
	case *corev1.Node:
		if equality.Semantic.DeepEqual(after.Status, corev1.NodeStatus{}) {
			after.Status = before.(*corev1.Node).Status
		}
	case *v1alpha1.GPUPool:
		after.Status.Node = cmp.Or(after.Status.Node, before.(*v1alpha1.GPUPool).Status.Node)
	}
}
