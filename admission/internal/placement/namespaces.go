package placement

import (
	"maps"

	corev1 "k8s.io/api/core/v1"
)

// namespaceTable has the labels of each namespace, by which affinity terms select pods.
type namespaceTable map[string]map[string]string

// set stores a namespace's labels, or deletes them if it is nil, and reports whether they changed.
func (t namespaceTable) set(name string, namespace *corev1.Namespace) bool {
	old := t.labelsOf(name)
	delete(t, name)
	if namespace != nil {
		labels := t.labelsOf(name)
		maps.Copy(labels, namespace.Labels)
		t[name] = labels
	}
	return !maps.Equal(old, t.labelsOf(name))
}

func (t namespaceTable) labelsOf(name string) map[string]string {
	if labels, ok := t[name]; ok {
		return labels
	}
	return map[string]string{corev1.LabelMetadataName: name}
}
