package health

import (
	"fmt"
	"maps"
	"slices"
	"strings"
)

// Check names one question about health.
type Check string

// The checks. docs/probe.md describes each.
const (
	CheckDriver          Check = "driver"
	CheckCount           Check = "count"
	CheckLost            Check = "lost"
	CheckFabric          Check = "fabric"
	CheckFabricHealth    Check = "fabric-health"
	CheckFabricCapacity  Check = "fabric-capacity"
	CheckMIGMode         Check = "mig-mode"
	CheckMIGInstances    Check = "mig-instances"
	CheckECC             Check = "ecc"
	CheckSRAM            Check = "sram"
	CheckRowRemap        Check = "row-remap"
	CheckRowRemapPending Check = "row-remap-pending"
	CheckRetiredPages    Check = "retired-pages"
	CheckRecovery        Check = "recovery"
	CheckRecoveryPeers   Check = "recovery-peers"
	CheckNVLink          Check = "nvlink"
	CheckThrottling      Check = "throttling"
	CheckPersistence     Check = "persistence"
	CheckXid             Check = "xid"
	CheckSXid            Check = "sxid"
	CheckToolkit         Check = "toolkit"
	CheckAdvertised      Check = "advertised"
)

// Policy is what a failed check does to the node.
type Policy string

// The policies.
const (
	// Block makes the node not ready.
	Block Policy = "block"
	// Startup blocks until the node has been ready once, and then warns.
	Startup Policy = "startup"
	// Warn reports the failure and leaves the node ready.
	Warn Policy = "warn"
	// Off ignores the check.
	Off Policy = "off"
)

// Policies gives every check its policy. It is a flag value.
type Policies map[Check]Policy

// DefaultPolicies returns the policies that apply unless a flag changes them.
func DefaultPolicies() Policies {
	return Policies{
		CheckDriver: Block, CheckCount: Block, CheckLost: Block, CheckFabric: Block, CheckFabricHealth: Block,
		CheckSRAM: Block, CheckRowRemap: Block, CheckRecovery: Block, CheckXid: Block, CheckSXid: Block,

		CheckMIGMode: Startup, CheckMIGInstances: Startup, CheckRecoveryPeers: Startup,

		CheckFabricCapacity: Warn, CheckECC: Warn, CheckRowRemapPending: Warn, CheckRetiredPages: Warn,
		CheckNVLink: Warn, CheckThrottling: Warn, CheckPersistence: Warn,

		// These wait for NVIDIA's pods, which deadlocks unless those tolerate the startup taint.
		CheckToolkit: Off, CheckAdvertised: Off,
	}
}

// Set applies a list such as "ecc=block,nvlink=off".
func (p Policies) Set(list string) error {
	for pair := range strings.SplitSeq(list, ",") {
		if pair = strings.TrimSpace(pair); pair == "" {
			continue
		}
		name, value, _ := strings.Cut(pair, "=")
		check, policy := Check(name), Policy(value)
		switch {
		case p[check] == "":
			return fmt.Errorf("there is no check %q; the checks are %v", name, slices.Sorted(maps.Keys(p)))
		case !slices.Contains([]Policy{Block, Startup, Warn, Off}, policy):
			return fmt.Errorf("%q: write %s=POLICY, where POLICY is block, startup, warn or off", pair, name)
		case check == CheckDriver && policy != Block:
			return fmt.Errorf("%q: the driver check always blocks, because without a driver nothing is checked", pair)
		}
		p[check] = policy
	}
	return nil
}

// String lists the policies that differ from the defaults, as Set takes them.
func (p Policies) String() string {
	var changed []string
	for check, policy := range DefaultPolicies() {
		if p[check] != policy {
			changed = append(changed, fmt.Sprintf("%s=%s", check, p[check]))
		}
	}
	slices.Sort(changed)
	return strings.Join(changed, ",")
}

// Type names the flag's argument.
func (Policies) Type() string { return "CHECK=POLICY,..." }

// DefaultFatalXids returns the Xids for which NVIDIA's catalogue prescribes a
// reset or a restart, with 48 and 74, and without 109, which NVIDIA's device
// plugin puts down to applications.
func DefaultFatalXids() []int {
	return []int{46, 48, 62, 64, 74, 79, 95, 110, 119, 120, 136, 140, 143, 151, 155, 156, 158}
}

// Config is the operator's idea of health.
type Config struct {
	Policies  Policies
	FatalXids []int
	// ExpectedGPUs is the least number of GPUs; 0 means any.
	ExpectedGPUs int
}

// IsFatal reports whether an Xid outlasts the process that met it.
func (c Config) IsFatal(x Xid) bool { return slices.Contains(c.FatalXids, x.Code) }
