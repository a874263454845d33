// Package health decides whether a node's GPUs are ready. It does no I/O.
package health

import (
	"cmp"
	"fmt"
	"strings"
)

// Observation is what one look at the driver found.
type Observation struct {
	// Fault is set when NVML could not be asked about the GPUs.
	Fault         *DriverFault
	Library       string
	DriverVersion string
	GPUs          []GPU

	// OnBus and PassedThrough hold the PCI addresses of the GPUs that the kernel
	// sees: those that NVML should list, and those kept for virtual machines.
	OnBus, PassedThrough []string
	ToolkitReady         bool
	// SharedNVSwitch is set when the fabric manager joins a GPU to the fabric
	// only once a workload has activated its partition.
	SharedNVSwitch bool
}

// AllPassedThrough reports whether the kernel sees GPUs, and keeps all for virtual machines.
func (o Observation) AllPassedThrough() bool { return len(o.OnBus) == 0 && len(o.PassedThrough) > 0 }

// DriverFault says why NVML gave no answer.
type DriverFault struct {
	Reason, Message string
}

// The reasons of a DriverFault.
const (
	DriverNotFound  = "DriverNotFound"
	DriverNotLoaded = "DriverNotLoaded"
	DriverMismatch  = "DriverMismatch"
	DriverUnusable  = "DriverUnusable"
	CheckTimedOut   = "CheckTimedOut"
	CheckCrashed    = "CheckCrashed"
)

// Faultf returns a DriverFault with a formatted message.
func Faultf(reason, format string, args ...any) *DriverFault {
	return &DriverFault{Reason: reason, Message: fmt.Sprintf(format, args...)}
}

// Identity tells one GPU from another.
type Identity struct {
	Index int    `json:"index"`
	UUID  string `json:"uuid,omitempty"`
	// PCI is spelled as in sysfs: 0000:1a:00.0.
	PCI string `json:"pci,omitempty"`
}

// String names the GPU for people.
func (id Identity) String() string {
	details := strings.Join(strings.Fields(id.PCI+" "+id.UUID), ", ")
	if details == "" {
		return fmt.Sprintf("GPU %d", id.Index)
	}
	return fmt.Sprintf("GPU %d (%s)", id.Index, details)
}

// Key is how a Finding refers to the GPU.
func (id Identity) Key() string { return cmp.Or(id.PCI, fmt.Sprint(id.Index)) }

// GPU holds NVML's answers about one GPU. A query that failed leaves its
// fields at zero, which is never a fault, and has an entry in Failures.
type GPU struct {
	Identity
	Name        string
	MemoryBytes uint64
	Failures    []Failure

	FabricState, FabricStatus, FabricHealth int

	MIGSupported, MIGEnabled, MIGChangePending bool
	MIGInstances                               int

	ECCErrors                 uint64
	SRAMThresholdExceeded     bool
	RemapFailed, RemapPending bool
	RetirementPending         bool
	RecoveryAction            int

	NVLinksUp, NVLinksDown int
	ClockEvents            uint64
	PersistenceOff         bool
}

// Failure is an NVML call that did not succeed.
type Failure struct {
	Check       Check
	Kind        FailureKind
	Call, Error string
}

// FailureKind is what a return code means for health.
type FailureKind int

// The kinds of failure.
const (
	Unexpected FailureKind = iota
	Unsupported
	Denied
	Lost
	ResetRequired
)

// Xid is an error that the driver wrote to the kernel log.
type Xid struct {
	Code int `json:"code"`
	// PCI lacks the function: 0000:1a:00.
	PCI string `json:"pci"`
}

// DescribeSwitch names an Xid that came from an NVSwitch, which calls it an SXid.
func (x Xid) DescribeSwitch() string {
	return fmt.Sprintf("the NVSwitch at %s reported the fatal SXid %d", x.PCI, x.Code)
}

// Describe names the Xid and, as exactly as gpus allows, its GPU.
func (x Xid) Describe(gpus []Identity) string {
	if id, ok := x.among(gpus); ok {
		return fmt.Sprintf("%s reported Xid %d", id, x.Code)
	}
	return fmt.Sprintf("the GPU at %s reported Xid %d", x.PCI, x.Code)
}

// Key is how a Finding refers to the Xid's GPU.
func (x Xid) Key(gpus []Identity) string {
	if id, ok := x.among(gpus); ok {
		return id.Key()
	}
	return x.PCI + ".0"
}

func (x Xid) among(gpus []Identity) (Identity, bool) {
	for _, id := range gpus {
		if strings.HasPrefix(id.PCI, x.PCI+".") {
			return id, true
		}
	}
	return Identity{}, false
}
