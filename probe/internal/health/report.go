package health

import (
	"cmp"
	"slices"

	"github.com/gpugate/gpugate/internal/gpureport"
)

// report says which GPUs the blocking findings are about, and whether the others can be trusted.
func (j *judgement) report() gpureport.Report {
	report := gpureport.Report{GPUs: max(j.expectedGPUs(), len(j.GPUs))}
	for _, f := range j.findings {
		if !f.Blocking {
			continue
		}
		gpu := j.identify(f.GPU)
		known := gpu != gpureport.GPU{}
		if _, listed := gpureport.Find(report.Failed, gpu); known && !listed {
			report.Failed = append(report.Failed, gpureport.Failure{GPU: gpu, Reason: f.Reason})
		}
		// A start-up check waits for the node to be set up. And while any GPU is
		// outside the fabric, NVIDIA's compute-domain plugin does not start.
		if !known || j.Policies[f.Check] == Startup || f.Check == CheckFabric {
			report.NodeFault = cmp.Or(report.NodeFault, f.Reason)
		}
	}
	for _, g := range j.GPUs {
		if g.MIGInstances > 0 {
			report.Partitioned = append(report.Partitioned, gpureport.Partitioned{GPU: j.identify(g.Key()), Instances: g.MIGInstances})
		}
	}
	return report
}

// identify returns the GPU that a Finding refers to, or the zero GPU if the node has no such one.
func (j *judgement) identify(key string) gpureport.GPU {
	var identities []Identity
	for _, g := range j.GPUs {
		identities = append(identities, g.Identity)
	}
	for _, id := range append(identities, j.Seen...) {
		if id.Key() == key {
			return gpureport.GPU{UUID: id.UUID, PCI: id.PCI}
		}
	}
	if slices.Contains(j.OnBus, key) {
		return gpureport.GPU{PCI: key}
	}
	return gpureport.GPU{}
}
