package scaleup

import (
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
)

func TestSettingsLeaveAPlaceholdersOwnRequests(t *testing.T) {
	group := Group{Count: 1}
	group.Spec.Containers = []corev1.Container{{Resources: corev1.ResourceRequirements{Requests: corev1.ResourceList{"cpu": resource.MustParse("30")}}}}
	settings := Settings{Requests: corev1.ResourceList{"cpu": resource.MustParse("1m"), "memory": resource.MustParse("8Mi")}}
	got := (&Signal{Key: "job-1", Groups: []Group{group}, Settings: settings}).Objects().Pods[0].Spec.Containers[0].Resources
	for _, list := range []corev1.ResourceList{got.Requests, got.Limits} {
		if list.Cpu().String() != "30" || list.Memory().String() != "8Mi" {
			t.Errorf("got %v, want 30 CPUs and 8Mi as both requests and limits", got)
		}
	}
}

func TestBadSettingsAreNamed(t *testing.T) {
	for want, settings := range map[string]Settings{
		"gpugate.dev/queue": {Labels: map[string]string{"gpugate.dev/queue": "default"}},
		"two words":         {Labels: map[string]string{"team": "two words"}},
		"nvidia.com/gpu":    {Requests: corev1.ResourceList{"nvidia.com/gpu": resource.MustParse("1")}},
		"memory":            {Requests: corev1.ResourceList{"memory": resource.MustParse("-1")}},
	} {
		if err := settings.Validate(); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got the error %v, want one that names %s", err, want)
		}
	}
	if err := (Settings{}).Validate(); err != nil {
		t.Errorf("no settings: %v", err)
	}
}
