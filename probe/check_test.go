package probe_test

import (
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/gpugate/gpugate/internal/standin"
	"github.com/gpugate/gpugate/internal/testenv"
)

func returns(function string, result standin.Result) func(*standin.GPU) {
	return func(g *standin.GPU) { g.Results = map[string]standin.Result{function: result} }
}

func TestCheckJudgesEachGPU(t *testing.T) {
	type gpu = standin.GPU
	for name, test := range map[string]struct {
		change          func(*gpu)
		flags           []string
		reason, warning string
	}{
		"healthy":                     {change: func(*gpu) {}, reason: passed},
		"lost":                        {change: func(g *gpu) { g.Lost = true }, reason: "GPULost"},
		"lost in the last query":      {change: returns("nvmlDeviceGetPersistenceMode", standin.GPUIsLost), reason: "GPULost"},
		"lost among the links":        {change: returns("nvmlDeviceGetNvLinkState", standin.GPUIsLost), reason: "GPULost"},
		"a query asks for a reset":    {change: returns("nvmlDeviceGetTotalEccErrors", standin.ResetRequired), reason: "ResetRequired"},
		"live query fails":            {change: returns("nvmlDeviceGetMemoryInfo", standin.Unknown), reason: "QueryFailed"},
		"the handle is invalid":       {change: returns("nvmlDeviceGetMemoryInfo", standin.InvalidArgument), reason: "QueryFailed"},
		"no memory of its own":        {change: returns("nvmlDeviceGetMemoryInfo", standin.NotSupported), reason: passed},
		"optional query is refused":   {change: returns("nvmlDeviceGetMigMode", standin.InvalidArgument), reason: passed},
		"optional query fails":        {change: returns("nvmlDeviceGetTotalEccErrors", standin.Unknown), reason: passed, warning: "QueryFailed"},
		"no permission":               {change: returns("nvmlDeviceGetSramEccErrorStatus", standin.NoPermission), reason: passed, warning: "Unchecked"},
		"older structure":             {change: returns("nvmlDeviceGetGpuFabricInfoV", standin.VersionMismatch), reason: passed},
		"fabric not started":          {change: func(g *gpu) { g.Fabric = standin.FabricNotStarted }, reason: "FabricNotReady"},
		"fabric in progress":          {change: func(g *gpu) { g.Fabric = standin.FabricInProgress }, reason: "FabricNotReady"},
		"fabric failed":               {change: func(g *gpu) { g.FabricStatus = standin.Unknown }, reason: "FabricNotReady"},
		"no fabric, by state":         {change: func(g *gpu) { g.Fabric, g.FabricStatus = standin.FabricNone, standin.NotSupported }, reason: passed},
		"fabric unhealthy":            {change: func(g *gpu) { g.FabricHealth = 2 }, reason: "FabricUnhealthy"},
		"fabric limited":              {change: func(g *gpu) { g.FabricHealth = 3 }, reason: passed, warning: "FabricDegraded"},
		"MIG mode pending":            {change: func(g *gpu) { g.MIGChangePending = true }, reason: "MIGModePending"},
		"MIG empty":                   {change: func(g *gpu) { g.MIGEnabled = true }, reason: "MIGNotConfigured"},
		"MIG empty and dynamic":       {change: func(g *gpu) { g.MIGEnabled = true }, flags: []string{"--policy=mig-instances=off"}, reason: passed},
		"MIG with an instance":        {change: func(g *gpu) { g.MIGEnabled, g.MIGInstances = true, 1 }, reason: passed},
		"ECC":                         {change: func(g *gpu) { g.ECCErrors = 1 }, reason: passed, warning: "UncorrectedECCErrors"},
		"ECC made to block":           {change: func(g *gpu) { g.ECCErrors = 1 }, flags: []string{"--policy=ecc=block"}, reason: "UncorrectedECCErrors"},
		"SRAM":                        {change: func(g *gpu) { g.SRAMThresholdExceeded = true }, reason: "SRAMThresholdExceeded"},
		"remap failed":                {change: func(g *gpu) { g.RemapFailed = true }, reason: "RowRemapFailed"},
		"remap failed, made to warn":  {change: func(g *gpu) { g.RemapFailed = true }, flags: []string{"--policy=row-remap=warn"}, reason: passed, warning: "RowRemapFailed"},
		"remap pending":               {change: func(g *gpu) { g.RemapPending = true }, reason: passed, warning: "RowRemapPending"},
		"retirement pending":          {change: func(g *gpu) { g.RetirementPending = true }, reason: passed, warning: "PageRetirementPending"},
		"recovery by reset":           {change: func(g *gpu) { g.RecoveryAction = 1 }, reason: "RecoveryRequired"},
		"recovery by draining peers":  {change: func(g *gpu) { g.RecoveryAction = 3 }, reason: "PeerRecoveryRequired"},
		"recovery field unsupported":  {change: func(g *gpu) { g.RecoveryAction, g.RecoveryResult = 1, standin.NotSupported }, reason: passed},
		"recovery field unknown":      {change: func(g *gpu) { g.RecoveryAction, g.RecoveryResult = 1, standin.Unknown }, reason: passed},
		"recovery field says lost":    {change: func(g *gpu) { g.RecoveryResult = standin.GPUIsLost }, reason: "GPULost"},
		"a link down":                 {change: func(g *gpu) { g.NVLinksUp, g.NVLinksDown = 17, 1 }, reason: passed, warning: "NVLinkDown"},
		"no bridge":                   {change: func(g *gpu) { g.NVLinksUp, g.NVLinksDown = 0, 12 }, reason: passed},
		"too hot":                     {change: func(g *gpu) { g.ClockEvents = 0x40 }, reason: passed, warning: "Throttled"},
		"idle and at the power limit": {change: func(g *gpu) { g.ClockEvents = 0x05 }, reason: passed},
		"persistence off":             {change: func(g *gpu) { g.PersistenceOff = true }, reason: passed, warning: "PersistenceModeOff"},
	} {
		t.Run(name, func(t *testing.T) {
			r := newMachine(t, healthyBut(test.change)).check(test.flags...)
			r.expect(t, test.reason)
			if got := strings.Join(r.warnings(), ","); got != test.warning {
				t.Errorf("warnings are %q, want %q", got, test.warning)
			}
			for _, f := range r.Findings {
				if f.GPU != "0000:1c:00.0" || !strings.HasPrefix(f.Message, changedGPU) {
					t.Errorf("finding does not name the GPU: %+v", f)
				}
			}
			var ready []bool
			for _, g := range r.GPUs {
				ready = append(ready, g.Ready)
			}
			if want := []bool{true, true, r.Ready, true}; !slices.Equal(ready, want) {
				t.Errorf("GPUs are ready %v, want %v", ready, want)
			}
		})
	}
}

func TestCheckFailsAGPUWithNoHandle(t *testing.T) {
	for _, result := range []standin.Result{standin.GPUIsLost, standin.Unknown, standin.NoPermission, standin.NotSupported} {
		newMachine(t, healthyBut(returns("nvmlDeviceGetHandleByIndex_v2", result))).check().expect(t, "GPULost", "GPU 2 ")
	}
}

func TestCheckSkipsWhatAnOldDriverLacks(t *testing.T) {
	m := newMachine(t, healthyBut(func(g *standin.GPU) { g.RecoveryAction, g.FabricHealth = 1, 2 }))
	m.install(hostLibrary, standin.Variant{Without: []string{
		"nvmlDeviceGetGpuFabricInfo", "nvmlDeviceGetGpuFabricInfoV", "nvmlDeviceGetMigMode", "nvmlDeviceGetTotalEccErrors",
		"nvmlDeviceGetSramEccErrorStatus", "nvmlDeviceGetRemappedRows", "nvmlDeviceGetRetiredPagesPendingStatus",
		"nvmlDeviceGetFieldValues", "nvmlDeviceGetNvLinkState", "nvmlDeviceGetCurrentClocksEventReasons",
		"nvmlDeviceGetPersistenceMode", "nvmlErrorString", "nvmlSystemGetDriverVersion", "nvmlShutdown",
	}})
	r := m.check()
	r.expect(t, passed)
	want := strings.Fields("fabric fabric-health mig-mode ecc sram row-remap retired-pages recovery nvlink throttling persistence")
	if diff := cmp.Diff(want, r.GPUs[2].Skipped); diff != "" {
		t.Errorf("skipped (-want +got):\n%s", diff)
	}
}

func TestCheckReadsTheFabricFromTheNewerCallAlone(t *testing.T) {
	m := newMachine(t, healthyBut(func(g *standin.GPU) { g.Fabric = standin.FabricInProgress }))
	m.install(hostLibrary, standin.Variant{Without: []string{"nvmlDeviceGetGpuFabricInfo"}})
	m.check().expect(t, "FabricNotReady", changedGPU)
}

func TestCheckWaitsForTheFabricInOneSession(t *testing.T) {
	m := newMachine(t, healthyBut(func(g *standin.GPU) { g.FabricJoinQueries = 5 }))
	m.check().expect(t, "FabricNotReady", changedGPU)
	m.check("--fabric-wait=30s").expect(t, passed)
	m.must(testenv.Equal("sessions", len(m.journal("init")), 2))

	m.set(healthyBut(func(g *standin.GPU) { g.FabricJoinQueries, g.FabricHealth = 2, 2 }))
	m.check("--fabric-wait=30s").expect(t, "FabricUnhealthy", changedGPU)
}

func TestCheckAcceptsAnInactivePartitionInSharedNVSwitchMode(t *testing.T) {
	const config = "host/run/nvidia/driver/usr/share/nvidia/nvswitch/fabricmanager.cfg"
	m := newMachine(t, healthyBut(func(g *standin.GPU) { g.Fabric = standin.FabricInProgress }))
	m.write(config, "# FABRIC_MODE=1 shares the switches\nFABRIC_MODE=0\nFABRIC_MODE_RESTART=1\n")
	m.check().expect(t, "FabricNotReady")
	m.write(config, "LOG_LEVEL=4\r\nFABRIC_MODE = 1\r\n")
	m.check().expect(t, passed)
	m.set(healthyBut(func(g *standin.GPU) { g.FabricStatus = standin.Unknown }))
	m.check().expect(t, "FabricNotReady", "failed to join")
}

func TestCheckLeavesAloneGPUsThatAreAllPassedThrough(t *testing.T) {
	m := newMachine(t, standin.State{})
	m.must(os.Remove(m.path(hostLibrary)))
	m.addPCIDevice("0000:1a:00.0", "0x10de", "0x030200", "vfio-pci")
	m.check().expect(t, "PassedThrough")
	m.check("--expected-gpus=2").expect(t, "GPUMissing")
	m.addPCIDevice("0000:1b:00.0", "0x10de", "0x030200", "nouveau")
	m.check().expect(t, "DriverNotFound")
}

func TestCheckSurvivesABadDriver(t *testing.T) {
	without := func(function string) func(*machine) {
		return func(m *machine) { m.install(hostLibrary, standin.Variant{Without: []string{function}}) }
	}
	for name, test := range map[string]struct {
		spoil        func(*machine)
		reason, text string
	}{
		"no library":      {func(m *machine) { m.must(os.Remove(m.path(hostLibrary))) }, "DriverNotFound", "/run/nvidia/driver"},
		"no module":       {func(m *machine) { m.must(os.RemoveAll(m.path("sys/module"))) }, "DriverNotLoaded", "kernel module"},
		"not loaded":      {func(m *machine) { m.set(standin.State{}) }, "DriverNotLoaded", "NVML"},
		"no state file":   {func(m *machine) { m.must(os.Remove(m.path("nvml-state"))) }, "DriverNotLoaded", "NVML"},
		"other version":   {func(m *machine) { m.install(hostLibrary, standin.Variant{Version: "590.1"}) }, "DriverMismatch", hostLibrary},
		"corrupt library": {func(m *machine) { m.write(hostLibrary, "half a download") }, "DriverUnusable", hostLibrary},
		"no init":         {without("nvmlInit_v2"), "DriverUnusable", "nvmlInit"},
		"no count":        {without("nvmlDeviceGetCount_v2"), "DriverUnusable", "nvmlDeviceGetCount"},
		"no handles":      {without("nvmlDeviceGetHandleByIndex_v2"), "GPULost", "lacks this function"},
		"crash":           {func(m *machine) { m.set(standin.State{Crash: true}) }, "CheckCrashed", "nvmlInit: SIGABRT"},
		"no GPUs":         {func(m *machine) { m.set(standin.Healthy(0)) }, "NoGPUs", ""},
	} {
		t.Run(name, func(t *testing.T) {
			m := newMachine(t, standin.Healthy(1))
			test.spoil(m)
			m.check().expect(t, test.reason, test.text)
		})
	}
}

func TestCheckNamesTheCallThatHangs(t *testing.T) {
	m := newMachine(t, healthyBut(func(g *standin.GPU) { g.HangIn = "nvmlDeviceGetMemoryInfo" }))
	// On a busy machine the time may be up before the child has come that far.
	for timeout := time.Second; ; timeout *= 2 {
		r := m.check("--timeout", timeout.String())
		if len(m.journal("hang")) > 0 || timeout > time.Minute {
			r.expect(t, "CheckTimedOut", "nvmlDeviceGetMemoryInfo on "+changedGPU)
			return
		}
	}
}

func TestCheckFindsTheDriver(t *testing.T) {
	for name, library := range map[string]string{
		"GPU Operator": "host/run/nvidia/driver/usr/lib64/libnvidia-ml.so.1",
		"GKE":          "host/home/kubernetes/bin/nvidia/lib64/libnvidia-ml.so.1",
	} {
		t.Run(name, func(t *testing.T) {
			m := newMachine(t, standin.Healthy(1))
			m.write(hostLibrary, "left by an older installation")
			m.install(library, standin.Variant{})
			m.check().expect(t, passed)
		})
	}
	for name, dir := range map[string]string{
		"Talos": "usr/local/lib", "Talos 1.12": "usr/local/glibc/usr/lib", "older Talos": "usr/local/glibc/lib", "older Bottlerocket": "usr/lib/nvidia/tesla",
	} {
		t.Run(name, func(t *testing.T) {
			m := newMachine(t, standin.Healthy(1))
			m.must(os.Remove(m.path(hostLibrary)))
			m.install("host/"+dir+"/libnvidia-ml.so.1", standin.Variant{})
			m.check().expect(t, passed)
		})
	}
	t.Run("the library's own directory", func(t *testing.T) {
		m := newMachine(t, standin.Healthy(1))
		m.install("host/opt/gpu/libnvidia-ml.so.1", standin.Variant{})
		m.check("--driver-root=/opt/gpu").expect(t, passed)
	})
	t.Run("absolute symlink in a driver root", func(t *testing.T) {
		m := newMachine(t, standin.Healthy(1))
		m.install("host/opt/gpu/usr/lib64/libnvidia-ml.so.580", standin.Variant{})
		m.must(os.Symlink("/usr/lib64/libnvidia-ml.so.580", m.path("host/opt/gpu/usr/lib64/libnvidia-ml.so.1")))
		if r := m.check("--driver-root=/opt/gpu"); !r.Ready || !strings.HasSuffix(r.Library, "opt/gpu/usr/lib64/libnvidia-ml.so.580") {
			t.Errorf("got %+v", r)
		}
	})
}

func TestCheckLeavesNVMLAloneUntilTheModuleIsLoaded(t *testing.T) {
	m := newMachine(t, standin.Healthy(1))
	m.must(os.RemoveAll(m.path("sys/module")))
	m.check().expect(t, "DriverNotLoaded")
	if pids := m.journal("init"); len(pids) > 0 {
		t.Errorf("NVML was initialised by %v", pids)
	}
}

func TestCheckCountsGPUs(t *testing.T) {
	m := newMachine(t, standin.Healthy(1))
	device := m.addPCIDevice
	device("0000:1a:00.0", "0x10de", "0x030200", "nvidia")
	device("0000:1a:00.1", "0x10de", "0x040300", "snd_hda_intel")
	device("0000:1a:00.4", "0x10de", "0x030200", "nvidia")
	m.write("sys/bus/pci/devices/0000:1a:00.4/physfn", "")
	device("0000:03:00.0", "0x1a03", "0x030000", "ast")
	device("0000:40:00.0", "0x10de", "0x030200", "vfio-pci")
	m.check("--expected-gpus=1").expect(t, passed)
	m.check("--expected-gpus=2").expect(t, "GPUMissing", "1 of the 2")

	device("0000:50:00.0", "0x10de", "0x030000", "nvidia")
	m.check().expect(t, "GPUMissing", "0000:50:00.0")
}

func TestCheckWaitsForTheToolkitIfAsked(t *testing.T) {
	for _, file := range []string{"host/run/nvidia/validations/toolkit-ready", "host/run/cdi/nvidia.yaml"} {
		m := newMachine(t, standin.Healthy(1))
		m.write("host/var/empty", "")
		m.must(os.Symlink("/run", m.path("host/var/run")))
		m.write("host/run/cdi/other-vendor.yaml", "")
		m.check("--policy=toolkit=startup").expect(t, "ToolkitNotReady")
		m.write(file, "")
		m.check("--policy=toolkit=startup").expect(t, passed)
	}
}

func TestCheckReadsXids(t *testing.T) {
	m := newMachine(t, standin.Healthy(4))
	m.logXid(13)
	m.check().expect(t, passed)
	m.check("--fatal-xids=13").expect(t, "FatalXid", "Xid 13")
	m.logXid(79)
	m.check().expect(t, "FatalXid", changedGPU, "Xid 79")
	m.check("--fatal-xids=").expect(t, passed)

	m.must(os.Remove(m.path("kmsg")))
	if r := m.check(); !r.Ready || !slices.Equal(r.warnings(), []string{"Unchecked"}) {
		t.Errorf("with no kernel log, got %+v", r)
	}
}

func TestCheckPrintsATable(t *testing.T) {
	state := standin.Healthy(2)
	state.GPUs[0].MIGEnabled, state.GPUs[0].MIGInstances, state.GPUs[0].PersistenceOff = true, 7, true
	state.GPUs[1].Lost = true
	m := newMachine(t, state)
	cmd := exec.Command(testenv.Binary(t, "gpugate-probe"), "check", "--nvml-library", m.path(hostLibrary))
	cmd.Env = m.env
	code, got := exit(t, cmd)
	want := `GPU  PCI           NAME                              MEMORY     MIG  STATE   SKIPPED
0    0000:1a:00.0  NVIDIA H100 80GB HBM3 (stand-in)  81920 MiB  7    ok      row-remap
1    0000:1b:00.0  NVIDIA H100 80GB HBM3 (stand-in)  -          -    FAILED  -

CHECK        EFFECT  FINDING
lost         blocks  GPU 1 (0000:1b:00.0, GPU-00000000-0000-0000-0000-000000000001) is lost: nvmlDeviceGetMemoryInfo: GPU is lost
persistence  warns   GPU 0 (0000:1a:00.0, GPU-00000000-0000-0000-0000-000000000000) has persistence mode off

Not ready: GPULost
`
	if diff := cmp.Diff(want, got); diff != "" || code != 1 {
		t.Errorf("exit %d, output (-want +got):\n%s", code, diff)
	}
}

// No misuse may exit 0 or 1: each is a verdict to some caller.
func TestMisuseExits2AndNamesTheCause(t *testing.T) {
	m := newMachine(t, standin.Healthy(1))
	for commandLine, cause := range map[string]string{
		"check --no-such-flag":                  "--no-such-flag",
		"check extra":                           "extra",
		"check -o yaml":                         "table or json",
		"check --expected-gpus=-1":              "--expected-gpus",
		"check --timeout=0s":                    "--timeout",
		"check --policy=ec=block":               `no check "ec"`,
		"check --policy=ecc":                    "ecc=POLICY",
		"check --policy=driver=warn":            "always blocks",
		"check --fatal-xids=79,x":               `"x"`,
		"check --nvml-library=":                 "--nvml-library",
		"check --host-root=missing":             "--host-root",
		"check --boot-id-file=missing":          "--boot-id-file",
		"run --node-name=":                      "--node-name",
		"run --node-name=a,b":                   `"a,b"`,
		"run --node-name=a --kubeconfig=absent": "absent",
		"run --node-name=a --heartbeat=-1s":     "--heartbeat",
		"clear":                                 "no probe keeps its state",
		"npd":                                   "--polarity",
		"npd --polarity=ready":                  "--polarity",
		"npd --polarity=positive --typo":        "--typo",
		"npd --polarity=positive":               "no verdict",
		"nonsense":                              "unknown",
	} {
		args := strings.Fields(commandLine)
		if code, output := exit(t, m.command(args[0], args[1:]...)); code != 2 || !strings.Contains(output, cause) {
			t.Errorf("%s: exit %d, %q; want exit 2 and %q", commandLine, code, output, cause)
		}
	}
}

func BenchmarkCheck(b *testing.B) {
	m := newMachine(b, standin.Healthy(8))
	m.check()
	for b.Loop() {
		m.check().expect(b, passed)
	}
}
