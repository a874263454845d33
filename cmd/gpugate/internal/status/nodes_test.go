package status

import (
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/gpugate/gpugate/api/v1alpha1"
	"github.com/gpugate/gpugate/internal/fixture"
)

func TestANodeThatIsTriedLastIsListed(t *testing.T) {
	var o objects
	o.nodes.Items = []corev1.Node{*fixture.Node{Name: "a"}.Node(), *fixture.Node{Name: "b"}.Node()}
	o.queues.Items = []v1alpha1.Queue{{Status: v1alpha1.QueueStatus{AvoidedNodes: []v1alpha1.AvoidedNode{{Name: "b", Message: "jobs failed here"}}}}}
	_, nodes := o.nodeStates()
	if len(nodes) != 1 || nodes[0].Name != "b" || nodes[0].State != triedLast || !strings.Contains(nodes[0].Cause, "jobs failed here") {
		t.Errorf("got %+v", nodes)
	}
}
