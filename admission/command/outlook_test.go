package command

import (
	"path/filepath"
	"strings"
	"testing"
)

// The cluster has one node, a, with four GPUs, and each pod asks for all of them.
func TestExplainLeadsWithWhetherTheJobStarts(t *testing.T) {
	queue := func(spec string) string {
		return "apiVersion: gpugate.dev/v1alpha1\nkind: Queue\nmetadata: {name: q}\nspec: {scaleUp: {method: None}, " + spec + "}\n---\n"
	}
	ticket := func(status string) string {
		return "apiVersion: gpugate.dev/v1alpha1\nkind: Ticket\nmetadata: {name: t}\n" +
			"spec: {queue: q, priority: -1, jobRef: {apiVersion: batch/v1, kind: Job, name: other, uid: other}}\nstatus: " + status + "\n---\n"
	}
	quota := func(most string) string {
		return "quotas: [{name: gpus, resource: nvidia.com/gpu, deviceClasses: [gpu.nvidia.com], max: " + most + "}]"
	}
	running := ticket(`{conditions: [{type: Admitted, status: "True", reason: Admitted}], admission: {id: a, admittedAt: "2020-01-01T00:00:00Z",
  podSets: [{name: main, perPod: {devices: {gpu.nvidia.com: 1}}, nodes: [{name: a, pods: 1}]}]}}`)
	waiting := strings.Replace(ticket(`{conditions: [{type: Admitted, status: "False", reason: NoFit}]}`), "-1", "0", 1)
	for name, test := range map[string]struct {
		objects, annotations, spec string
		exit                       int
		first, later               string
	}{
		"it fits":             {objects: queue(""), first: "Yes, now", later: "Fits"},
		"the nodes are busy":  {objects: queue("") + running, exit: 1, first: "Not yet: 0 of 1 pod fits", later: "time limit"},
		"too few nodes":       {objects: queue(""), spec: "parallelism: 2, ", exit: 1, first: "No, unless something changes: 1 of 2 pods fit", later: "min-pods"},
		"beyond the quota":    {objects: queue(quota("2")), first: "No, unless something changes: quota gpus", later: "Verdict:   Fits"},
		"the quota is in use": {objects: queue(quota("4")) + running, exit: 1, first: "Not yet: quota gpus", later: "gpus of queue q: 4 at most"},
		"not allowed":         {objects: queue("namespaceSelector: {matchLabels: {team: a}}"), first: "No, unless something changes: the namespaceSelector", later: "Verdict:   Fits"},
		"on hold":             {objects: queue(""), annotations: "gpugate.dev/hold: 'true'", first: "No, unless something changes: the job has the annotation"},
		"behind another":      {objects: queue("policy: Block") + waiting, first: "Not yet: it would be behind 1 waiting job"},
		"an ignored priority": {objects: queue(""), annotations: "scheduling.x-k8s.io/priority: '9'", first: "Yes, now", later: "does not set allowPriorityAnnotation"},
		"by preemption":       {objects: queue("preemption: {withinQueue: true}") + running, exit: 1, first: "Yes, by preemption: it would evict 1 job", later: "Verdict:   NoFit"},
	} {
		t.Run(name, func(t *testing.T) {
			file := test.objects + job("j, labels: {gpugate.dev/queue: q}, annotations: {"+test.annotations+"}", test.spec)
			got := explainFiles(file, "-f", "-", "--cluster", filepath.Join(cases, "whole-node", "cluster.yaml"))
			first, later, _ := strings.Cut(got.stdout, "\n")
			if got.exit != test.exit || !strings.HasPrefix(first, "Starts:    "+test.first) || !strings.Contains(later, test.later) {
				t.Errorf("want exit %d, %q and then %q, got %+v", test.exit, test.first, test.later, got)
			}
		})
	}
}
