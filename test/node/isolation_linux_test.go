package node_test

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/gpugate/gpugate/internal/testenv"
	"github.com/gpugate/gpugate/sandbox"
)

// The test binary runs three times, each inside the last: to supervise, as PID 1, and to test.
const (
	stageEnv = "GPUGATE_NODE_STAGE"
	dirEnv   = "GPUGATE_NODE_DIR"
)

// The node's network has no link to any other, so these addresses mean nothing outside it.
const (
	nodeIP    = "192.0.2.1"
	serviceIP = "10.0.0.1"
)

// kubeletSysctls are the machine-wide settings that a kubelet writes. It gets plain files instead.
var kubeletSysctls = []string{
	"vm/overcommit_memory", "vm/panic_on_oom", "kernel/panic", "kernel/panic_on_oops", "kernel/keys/root_maxkeys", "kernel/keys/root_maxbytes",
}

// refusal is the step of the node's isolation that the kernel did not allow, if any.
var refusal error

func isRefusal(err error) bool {
	return errors.Is(err, os.ErrPermission) || errors.Is(err, syscall.EROFS) || errors.Is(err, errors.ErrUnsupported)
}

func whySkipped() string {
	switch {
	case refusal != nil:
		return "the kernel does not let the node be isolated: " + refusal.Error()
	case os.Getenv("CNI_PATH") == "" || os.Getenv("GPUGATE_TEST_NODE") == "":
		return "`make test-node` runs this test"
	case os.Geteuid() != 0:
		return "a kubelet needs root"
	default:
		return ""
	}
}

func TestMain(m *testing.M) {
	var err error
	switch dir := os.Getenv(dirEnv); {
	case whySkipped() != "":
		m.Run()
	case os.Getenv(stageEnv) == "":
		err = supervise()
	case os.Getpid() == 1:
		err = runInit(dir)
	case os.Getppid() == 1:
		if err = cmp.Or(mountNode(dir), addAddresses()); err == nil {
			testenv.Main(m, sandbox.Options{})
		}
	default:
		err = fmt.Errorf("%s is set outside the node's namespaces", stageEnv)
	}
	if isRefusal(err) {
		refusal = err
		m.Run()
	} else if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

// nextStage prepares another run of this program, in new namespaces.
func nextStage(ctx context.Context, namespaces uintptr, env ...string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, "/proc/self/exe", os.Args[1:]...)
	cmd.Env = append(os.Environ(), env...)
	cmd.Stdout = os.Stdout
	cmd.Stderr = os.Stderr
	cmd.SysProcAttr = &syscall.SysProcAttr{Cloneflags: namespaces, Pdeathsig: syscall.SIGKILL}
	return cmd
}

// supervise runs the node and removes its files and cgroups, however it ends. The kernel takes its
// processes, mounts and network away with PID 1.
func supervise() error {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM, syscall.SIGHUP, syscall.SIGQUIT)
	defer stop()
	hierarchies, err := cgroupHierarchies()
	if err != nil {
		return err
	}
	dir, err := os.MkdirTemp("", "gpugate-node-")
	if err != nil {
		return err
	}
	const namespaces = unix.CLONE_NEWPID | unix.CLONE_NEWNS | unix.CLONE_NEWNET | unix.CLONE_NEWUTS | unix.CLONE_NEWIPC
	ran := nextStage(ctx, namespaces, stageEnv+"=inside", dirEnv+"="+dir).Run()
	left := os.RemoveAll(dir)
	for _, h := range hierarchies {
		left = errors.Join(left, removeCgroup(filepath.Join(h.parent, filepath.Base(dir))))
	}
	switch {
	case left != nil:
		// Not wrapped, so that it never passes for a refusal.
		return errors.New("cleaning up after the node: " + left.Error())
	case ran != nil:
		return fmt.Errorf("running the node in namespaces of its own: %w", ran)
	default:
		return nil
	}
}

// runInit makes the node's cgroups, runs the test with them as its root, and reaps orphans meanwhile.
func runInit(dir string) error {
	hierarchies, err := cgroupHierarchies()
	if err != nil {
		return err
	}
	for _, h := range hierarchies {
		if err := moveToNewCgroup(filepath.Join(h.parent, filepath.Base(dir)), 1); err != nil {
			return err
		}
	}
	test := nextStage(context.Background(), unix.CLONE_NEWCGROUP, "TMPDIR=/var/lib/tmp")
	if err := test.Start(); err != nil {
		return err
	}
	for {
		var status unix.WaitStatus
		switch pid, err := unix.Wait4(-1, &status, 0, nil); {
		case err != nil && !errors.Is(err, unix.EINTR):
			return err
		case pid == test.Process.Pid && status != 0:
			return errors.New("the test has failed")
		case pid == test.Process.Pid:
			return nil
		}
	}
}

// mounts stops at its first error, because each step relies on those before it.
type mounts struct{ err error }

func (m *mounts) do(step func() error) {
	if m.err == nil {
		m.err = step()
	}
}

func (m *mounts) mount(source, target, fstype string, flags uintptr, options string) {
	m.do(func() error {
		return os.NewSyscallError("mount "+target, unix.Mount(source, target, fstype, flags, options))
	})
}

func (m *mounts) mkdir(path string) { m.do(func() error { return os.MkdirAll(path, 0o755) }) }

func (m *mounts) readOnly(target string) {
	m.mount("", target, "", unix.MS_BIND|unix.MS_REMOUNT|unix.MS_RDONLY, "")
}

// replace mounts a kernel filesystem anew, so that it shows the node's namespaces.
func (m *mounts) replace(target, fstype string) {
	m.do(func() error { return os.NewSyscallError("umount "+target, unix.Unmount(target, unix.MNT_DETACH)) })
	m.mount(fstype, target, fstype, 0, "")
}

// mountNode leaves the machine's root and settings read-only, and gives the node places to write under dir.
func mountNode(dir string) error {
	hierarchies, err := cgroupHierarchies()
	m := &mounts{err: err}
	// From here on no mount reaches the machine.
	m.mount("", "/", "", unix.MS_REC|unix.MS_PRIVATE, "")

	m.replace("/proc", "proc")
	m.mount("/proc/sys/net", "/proc/sys/net", "", unix.MS_BIND, "")
	m.mount("/proc/sys", "/proc/sys", "", unix.MS_BIND|unix.MS_REC, "")
	m.readOnly("/proc/sys")
	for _, name := range kubeletSysctls {
		file := filepath.Join(dir, filepath.Base(name))
		m.do(func() error { return os.WriteFile(file, []byte("0\n"), 0o600) })
		m.mount(file, "/proc/sys/"+name, "", unix.MS_BIND, "")
	}

	m.replace("/sys", "sysfs")
	m.readOnly("/sys")
	if len(hierarchies) > 1 {
		m.mount("tmpfs", cgroupRoot, "tmpfs", 0, "mode=755")
	}
	for _, h := range hierarchies {
		m.mkdir(h.mountPoint)
		m.mount(h.fstype, h.mountPoint, h.fstype, 0, h.controllers)
		// In cgroup v2, a group with processes cannot hand controllers to the kubelet's.
		m.do(func() error { return moveToNewCgroup(filepath.Join(h.mountPoint, "system"), 1, os.Getpid()) })
	}

	m.mount("tmpfs", "/run", "tmpfs", 0, "mode=755")
	for _, path := range []string{"/var/log", "/var/lib"} {
		m.mkdir(dir + path)
		m.mount(dir+path, path, "", unix.MS_BIND, "")
	}
	m.mkdir(os.TempDir())
	m.readOnly("/")
	// The probe's /host needs mounts to propagate, which they now do only within the node.
	m.mount("", "/", "", unix.MS_REC|unix.MS_SHARED, "")
	return m.err
}

func addAddresses() error {
	ip := exec.Command("ip", "-batch", "-")
	ip.Stdin = strings.NewReader("link set lo up\naddress add " + nodeIP + "/32 dev lo\naddress add " + serviceIP + "/32 dev lo\n")
	if out, err := ip.CombinedOutput(); err != nil {
		return fmt.Errorf("ip: %w: %s", err, out)
	}
	return nil
}
