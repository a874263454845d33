package soak

import (
	"fmt"
	"strings"
	"testing"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/gpugate/gpugate/api/v1alpha1"
	"github.com/gpugate/gpugate/internal/fixture"
)

// A soak that passes means something only if its checker can fail.
func TestCheckerFindsViolations(t *testing.T) {
	node := func(name string, taints ...corev1.Taint) *corev1.Node {
		return fixture.Node{Name: name, Taints: taints}.Node()
	}
	job := func(name string, suspended bool) *batchv1.Job {
		j := fixture.Job(name, fixture.Pods(2), fixture.Annotate(v1alpha1.AnnotationAdmission, "id"))
		j.UID, j.Spec.Suspend = types.UID(name), &suspended
		j.Spec.Template.Labels = map[string]string{gpusLabel: "8", queueLabel: "red", batchv1.ControllerUidLabel: name}
		return j
	}
	ticket := func(job string, nodes ...string) *v1alpha1.Ticket {
		ticket := &v1alpha1.Ticket{Spec: v1alpha1.TicketSpec{JobRef: v1alpha1.JobReference{Name: job, UID: types.UID(job)}}}
		if ticket.UID = types.UID(job); len(nodes) > 0 {
			var set v1alpha1.PodSetAdmission
			for _, node := range nodes {
				set.Nodes = append(set.Nodes, v1alpha1.NodeAssignment{Name: node, Pods: 1})
			}
			ticket.Status.Admission = &v1alpha1.Admission{ID: "id", PodSets: []v1alpha1.PodSetAdmission{set}}
		}
		return ticket
	}
	pod := func(owner, node string) *corev1.Pod {
		p := fixture.Pod(owner + node)
		p.UID, p.Labels = types.UID(p.Name), job(owner, true).Spec.Template.Labels
		p.Spec.Affinity = &corev1.Affinity{NodeAffinity: &corev1.NodeAffinity{RequiredDuringSchedulingIgnoredDuringExecution: &corev1.NodeSelector{
			NodeSelectorTerms: []corev1.NodeSelectorTerm{{MatchFields: []corev1.NodeSelectorRequirement{{Values: []string{node}}}}},
		}}}
		return p
	}
	bound := func(owner, node string) *corev1.Pod {
		p := pod(owner, node)
		p.Spec.NodeName = node
		return p
	}
	claim := func(pod *corev1.Pod, gpus int) client.Object {
		claim := fixture.Claim(pod.Name, fixture.GPUClass, gpus)
		claim.OwnerReferences = []metav1.OwnerReference{{UID: pod.UID}}
		return claim
	}
	starting := node("new", fixture.StartupTaint)

	for name, test := range map[string]struct {
		writes []client.Object
		want   string
	}{
		"room changes hands":      {[]client.Object{ticket("x", "a", "b"), job("x", false), ticket("x"), ticket("y", "a", "b"), pod("y", "a")}, "<nil>"},
		"two admissions":          {[]client.Object{ticket("x", "a", "b"), ticket("y", "c", "d")}, "over its quota"},
		"a victim's pods run on":  {[]client.Object{ticket("x", "a", "b"), pod("x", "a"), pod("x", "b"), ticket("x"), ticket("y", "c", "d")}, "over its quota"},
		"one node given twice":    {[]client.Object{ticket("x", "a"), ticket("y", "a"), pod("x", "a"), pod("y", "a")}, "pinned to node a"},
		"resumed too soon":        {[]client.Object{ticket("x"), job("x", false)}, "resumed without"},
		"released elsewhere":      {[]client.Object{ticket("x", "a"), pod("x", "b")}, "no room for it"},
		"a starting node":         {[]client.Object{starting, ticket("x", "new")}, "still starting"},
		"a pod outlives its node": {[]client.Object{ticket("x", "a", "gone"), bound("x", "a"), bound("x", "gone"), ticket("y", "c", "d")}, "over its quota"},
		"a claim that is larger":  {[]client.Object{ticket("x", "a"), claim(pod("x", "a"), 9), pod("x", "a")}, "9 GPUs are pinned"},
		"an early lift":           {[]client.Object{starting, node("new")}, "lifted before"},
	} {
		t.Run(name, func(t *testing.T) {
			c := newChecker()
			var err error
			for _, object := range append([]client.Object{node("a"), node("b"), node("c"), node("d"), job("x", true), job("y", true)}, test.writes...) {
				if err != nil {
					t.Fatalf("before the last write: %v", err)
				}
				err = c.apply(change{object: object})
			}
			if !strings.Contains(fmt.Sprint(err), test.want) {
				t.Errorf("got %v, want %q", err, test.want)
			}
		})
	}
}
