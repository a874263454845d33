package autoscalers

import (
	"testing"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/gpugate/gpugate/api/v1alpha1"
)

func TestDetect(t *testing.T) {
	nodeWith := func(labels map[string]string) []*corev1.Node {
		return []*corev1.Node{{ObjectMeta: metav1.ObjectMeta{Labels: labels}}}
	}
	h100, a100 := map[string]string{"pool": "h100"}, map[string]string{"pool": "a100"}
	both := State{HasStatus: true, NodePools: []*NodePool{{Name: "gpus", Labels: h100}}}
	tests := []struct {
		name     string
		state    State
		selector map[string]string
		nodes    []*corev1.Node
		want     v1alpha1.Autoscaler
	}{
		{"nothing shows", State{}, h100, nodeWith(h100), ""},
		{"by a node", State{}, h100, nodeWith(map[string]string{LabelNodePool: "gpus"}), v1alpha1.Karpenter},
		{"by the selector", State{}, map[string]string{LabelNodePool: "gpus"}, nil, v1alpha1.Karpenter},
		{"both run, and a NodePool matches", both, h100, nil, v1alpha1.Karpenter},
		{"both run, and none matches", both, a100, nil, v1alpha1.ClusterAutoscaler},
		{"both run, and the nodes are not Karpenter's", both, h100, nodeWith(h100), v1alpha1.ClusterAutoscaler},
	}
	for _, test := range tests {
		if got := test.state.Detect(test.selector, test.nodes); got != test.want {
			t.Errorf("%s: got %q, want %q", test.name, got, test.want)
		}
	}
}

func TestGroupsGoToThePoolThatTheyAreNamedFor(t *testing.T) {
	pool := func(name string) *v1alpha1.GPUPool {
		return &v1alpha1.GPUPool{ObjectMeta: metav1.ObjectMeta{Name: name}}
	}
	pools := []*v1alpha1.GPUPool{pool("h100"), pool("h100-spot")}
	groups := NodeGroups{
		{Name: "https://example.com/projects/h100/zones/us-a/instanceGroups/gke-prod-cpu-grp"},
		{Name: "eks-gh100-4f2c"}, {Name: "eks-h100-4f2c"}, {Name: "eks-h100-spot-91d0"},
	}
	for i, want := range []NodeGroups{groups[2:3], groups[3:]} {
		if diff := cmp.Diff(want, groups.Of(pools[i], pools)); diff != "" {
			t.Errorf("groups of %s (-want +got):\n%s", pools[i].Name, diff)
		}
	}
}

func TestAStatusThatCannotBeReadHasNoGroups(t *testing.T) {
	for _, text := range []string{"", "Cluster-autoscaler status at 2024-01-01:\nCluster-wide:\n  Health: Healthy (ready=1)", "nodeGroups: 3"} {
		var state State
		state.Update(&corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: StatusKey.Namespace, Name: StatusKey.Name}, Data: map[string]string{"status": text}}, true)
		if !state.HasStatus || len(state.NodeGroups) > 0 {
			t.Errorf("%q gives %+v", text, state)
		}
	}
}
