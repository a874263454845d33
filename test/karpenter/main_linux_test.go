// Package karpenter_test runs gpugate with the real Karpenter, whose kwok provider makes Node objects in place of machines.
package karpenter_test

import (
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/gpugate/gpugate/internal/testenv"
	"github.com/gpugate/gpugate/sandbox"
)

const (
	binaryEnv = "GPUGATE_KARPENTER"
	sourceEnv = "GPUGATE_KARPENTER_SOURCE"
	insideEnv = "GPUGATE_KARPENTER_INSIDE"
)

// Karpenter listens on every interface, so the tests run again in a network namespace that has only loopback.
func TestMain(m *testing.M) {
	var err error
	switch {
	case os.Getenv(binaryEnv) == "":
		m.Run()
	case os.Getenv(insideEnv) == "":
		err = runIsolated()
	default:
		if err = useLoopback(); err == nil {
			testenv.Main(m, sandbox.Options{})
		}
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func runIsolated() error {
	cmd := exec.Command("/proc/self/exe", os.Args[1:]...)
	cmd.Env = append(os.Environ(), insideEnv+"=1")
	cmd.Stdout = os.Stdout
	cmd.Stderr = os.Stderr
	cmd.SysProcAttr = &syscall.SysProcAttr{Cloneflags: unix.CLONE_NEWNET, Pdeathsig: syscall.SIGKILL}
	if os.Geteuid() != 0 {
		cmd.SysProcAttr.Cloneflags |= unix.CLONE_NEWUSER
		cmd.SysProcAttr.UidMappings = []syscall.SysProcIDMap{{HostID: os.Geteuid(), Size: 1}}
		cmd.SysProcAttr.GidMappings = []syscall.SysProcIDMap{{HostID: os.Getegid(), Size: 1}}
	}
	if err := cmd.Run(); err != nil {
		return fmt.Errorf("running the tests in a network namespace of their own: %w", err)
	}
	return nil
}

func useLoopback() error {
	interfaces, err := net.Interfaces()
	if err != nil {
		return err
	}
	for _, other := range interfaces {
		if other.Flags&net.FlagLoopback == 0 && other.Flags&net.FlagUp != 0 {
			return errors.New("the network has more than loopback: " + other.Name)
		}
	}
	socket, err := unix.Socket(unix.AF_INET, unix.SOCK_DGRAM, 0)
	if err != nil {
		return err
	}
	defer unix.Close(socket)
	request, err := unix.NewIfreq("lo")
	if err != nil {
		return err
	}
	request.SetUint16(unix.IFF_UP)
	return os.NewSyscallError("bringing up loopback, which needs root or user namespaces", unix.IoctlIfreq(socket, unix.SIOCSIFFLAGS, request))
}
