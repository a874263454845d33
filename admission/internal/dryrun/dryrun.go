// Package dryrun asks the API server what a pod template turns into.
package dryrun

import (
	"context"
	"errors"
	"net/http"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
)

// timeout leaves room for a webhook that takes the 30 seconds it may.
const timeout = 35 * time.Second

// IsOutage reports whether an error says that the API server gave no answer, and so
// nothing about the pod. A webhook that fails is an answer: the real pod would meet it too.
func IsOutage(err error) bool {
	status, answered := errors.AsType[*apierrors.StatusError](err)
	if !answered {
		return err != nil
	}
	switch code := status.Status().Code; code {
	case http.StatusRequestTimeout, http.StatusConflict, http.StatusTooManyRequests:
		return true
	default:
		return code >= http.StatusInternalServerError && !strings.Contains(status.Error(), "webhook")
	}
}

// Pod returns the pod that the template would yield, after defaults, LimitRanges,
// its RuntimeClass, admission plugins and webhooks. Nothing is stored.
func Pod(ctx context.Context, client kubernetes.Interface, namespace string, template *corev1.PodTemplateSpec) (*corev1.Pod, error) {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()

	template = template.DeepCopy()
	pod := &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{
			// A fixed name keeps a refusal's text the same from one try to the next.
			Name:            "gpugate-dry-run",
			Namespace:       namespace,
			Labels:          template.Labels,
			Annotations:     template.Annotations,
			OwnerReferences: template.OwnerReferences,
		},
		Spec: template.Spec,
	}
	return client.CoreV1().Pods(namespace).Create(ctx, pod, metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}})
}
