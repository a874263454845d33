package main

import (
	"context"
	"fmt"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/discovery"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/gpugate/gpugate/deploy"
	"github.com/gpugate/gpugate/internal/manifest"
)

// startupTaintPrefix is what the autoscaler of `up` is told, as docs/install.md advises.
const startupTaintPrefix = "readiness.k8s.io/"

// installChart applies the chart's policies and rule. Processes stand for its workloads.
func (w *world) installChart(ctx context.Context) error {
	versions, err := discovery.NewDiscoveryClientForConfig(w.cluster.Config())
	if err != nil {
		return err
	}
	version, err := versions.ServerVersion()
	if err != nil {
		return err
	}
	chart, err := deploy.Manifests(deploy.Options{KubeVersion: version.GitVersion})
	if err != nil {
		return err
	}
	objects, err := manifest.Decode(chart)
	if err != nil {
		return err
	}
	for _, object := range objects {
		if kind := object.GetKind(); kind != "ReadinessRule" && !strings.Contains(kind, "AdmissionPolicy") {
			continue
		}
		if err := w.client.Apply(ctx, client.ApplyConfigurationFromUnstructured(object), client.FieldOwner("gpugate-sim"), client.ForceOwnership); err != nil {
			return fmt.Errorf("applying %s %s: %w", object.GetKind(), object.GetName(), err)
		}
	}
	return w.client.Create(ctx, autoscalerDeployment())
}

// autoscalerDeployment has no pods. It shows the autoscaler's flag where people and `gpugate doctor` look for it.
func autoscalerDeployment() *appsv1.Deployment {
	const name = "cluster-autoscaler"
	labels := map[string]string{"app.kubernetes.io/name": name}
	return &appsv1.Deployment{
		ObjectMeta: metav1.ObjectMeta{Name: name, Namespace: metav1.NamespaceSystem},
		Spec: appsv1.DeploymentSpec{
			Replicas: new(int32),
			Selector: &metav1.LabelSelector{MatchLabels: labels},
			Template: corev1.PodTemplateSpec{
				ObjectMeta: metav1.ObjectMeta{Labels: labels},
				Spec: corev1.PodSpec{Containers: []corev1.Container{
					{Name: name, Image: "localhost/" + name, Args: []string{"--startup-taint-prefix=" + startupTaintPrefix}},
				}},
			},
		},
	}
}
