package standin

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/gpugate/gpugate/internal/atomicfile"
)

// StateEnv is the environment variable that names the library's state file.
// Each process reads the file anew. Without one, the driver is not loaded.
const StateEnv = "GPUGATE_STANDIN_STATE"

// Result is an NVML return code.
type Result int

// The return codes that tests inject.
const (
	InvalidArgument Result = 2
	NotSupported    Result = 3
	NoPermission    Result = 4
	GPUIsLost       Result = 15
	ResetRequired   Result = 16
	VersionMismatch Result = 25 // of an argument's structure
	Unknown         Result = 999
)

// FabricState is how far a GPU has come in joining its NVLink fabric.
type FabricState int

// The fabric states, numbered as in NVML.
const (
	FabricNone FabricState = iota
	FabricNotStarted
	FabricInProgress
	FabricCompleted
)

// State is one node's driver and GPUs.
type State struct {
	DriverLoaded bool
	// DriverVersion is that of the kernel module; empty means DefaultVersion.
	DriverVersion string
	GPUs          []GPU

	// Hang and Crash make initialisation block for ever, or abort the process.
	Hang, Crash bool
	// Journal names a file that gets a line, "EVENT PID", for each init, hang and shutdown.
	Journal string
}

// GPU is one device. The zero value of each fault is health.
type GPU struct {
	Name, UUID  string
	PCIBus      uint8
	MemoryBytes uint64

	Lost bool
	// HangIn names the NVML function that never returns for this GPU.
	HangIn string
	// Results overrides what NVML functions return, by their C names.
	Results map[string]Result

	Fabric       FabricState
	FabricStatus Result
	FabricHealth int // 1 healthy, 2 unhealthy, 3 limited capacity
	// FabricJoinQueries is how many times, in each NVML session, the fabric reads as in progress at first.
	FabricJoinQueries int

	MIGEnabled, MIGChangePending bool
	MIGInstances                 int

	ECCErrors                 uint64
	SRAMThresholdExceeded     bool
	RemapPending, RemapFailed bool
	RetirementPending         bool

	RecoveryAction int
	// RecoveryResult is the return code of the recovery action's own field.
	RecoveryResult Result

	NVLinksUp, NVLinksDown int
	ClockEvents            uint64
	PersistenceOff         bool
}

// Healthy returns a node with a loaded driver and that many working H100s.
func Healthy(gpus int) State {
	state := State{DriverLoaded: true}
	for i := range gpus {
		state.GPUs = append(state.GPUs, GPU{
			Name:         "NVIDIA H100 80GB HBM3 (stand-in)",
			UUID:         fmt.Sprintf("GPU-00000000-0000-0000-0000-%012d", i),
			PCIBus:       uint8(0x1a + i),
			MemoryBytes:  80 << 30,
			Fabric:       FabricCompleted,
			FabricHealth: 1,
			NVLinksUp:    18,
		})
	}
	return state
}

// Write replaces the state file at path. No reader sees half of it.
func (s State) Write(path string) error {
	node := map[string]any{
		"loaded": s.DriverLoaded, "version": cmp.Or(s.DriverVersion, DefaultVersion),
		"count": len(s.GPUs), "crash": s.Crash, "journal": s.Journal,
	}
	if s.Hang {
		node["hangIn"] = "nvmlInit_v2"
	}
	out := appendValues([]byte("# stand-in NVML state\n"), -1, node)
	for i, g := range s.GPUs {
		values := map[string]any{
			"name": g.Name, "uuid": g.UUID, "bus": g.PCIBus, "memory": g.MemoryBytes,
			"lost": g.Lost, "hangIn": g.HangIn,
			"fabricState": g.Fabric, "fabricStatus": g.FabricStatus, "fabricHealth": g.FabricHealth,
			"fabricJoinQueries": g.FabricJoinQueries,
			"migEnabled":        g.MIGEnabled, "migChangePending": g.MIGChangePending, "migInstances": g.MIGInstances,
			"eccErrors": g.ECCErrors, "sramExceeded": g.SRAMThresholdExceeded,
			"remapPending": g.RemapPending, "remapFailed": g.RemapFailed, "retirementPending": g.RetirementPending,
			"recoveryAction": g.RecoveryAction, "recoveryResult": g.RecoveryResult,
			"linksUp": g.NVLinksUp, "linksDown": g.NVLinksDown,
			"clockEvents": g.ClockEvents, "persistenceOff": g.PersistenceOff,
		}
		for function, result := range g.Results {
			values[function] = result
		}
		out = appendValues(out, i, values)
	}
	return atomicfile.Write(path, out)
}

// appendValues writes "INDEX.KEY=VALUE" lines, in which index -1 is the node.
func appendValues(out []byte, index int, values map[string]any) []byte {
	for key, value := range values {
		switch value {
		case false:
			continue
		case true:
			value = 1
		}
		out = fmt.Appendf(out, "%d.%s=%s\n", index, key, strings.ReplaceAll(fmt.Sprint(value), "\n", " "))
	}
	return out
}
