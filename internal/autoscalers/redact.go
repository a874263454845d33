package autoscalers

import (
	"fmt"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"sigs.k8s.io/yaml"
)

// Redact returns a copy of one of List's objects with only the fields that are read. It leaves
// out the cloud's error messages too, which may name accounts.
func Redact(obj runtime.Object) (runtime.Object, error) {
	switch obj := obj.(type) {
	case *unstructured.Unstructured:
		return redactNodePool(obj)
	case *corev1.ConfigMap:
		return redactStatus(obj)
	default:
		return nil, fmt.Errorf("a %T is no autoscaler's object", obj)
	}
}

func redactNodePool(obj *unstructured.Unstructured) (runtime.Object, error) {
	var stored storedNodePool
	if err := runtime.DefaultUnstructuredConverter.FromUnstructured(obj.Object, &stored); err != nil {
		return nil, fmt.Errorf("reading NodePool %s: %w", obj.GetName(), err)
	}
	fields, err := runtime.DefaultUnstructuredConverter.ToUnstructured(&stored)
	redacted := &unstructured.Unstructured{Object: fields}
	redacted.SetGroupVersionKind(NodePoolKind)
	redacted.SetName(obj.GetName())
	return redacted, err
}

func redactStatus(configMap *corev1.ConfigMap) (runtime.Object, error) {
	var status storedStatus
	if yaml.Unmarshal([]byte(configMap.Data[statusField]), &status) != nil {
		status = storedStatus{}
	}
	for i := range status.NodeGroups {
		status.NodeGroups[i].ScaleUp.Backoff.Message = ""
	}
	text, err := yaml.Marshal(status)
	return &corev1.ConfigMap{
		TypeMeta:   metav1.TypeMeta{APIVersion: "v1", Kind: "ConfigMap"},
		ObjectMeta: metav1.ObjectMeta{Namespace: configMap.Namespace, Name: configMap.Name},
		Data:       map[string]string{statusField: string(text)},
	}, err
}
