package bench

import (
	"crypto/sha256"
	"fmt"
	"strings"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/gpugate/gpugate/internal/fixture"
)

// Objects are as large as in a real cluster. Node Feature Discovery gives a node about this
// many labels, and a kubelet lists up to 50 images.
const (
	labelsPerNode   = 100
	imagesPerNode   = 50
	variablesPerPod = 40
)

func nodeName(i int) string { return fmt.Sprint("node-", i) }

// nodeObjects returns a node of 8 GPUs and its ResourceSlice.
func nodeObjects(i int) []client.Object {
	objects := fixture.Node{Name: nodeName(i), GPUs: 8}.Objects()
	node := objects[len(objects)-1].(*corev1.Node)
	for len(node.Labels) < labelsPerNode {
		node.Labels[fmt.Sprint("feature.node.kubernetes.io/cpu-cpuid.FEATURE", len(node.Labels))] = "true"
	}
	for image := range imagesPerNode {
		name := fmt.Sprint("registry.example.com/platform/image-", image)
		node.Status.Images = append(node.Status.Images, corev1.ContainerImage{
			Names: []string{fmt.Sprintf("%s@sha256:%x", name, sha256.Sum256([]byte(name))), name + ":v1.2.3"}, SizeBytes: 1 << 30,
		})
	}
	return objects
}

func environment() (variables []corev1.EnvVar) {
	for i := range variablesPerPod {
		variables = append(variables, corev1.EnvVar{Name: fmt.Sprint("SETTING_", i), Value: strings.Repeat("x", 40)})
	}
	return variables
}

// trains gives a job's pods an environment and arguments. Jobs with different seeds are a sweep.
func trains(seed int) fixture.JobOption {
	return func(job *batchv1.Job) {
		container := &job.Spec.Template.Spec.Containers[0]
		container.Env = environment()
		container.Args = []string{"train.py", fmt.Sprint("--seed=", seed)}
	}
}
