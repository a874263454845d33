package agent

import (
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/gpugate/gpugate/api/v1alpha1"
)

func TestNodeThatStartsWithAFencedGPUIsCheckedAtTheSlowInterval(t *testing.T) {
	l := &loop{Options: Options{StartupInterval: time.Second, Interval: time.Minute}, node: &corev1.Node{}}
	if got := l.interval(); got != l.StartupInterval {
		t.Errorf("with no fence, the interval is %s", got)
	}
	l.node.Annotations = map[string]string{v1alpha1.AnnotationFencedGPUs: `{"gpu": [{"pci": "0000:1a:00.0", "reason": "GPULost"}]}`}
	if got := l.interval(); got != l.Interval {
		t.Errorf("with a fence, the interval is %s", got)
	}
}
