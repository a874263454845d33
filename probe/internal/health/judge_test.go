package health

import (
	"fmt"
	"os"
	"strings"
	"testing"
)

func gpus(n int, changes ...func(*GPU)) Observation {
	var o Observation
	for i := range n {
		g := GPU{Identity: Identity{Index: i, PCI: fmt.Sprintf("0000:%02x:00.0", i)}, MIGSupported: true}
		for _, change := range changes {
			change(&g)
		}
		o.GPUs = append(o.GPUs, g)
	}
	return o
}

func judge(facts Facts) Verdict {
	return Judge(Config{Policies: DefaultPolicies(), FatalXids: DefaultFatalXids()}, facts)
}

func TestRecoveryActions(t *testing.T) {
	// By action, from 0 to 8: whether a starting and a running node are ready.
	for started, want := range map[bool]string{false: "TFFFFFFFT", true: "TFFTFTFFT"} {
		var got string
		for action := range len(want) {
			v := judge(Facts{Observation: gpus(1, func(g *GPU) { g.RecoveryAction = action }), History: History{Started: started}})
			got += string(v.Status[0])
		}
		if got != want {
			t.Errorf("started=%t: got %s, want %s", started, got, want)
		}
	}
}

func TestMIGLayout(t *testing.T) {
	var (
		whole     = func(*GPU) {}
		empty     = func(g *GPU) { g.MIGEnabled = true }
		sliced    = func(g *GPU) { g.MIGEnabled, g.MIGInstances = true, 3 }
		half      = func(g *GPU) { g.MIGEnabled, g.MIGInstances = g.Index == 1, g.Index }
		incapable = func(g *GPU) { g.MIGSupported = false }
		hidden    = func(g *GPU) { g.MIGEnabled, g.Failures = true, []Failure{{Check: CheckMIGInstances, Kind: Denied}} }
	)
	for name, test := range map[string]struct {
		layout, state string
		gpu           func(*GPU)
		want          Status
	}{
		"no label":                         {"", "", whole, Ready},
		"no label, empty":                  {"", "", empty, NotReady},
		"no label, instances not readable": {"", "", hidden, Ready},
		"disabled":                         {"all-disabled", "", whole, Ready},
		"disabled, on a card without MIG":  {"all-disabled", "failed", incapable, Ready},
		"disabling failed":                 {"all-disabled", "failed", sliced, NotReady},
		"enabled with no instances":        {"all-enabled", "success", empty, Ready},
		"stock, not applied":               {"all-1g.10gb", "", whole, NotReady},
		"stock, success left from before":  {"all-1g.10gb", "success", whole, NotReady},
		"stock, half applied":              {"all-balanced", "", half, NotReady},
		"stock, applied":                   {"all-1g.10gb", "success", sliced, Ready},
		"stock, old layout left":           {"all-1g.10gb", "failed", sliced, NotReady},
		"stock, on a card without MIG":     {"all-1g.10gb", "", incapable, NotReady},
		"custom, not applied":              {"mine", "", whole, NotReady},
		"custom, with no instances":        {"mine", "success", whole, Ready},
		"custom, on some GPUs":             {"mine", "", half, Ready},
	} {
		node := &Node{Labels: map[string]string{"nvidia.com/mig.config": test.layout, "nvidia.com/mig.config.state": test.state}}
		if v := judge(Facts{Observation: gpus(2, test.gpu), Node: node}); v.Status != test.want {
			t.Errorf("%s: got %s (%s), want %s", name, v.Status, v.Message, test.want)
		}
	}
}

func TestPaused(t *testing.T) {
	for label, want := range map[string]bool{
		"nvidia.com/gpu.deploy.client=paused-for-driver-upgrade":         true,
		"nvidia.com/gpu.deploy.device-plugin=true_paused-for-mig-change": true,
		"nvidia.com/gpu.deploy.dra-driver=paused-for-driver-upgrade":     true,
		"nvidia.com/gpu.deploy.dcgm-dra=paused-for-driver-upgrade":       true,
		"example.com/note=paused-for-lunch":                              false,
		"nvidia.com/gpu.workload.config=vm-passthrough":                  true,
		"nvidia.com/gpu.workload.config=vm-vgpu":                         true,
		"nvidia.com/gpu.workload.config=container":                       false,
		"nvidia.com/gpu.deploy.device-plugin=false":                      false,
		"nvidia.com/mig.config.state=pending":                            true,
		"nvidia.com/mig.config.state=rebooting":                          true,
		"nvidia.com/mig.config.state=failed":                             false,
		"nvidia.com/gpu-driver-upgrade-state=upgrade-required":           false,
	} {
		key, value, _ := strings.Cut(label, "=")
		if _, got := Paused(map[string]string{key: value}); got != want {
			t.Errorf("%s: paused is %t", label, got)
		}
	}
}

func TestGPUGivenToAVirtualMachineIsNotMissing(t *testing.T) {
	facts := Facts{Observation: gpus(1)}
	facts.Learn(gpus(2).GPUs)
	if v := judge(facts); v.Reason != "GPUMissing" {
		t.Errorf("got %+v", v)
	}
	facts.PassedThrough = []string{"0000:01:00.0"}
	if v := judge(facts); v.Status != Ready {
		t.Errorf("got %+v", v)
	}
}

func TestPassThroughHidesNoFault(t *testing.T) {
	passed := Observation{PassedThrough: []string{"0000:00:00.0"}}
	for name, test := range map[string]struct {
		history History
		want    string
	}{
		"nothing else":                 {History{}, "PassedThrough"},
		"it answered before":           {History{Seen: []Identity{{PCI: "0000:00:00.0"}}}, "PassedThrough"},
		"another has gone off the bus": {History{Seen: []Identity{{PCI: "0000:01:00.0"}}}, "GPUMissing"},
		"a switch has failed":          {History{SXids: []Xid{{24007, "0000:c3:00"}}}, "FatalSXid"},
	} {
		if v := judge(Facts{Observation: passed, History: test.history}); v.Reason != test.want {
			t.Errorf("%s: got %s, want %s", name, v.Reason, test.want)
		}
	}
}

func TestReportTellsAFailedGPUFromAFailedNode(t *testing.T) {
	const failed = `"failed":[{"pci":"0000:01:00.0","reason":`
	xid := Xid{79, "0000:01:00"}
	for name, test := range map[string]struct {
		change   func(*Facts)
		expected int
		want     string
	}{
		"healthy":   {change: func(*Facts) {}},
		"a warning": {change: func(f *Facts) { f.GPUs[1].ECCErrors = 1 }},
		"two faults of one GPU": {
			change: func(f *Facts) { f.GPUs[1].RemapFailed, f.Xids = true, []Xid{xid} },
			want:   `{"gpus":2,` + failed + `"FatalXid"}]}`,
		},
		"on the bus and hidden from NVML": {
			change:   func(f *Facts) { f.GPUs, f.Seen, f.OnBus = f.GPUs[:1], nil, []string{"0000:00:00.0", "0000:01:00.0"} },
			expected: 2, want: `{"gpus":2,` + failed + `"GPUMissing"}]}`,
		},
		"one gone, and one that never showed": {
			change:   func(f *Facts) { f.GPUs = f.GPUs[:1] },
			expected: 3, want: `{"gpus":3,` + failed + `"GPUMissing"}],"nodeFault":"GPUMissing"}`,
		},
		"an Xid that hangs the driver": {
			change: func(f *Facts) { f.Observation, f.Xids = Observation{Fault: Faultf(CheckTimedOut, "")}, []Xid{xid} },
			want:   `{"gpus":2,` + failed + `"FatalXid"}],"nodeFault":"CheckTimedOut"}`,
		},
		"an Xid and an SXid": {
			change: func(f *Facts) { f.Xids, f.SXids = []Xid{xid}, []Xid{{24007, "0000:c3:00"}} },
			want:   `{"gpus":2,` + failed + `"FatalXid"}],"nodeFault":"FatalSXid"}`,
		},
		"outside the fabric": {
			change: func(f *Facts) { f.GPUs[1].FabricState = fabricInProgress },
			want:   `{"gpus":2,` + failed + `"FabricNotReady"}],"nodeFault":"FabricNotReady"}`,
		},
		"not yet set up": {
			change: func(f *Facts) { f.GPUs[1].MIGChangePending = true },
			want:   `{"gpus":2,` + failed + `"MIGModePending"}],"nodeFault":"MIGModePending"}`,
		},
		"MIG": {
			change: func(f *Facts) { f.GPUs[1].MIGEnabled, f.GPUs[1].MIGInstances = true, 7 },
			want:   `{"gpus":2,"partitioned":[{"pci":"0000:01:00.0","instances":7}]}`,
		},
	} {
		facts := Facts{Observation: gpus(2)}
		facts.Learn(facts.GPUs)
		test.change(&facts)
		config := Config{Policies: DefaultPolicies(), FatalXids: DefaultFatalXids(), ExpectedGPUs: test.expected}
		if got := Judge(config, facts).Report.Encode(); got != test.want {
			t.Errorf("%s: got %s, want %s", name, got, test.want)
		}
	}
}

func TestFatalXidExplainsADeadDriver(t *testing.T) {
	v := judge(Facts{Observation: Observation{Fault: Faultf(CheckTimedOut, "no answer")}, History: History{Xids: []Xid{{119, "0000:61:00"}}}})
	if v.Reason != "FatalXid" || !strings.Contains(v.Message, "0000:61:00") || !strings.HasSuffix(v.Message, "; no answer") {
		t.Errorf("got %+v", v)
	}
}

func TestMessageIsBounded(t *testing.T) {
	v := judge(Facts{Observation: gpus(16, func(g *GPU) { g.RemapFailed = true })})
	if len(v.Findings) != 16 || !strings.HasSuffix(v.Message, "; and 12 more") {
		t.Errorf("got %d findings and %q", len(v.Findings), v.Message)
	}
}

func TestManualHasEveryCheckWithItsDefault(t *testing.T) {
	manual, err := os.ReadFile("../../../docs/probe.md")
	if err != nil {
		t.Fatal(err)
	}
	want := []string{strings.ReplaceAll(strings.Trim(fmt.Sprint(DefaultFatalXids()), "[]"), " ", ", ")}
	for check, policy := range DefaultPolicies() {
		want = append(want, fmt.Sprintf("| `%s` | %s |", check, policy))
	}
	for _, c := range gpuChecks {
		want = append(want, "`"+c.reason+"`")
	}
	for _, text := range want {
		if !strings.Contains(string(manual), text) {
			t.Errorf("docs/probe.md lacks %q", text)
		}
	}
}
