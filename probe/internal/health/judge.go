package health

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/gpugate/gpugate/api/v1alpha1"
	"github.com/gpugate/gpugate/internal/gpureport"
)

// History is what earlier checks in the same boot have shown.
type History struct {
	// Started is set once the node has been ready.
	Started bool `json:"started"`
	// MIGLayout is the one that the node was last asked for.
	MIGLayout string `json:"migLayout,omitempty"`
	// Seen holds every GPU that has answered.
	Seen []Identity `json:"seen,omitempty"`
	// Xids and SXids hold the fatal errors of GPUs and of NVSwitches.
	Xids  []Xid `json:"xids,omitempty"`
	SXids []Xid `json:"sxids,omitempty"`
}

// Learn adds gpus to those seen. In return, a lost GPU that no longer tells its
// identity gets back the one it had, provided that indexes have not shifted.
func (h *History) Learn(gpus []GPU) {
	unshifted := len(gpus) == len(h.Seen)
	for i, g := range gpus {
		switch {
		case g.PCI == "" && unshifted && h.Seen[i].Index == g.Index:
			gpus[i].Identity = h.Seen[i]
		case g.PCI != "" && !slices.ContainsFunc(h.Seen, func(id Identity) bool { return id.PCI == g.PCI }):
			h.Seen = append(h.Seen, g.Identity)
		}
	}
}

// Facts is everything that a verdict rests on.
type Facts struct {
	Observation
	History
	// Node is nil outside a cluster.
	Node *Node
	// KernelLogError says why Xids cannot be read.
	KernelLogError string
}

// Finding is one failed check.
type Finding struct {
	Check   Check  `json:"check"`
	Reason  string `json:"reason"`
	Message string `json:"message"`
	// GPU is a PCI address, or an index if the GPU told none. It is empty for the whole node.
	GPU      string `json:"gpu,omitempty"`
	Blocking bool   `json:"blocking"`
}

// Status is spelled like the status of a node condition.
type Status string

// The statuses.
const (
	Ready    Status = "True"
	NotReady Status = "False"
	Unknown  Status = "Unknown"
)

// Verdict is the state of a node's GPUs. Its message leaves out warnings,
// which come and go, so that it changes only when readiness does.
type Verdict struct {
	Status   Status    `json:"status"`
	Reason   string    `json:"reason"`
	Message  string    `json:"message"`
	Findings []Finding `json:"findings,omitempty"`
	// Report is for programs that act on single GPUs.
	Report gpureport.Report `json:"-"`
}

// Undecided returns the verdict on GPUs that have not been checked.
func Undecided(reason, message string) Verdict {
	return Verdict{Status: Unknown, Reason: reason, Message: message}
}

// Judge runs every check. Any blocking finding, on any GPU, fails the node.
func Judge(config Config, facts Facts) Verdict {
	j := judgement{Config: config, Facts: facts}
	// The first blocking finding gives the reason, so causes come before effects.
	j.checkXids()
	if j.hasNothingToCheck() {
		return Undecided(v1alpha1.ReasonPassedThrough, "all GPUs are passed through to virtual machines, and are not checked")
	}
	if j.Fault != nil {
		j.fail(CheckDriver, j.Fault.Reason, "", j.Fault.Message)
		return j.verdict()
	}
	j.checkCalls()
	j.checkCount()
	for _, c := range gpuChecks {
		for _, g := range j.GPUs {
			awaitsPartition := c.check == CheckFabric && j.SharedNVSwitch && g.FabricState == fabricInProgress
			if problem := c.problem(g); problem != "" && !awaitsPartition {
				j.failGPU(c.check, c.reason, g.Identity, problem)
			}
		}
	}
	j.checkMIGLayout()
	if !j.ToolkitReady {
		j.fail(CheckToolkit, "ToolkitNotReady", "", "there is neither a toolkit-ready marker nor an NVIDIA CDI spec")
	}
	if j.Node != nil && !j.Node.AdvertisesGPUs {
		j.fail(CheckAdvertised, "GPUsNotAdvertised", "", "the node has no allocatable GPUs and none in a ResourceSlice")
	}
	return j.verdict()
}

// JudgeXids looks at the kernel log alone, and reports whether that fails the node.
func JudgeXids(config Config, facts Facts) (Verdict, bool) {
	j := judgement{Config: config, Facts: facts}
	j.checkXids()
	v := j.verdict()
	// No check vouches for the other GPUs.
	v.Report.NodeFault = v.Reason
	return v, j.blocks()
}

type judgement struct {
	Config
	Facts
	findings []Finding
}

// hasNothingToCheck reports whether virtual machines have all GPUs, with none missing or known to have failed.
func (j *judgement) hasNothingToCheck() bool {
	missing := slices.ContainsFunc(j.Seen, func(id Identity) bool { return !slices.Contains(j.PassedThrough, id.PCI) })
	return j.AllPassedThrough() && len(j.PassedThrough) >= j.ExpectedGPUs && !missing && !j.blocks()
}

func (j *judgement) blocks() bool {
	return slices.ContainsFunc(j.findings, func(f Finding) bool { return f.Blocking })
}

func (j *judgement) fail(check Check, reason, gpu, message string) {
	policy := j.Policies[check]
	j.add(Finding{check, reason, message, gpu, policy == Block || policy == Startup && !j.Started})
}

func (j *judgement) failGPU(check Check, reason string, id Identity, problem string) {
	j.fail(check, reason, id.Key(), fmt.Sprintf("%s %s", id, problem))
}

func (j *judgement) add(f Finding) {
	if j.Policies[f.Check] != Off {
		j.findings = append(j.findings, f)
	}
}

func (j *judgement) checkXids() {
	const stands = ", which stands until a reboot or `gpugate-probe clear`"
	for _, x := range j.SXids {
		j.fail(CheckSXid, "FatalSXid", "", x.DescribeSwitch()+stands)
	}
	for _, x := range j.Xids {
		if j.IsFatal(x) {
			j.fail(CheckXid, "FatalXid", x.Key(j.Seen), x.Describe(j.Seen)+stands)
		}
	}
	if j.KernelLogError != "" {
		j.add(Finding{Check: CheckXid, Reason: "Unchecked", Message: "Xids are not watched: " + j.KernelLogError})
	}
}

func (j *judgement) checkCalls() {
	for _, g := range j.GPUs {
		for _, f := range g.Failures {
			call := fmt.Sprintf("%s: %s", f.Call, f.Error)
			switch f.Kind {
			case Lost:
				j.failGPU(CheckLost, "GPULost", g.Identity, "is lost: "+call)
			case ResetRequired:
				j.failGPU(CheckLost, "ResetRequired", g.Identity, "needs a reset: "+call)
			case Unexpected:
				j.failGPU(f.Check, "QueryFailed", g.Identity, "failed a query: "+call)
			case Denied:
				j.add(Finding{Check: f.Check, Reason: "Unchecked", GPU: g.Key(), Message: fmt.Sprintf("%s was not checked: %s", g.Identity, call)})
			case Unsupported:
			}
		}
	}
}

func (j *judgement) checkCount() {
	const reason = "GPUMissing"
	before := len(j.findings)
	accounted := map[string]bool{}
	for _, g := range j.GPUs {
		accounted[g.PCI] = true
	}
	for _, address := range j.PassedThrough {
		accounted[address] = true
	}
	// A GPU that told no address may be any of them; then only numbers can be compared.
	if !accounted[""] {
		for _, id := range j.Seen {
			if !accounted[id.PCI] {
				accounted[id.PCI] = true
				j.failGPU(CheckCount, reason, id, "was present earlier in this boot and is gone")
			}
		}
		for _, address := range j.OnBus {
			if !accounted[address] {
				j.fail(CheckCount, reason, address, fmt.Sprintf("the GPU at %s is on the PCI bus, but NVML does not list it", address))
			}
		}
	}
	named := len(j.findings) - before
	switch expected := j.expectedGPUs(); {
	case len(j.GPUs)+named < expected:
		j.fail(CheckCount, reason, "", fmt.Sprintf("NVML lists %d of the %d GPUs expected", len(j.GPUs), expected))
	case len(j.GPUs)+named == 0:
		j.fail(CheckCount, "NoGPUs", "", "NVML lists no GPUs")
	}
}

// expectedGPUs is the least number of GPUs that NVML should list.
func (j *judgement) expectedGPUs() int {
	seen := 0
	for _, id := range j.Seen {
		if !slices.Contains(j.PassedThrough, id.PCI) {
			seen++
		}
	}
	return max(j.ExpectedGPUs, len(j.OnBus), seen)
}

func (j *judgement) verdict() Verdict {
	const mostInMessage = 4
	v := Verdict{Status: NotReady, Findings: j.findings, Report: j.report()}
	var messages []string
	for _, f := range j.findings {
		if f.Blocking {
			v.Reason = cmp.Or(v.Reason, f.Reason)
			messages = append(messages, f.Message)
		}
	}
	if more := len(messages) - mostInMessage; more > 0 {
		messages = append(messages[:mostInMessage], fmt.Sprintf("and %d more", more))
	}
	v.Message = strings.Join(messages, "; ")
	if len(messages) == 0 {
		v.Status, v.Reason = Ready, "ChecksPassed"
		v.Message = fmt.Sprintf("%d GPU%s ready", len(j.GPUs), when(len(j.GPUs) != 1, "s")) + when(j.DriverVersion != "", ", driver "+j.DriverVersion)
	}
	return v
}
