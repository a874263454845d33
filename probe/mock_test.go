package probe_test

import (
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"syscall"
	"testing"

	"github.com/gpugate/gpugate/internal/testenv"
)

// NVIDIA's mock is an implementation of NVML that owes nothing to the stand-in,
// so it catches a misreading of the API that the probe and the stand-in share.
func TestNVIDIAMock(t *testing.T) {
	dir := os.Getenv("NVML_MOCK_DIR")
	if dir == "" {
		t.Skip("NVML_MOCK_DIR does not name a directory with NVIDIA's mock libnvidia-ml.so.1 and its configs/")
	}
	check := func(t *testing.T, profile string, env []string, flags ...string) report {
		t.Helper()
		// The mock takes a missing profile for eight healthy GPUs.
		if _, err := os.Stat(profile); err != nil {
			t.Fatal(err)
		}
		cmd := exec.Command(testenv.Binary(t, "gpugate-probe"), append([]string{"check", "--fabric-wait=200ms", "--nvml-library", filepath.Join(dir, "libnvidia-ml.so.1")}, flags...)...)
		cmd.Env = slices.Concat(os.Environ(), env, []string{"MOCK_NVML_CONFIG=" + profile})
		return runCheck(t, cmd)
	}
	profile := func(name string) string { return filepath.Join(dir, "configs", "mock-nvml-config-"+name+".yaml") }

	for _, name := range []string{"a100", "b200", "gb200", "gb300", "h100", "l40s", "t4"} {
		t.Run(name, func(t *testing.T) { check(t, profile(name), nil).expect(t, passed) })
	}
	t.Run("count", func(t *testing.T) {
		check(t, profile("h100"), nil, "--expected-gpus=8").expect(t, passed, "8 GPUs")
		check(t, profile("t4"), nil, "--expected-gpus=8").expect(t, "GPUMissing", "4 of the 8")
	})
	for override, want := range map[string]struct{ reason, warning string }{
		"failure: {mode: lost}":                                        {reason: "GPULost"},
		"failure: {mode: fallen_off_bus}":                              {reason: "GPULost"},
		"failure: {mode: ecc_uncorrectable}":                           {"RowRemapFailed", "UncorrectedECCErrors"},
		"mig: {mode_current: disabled, mode_pending: enabled}":         {reason: "MIGModePending"},
		"mig: {mode_current: enabled, mode_pending: enabled}":          {reason: "MIGNotConfigured"},
		"remapped_rows: {pending: true}":                               {passed, "RowRemapPending"},
		"ecc: {sram: {threshold_exceeded: true}}":                      {reason: "SRAMThresholdExceeded"},
		"fabric: {state: in_progress}":                                 {reason: "FabricNotReady"},
		"fabric: {state: completed, health_summary: unhealthy}":        {reason: "FabricUnhealthy"},
		"fabric: {state: completed, health_summary: limited_capacity}": {passed, "FabricDegraded"},
		"persistence_mode: disabled":                                   {passed, "PersistenceModeOff"},
	} {
		t.Run(override, func(t *testing.T) {
			file := filepath.Join(t.TempDir(), "overrides.yaml")
			if err := os.WriteFile(file, []byte(`devices: {"2": {`+override+`}}`), 0o600); err != nil {
				t.Fatal(err)
			}
			r := check(t, profile("h100"), []string{"MOCK_NVML_OVERRIDES=" + file})
			r.expect(t, want.reason)
			if want.warning != "" && !slices.Contains(r.warnings(), want.warning) {
				t.Errorf("warnings are %v, want %s", r.warnings(), want.warning)
			}
			for _, g := range r.GPUs {
				if g.Ready != (r.Ready || g.Index != 2) {
					t.Errorf("GPU %d has ready=%t", g.Index, g.Ready)
				}
			}
		})
	}
	t.Run("hang", func(t *testing.T) {
		fifo := filepath.Join(t.TempDir(), "profile")
		if err := syscall.Mkfifo(fifo, 0o600); err != nil {
			t.Fatal(err)
		}
		check(t, fifo, nil, "--timeout=2s").expect(t, "CheckTimedOut")
	})
}
