package probe_test

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/gpugate/gpugate/internal/standin"
	"github.com/gpugate/gpugate/internal/testenv"
	"github.com/gpugate/gpugate/sandbox"
)

// libraries is where the package's tests build stand-in libraries.
var libraries string

func TestMain(m *testing.M) {
	var err error
	if libraries, err = os.MkdirTemp("", "gpugate-nvml-"); err != nil {
		panic(err)
	}
	defer os.RemoveAll(libraries)
	testenv.Main(m, sandbox.Options{NoScheduler: true, NoControllerManager: true, NoKubelet: true})
}

// machine is the files of a simulated GPU node: its root, sysfs, kernel log and driver.
type machine struct {
	t        testing.TB
	dir      string
	env      []string
	boots    int
	sequence int
}

const hostLibrary = "host/usr/lib64/libnvidia-ml.so.1"

// newMachine has a loaded driver, installed on the host, and no PCI devices.
func newMachine(t testing.TB, gpus standin.State) *machine {
	m := &machine{t: t, dir: t.TempDir()}
	m.env = append(os.Environ(), standin.StateEnv+"="+m.path("nvml-state"))
	m.write("sys/module/nvidia/version", standin.DefaultVersion)
	m.install(hostLibrary, standin.Variant{})
	m.reboot()
	m.set(gpus)
	return m
}

// healthyBut returns four GPUs, of which the one at 0000:1c:00.0 has been changed.
func healthyBut(change func(*standin.GPU)) standin.State {
	state := standin.Healthy(4)
	change(&state.GPUs[2])
	return state
}

const changedGPU = "GPU 2 (0000:1c:00.0, GPU-00000000-0000-0000-0000-000000000002)"

func (m *machine) must(err error) {
	m.t.Helper()
	if err != nil {
		m.t.Fatal(err)
	}
}

func (m *machine) path(name string) string { return filepath.Join(m.dir, name) }

// write replaces a file in one step, as a package manager does.
func (m *machine) write(name, content string) {
	m.t.Helper()
	m.must(os.MkdirAll(filepath.Dir(m.path(name)), 0o755))
	m.must(os.WriteFile(m.path("new"), []byte(content), 0o755))
	m.must(os.Rename(m.path("new"), m.path(name)))
}

func (m *machine) install(name string, variant standin.Variant) {
	m.t.Helper()
	library, err := variant.Build(m.t.Context(), libraries)
	m.must(err)
	content, err := os.ReadFile(library)
	m.must(err)
	m.write(name, string(content))
}

func (m *machine) set(gpus standin.State) {
	m.t.Helper()
	gpus.Journal = m.path("journal")
	m.must(gpus.Write(m.path("nvml-state")))
}

func (m *machine) reboot() {
	m.boots++
	m.sequence = 0
	m.write("boot-id", fmt.Sprintln("boot", m.boots))
	m.write("kmsg", "")
}

// logXid makes the GPU at 0000:1c:00.0 report an Xid.
func (m *machine) logXid(code int) {
	m.t.Helper()
	m.log(fmt.Sprintf("NVRM: Xid (PCI:0000:1c:00): %d, pid=4242, name=python3", code))
}

func (m *machine) log(message string) {
	m.t.Helper()
	log, err := os.OpenFile(m.path("kmsg"), os.O_APPEND|os.O_WRONLY, 0)
	m.must(err)
	_, err = fmt.Fprintf(log, "4,%d,5140900,-;%s\n", m.sequence, message)
	m.must(errors.Join(err, log.Close()))
	m.sequence++
}

// addPCIDevice puts a device on the bus, bound to a kernel driver.
func (m *machine) addPCIDevice(address, vendor, class, driver string) {
	m.t.Helper()
	dir := "sys/bus/pci/devices/" + address
	m.write(dir+"/vendor", vendor+"\n")
	m.write(dir+"/class", class+"\n")
	m.must(os.Symlink("../../drivers/"+driver, m.path(dir+"/driver")))
}

// journal returns the processes in which NVML has seen an event: init, hang or shutdown.
func (m *machine) journal(event string) (pids []int) {
	content, _ := os.ReadFile(m.path("journal"))
	for line := range strings.Lines(string(content)) {
		if pid, ok := strings.CutPrefix(strings.TrimSpace(line), event+" "); ok {
			n, _ := strconv.Atoi(pid)
			pids = append(pids, n)
		}
	}
	return pids
}

// command prepares a gpugate-probe that sees this machine and nothing of the real one.
func (m *machine) command(subcommand string, flags ...string) *exec.Cmd {
	args := []string{subcommand, "--state-dir", m.path("state")}
	if subcommand != "clear" {
		args = append(args, "--boot-id-file", m.path("boot-id"))
	}
	if subcommand == "run" || subcommand == "check" {
		args = append(args, "--host-root", m.path("host"), "--sysfs", m.path("sys"), "--kernel-log", m.path("kmsg"), "--fabric-wait=1ms")
	}
	cmd := exec.Command(testenv.Binary(m.t, "gpugate-probe"), append(args, flags...)...)
	cmd.Env = m.env
	return cmd
}

// exit runs cmd to its end.
func exit(t testing.TB, cmd *exec.Cmd) (code int, output string) {
	t.Helper()
	out, err := cmd.CombinedOutput()
	if cmd.ProcessState == nil {
		t.Fatal(err)
	}
	return cmd.ProcessState.ExitCode(), string(out)
}

// report is the JSON of check, spelled out again because it is a contract.
type report struct {
	Ready                                   bool
	Reason, Message, DriverVersion, Library string
	GPUs                                    []struct {
		Index           int
		UUID, PCI, Name string
		MemoryBytes     uint64
		Ready           bool
		Skipped         []string
	}
	Findings []struct {
		Check, Reason, Message, GPU string
		Blocking                    bool
	}
}

func (m *machine) check(flags ...string) report {
	m.t.Helper()
	return runCheck(m.t, m.command("check", flags...))
}

func runCheck(t testing.TB, cmd *exec.Cmd) (r report) {
	t.Helper()
	cmd.Args = append(cmd.Args, "-o", "json")
	code, output := exit(t, cmd)
	if err := json.Unmarshal([]byte(output), &r); err != nil {
		t.Fatalf("exit %d, %v:\n%s", code, err, output)
	}
	if want := map[bool]int{true: 0, false: 1}[r.Ready]; code != want {
		t.Errorf("exit %d, want %d:\n%s", code, want, output)
	}
	return r
}

const passed = "ChecksPassed"

// expect fails the test unless the report has the reason, and a message with each of the texts.
func (r report) expect(t testing.TB, reason string, texts ...string) {
	t.Helper()
	if r.Reason != reason || r.Ready != (reason == passed) || !containsAll(r.Message, texts) {
		t.Errorf("got ready=%t, %s: %s\nwant %s with %q", r.Ready, r.Reason, r.Message, reason, texts)
	}
}

func (r report) warnings() (reasons []string) {
	for _, f := range r.Findings {
		if !f.Blocking {
			reasons = append(reasons, f.Reason)
		}
	}
	return reasons
}

func containsAll(s string, texts []string) bool {
	for _, text := range texts {
		if !strings.Contains(s, text) {
			return false
		}
	}
	return true
}
