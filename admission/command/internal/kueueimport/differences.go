package kueueimport

import (
	"slices"
	"strings"

	"github.com/gpugate/gpugate/api/v1alpha1"
)

func (s *setup) noteClusterQueue(m *member) {
	cq := m.clusterQueue
	note := func(applies bool, text string) {
		if applies {
			s.note(m.kind, m.name, "%s", text)
		}
	}
	preemption, fungibility := cq.Preemption, cq.FlavorFungibility
	note(preemption.WithinClusterQueue == "LowerOrNewerEqualPriority",
		"withinClusterQueue: LowerOrNewerEqualPriority becomes withinQueue, which evicts only lower priorities")
	note(preemption.ReclaimWithinCohort == "LowerPriority" && m.parent != nil,
		"reclaimWithinCohort: LowerPriority becomes reclaim, which evicts borrowers of any priority, the lowest first")
	note(isOn(preemption.BorrowWithinCohort.Policy), "borrowWithinCohort has no counterpart: a job that borrows evicts no job of another Queue")
	note(isOn(preemption.ReclaimWithinCohort) && m.parent != nil && s.weightOf(m) != nil,
		"fairSharing weights decide who borrows next; no job is evicted to even out the shares")
	// The API server fills in the defaults of flavorFungibility.
	note(fungibility.WhenCanBorrow == "TryNextFlavor" || !slices.Contains([]string{"", "TryNextFlavor"}, fungibility.WhenCanPreempt) || fungibility.Preference != "",
		"flavorFungibility has no counterpart: a job takes any free nodes that it has quota for, before it preempts")
	note(cq.ConcurrentAdmissionPolicy != nil, "concurrentAdmissionPolicy has no counterpart: a running job is not moved to a better flavor")
	note(cq.AdmissionScope.AdmissionMode == "UsageBasedAdmissionFairSharing" && len(s.localQueues) == 0,
		"admissionScope is left out, since no LocalQueue is given")
	for _, group := range cq.ResourceGroups {
		note(len(group.Flavors) > 1, "the order of flavors is not kept, and a job may span them: for both, list a GPUPool for each in the Queue's pools")
	}
}

func (s *setup) noteDefault(localQueue, queue string) {
	if namespace, isDefault := strings.CutSuffix(localQueue, "/default"); isDefault {
		s.note("LocalQueue", localQueue, "to keep it as the default: kubectl label namespace %s %s=%s", namespace, v1alpha1.LabelDefaultQueue, queue)
	}
}

// noteTheRest covers what belongs to no one Queue.
func (s *setup) noteTheRest() {
	for name, flavor := range s.flavors {
		if len(flavor.Tolerations) > 0 {
			s.note("ResourceFlavor", name, "tolerations are not added to pods: put them in the jobs")
		}
		if len(flavor.NodeTaints) > 0 {
			s.note("ResourceFlavor", name, "nodeTaints are left out: only the taints on the nodes count")
		}
		if flavor.TopologyName != "" {
			s.note("ResourceFlavor", name, "topologyName is left out: jobs name a node label in the annotation %s or %s", v1alpha1.AnnotationRequireSame, v1alpha1.AnnotationPreferSame)
		}
	}
	for name, local := range s.localQueues {
		if s.clusterQueues[local.ClusterQueue] == nil {
			s.note("LocalQueue", name, "it is left out, since there is no ClusterQueue %q", local.ClusterQueue)
		}
	}
	note := func(applies bool, text string) {
		if applies {
			s.note("Kueue's configuration", "", "%s", text)
		}
	}
	note(s.config.ManageJobsWithoutQueueName, "manageJobsWithoutQueueName is left out: see the chart's admission.requireQueue")
	note(s.config.WaitForPodsReady != nil, "waitForPodsReady's timeouts are left out: a Queue's bindTimeout waits for pods to bind, and not to be ready")
	note(len(s.config.Resources.Transformations) > 0, "resources.transformations has no counterpart: a quota counts what pods request, so one on an output limits nothing")
	note(s.config.AdmissionFairSharing.ResourceWeights != nil, "admissionFairSharing.resourceWeights has no counterpart: past use counts devices")
	for _, mapping := range s.config.Resources.DeviceClassMappings {
		note(len(mapping.Sources) > 0, "the sources of the deviceClassMapping "+mapping.Name+" have no counterpart: its quotas count devices, so correct their amounts")
	}
}
