package driver

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"os"
	"syscall"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/gpugate/gpugate/probe/internal/health"
)

// Inspector runs one child at a time. It is not for concurrent use.
type Inspector struct {
	Host    Host
	Timeout time.Duration
	// FabricWait is how long a check waits for GPUs that are joining the NVLink fabric.
	FabricWait time.Duration
	// LockFile, if set, is locked for as long as a child lives, so that even a
	// restarted probe does not start a second while one is stuck in the driver.
	LockFile string

	// stuck is the last child that was killed, and stuckFault what was said of it.
	stuck      *child
	stuckFault *health.DriverFault
}

// Inspect looks at the driver once, and returns within the timeout whatever NVML does.
func (in *Inspector) Inspect(ctx context.Context) health.Observation {
	var o health.Observation
	o.OnBus, o.PassedThrough = in.Host.pciGPUs()
	if o.AllPassedThrough() {
		return o
	}
	library, fault := in.Host.locate()
	if fault != nil {
		return health.Observation{Fault: fault}
	}
	o.Library = library
	o.SharedNVSwitch = in.Host.sharesNVSwitch()
	// Waiting for the fabric must not pass for a hang.
	fabricWait := min(in.FabricWait, in.Timeout/2)
	if o.SharedNVSwitch {
		fabricWait = 0
	}

	ctx, cancel := context.WithTimeout(ctx, in.Timeout)
	defer cancel()
	answer, fault := in.runChild(ctx, library, fabricWait)
	o.Fault = cmp.Or(fault, answer.Fault)
	o.DriverVersion = answer.DriverVersion
	o.GPUs = answer.GPUs
	// A GPU may have been handed to a virtual machine during the check.
	o.OnBus, o.PassedThrough = in.Host.pciGPUs()
	o.ToolkitReady = in.Host.toolkitReady()
	return o
}

func (in *Inspector) runChild(ctx context.Context, library string, fabricWait time.Duration) (none health.Observation, _ *health.DriverFault) {
	if in.stuck != nil && !in.stuck.awaitExit(ctx) {
		return none, in.stuckFault
	}
	in.stuck = nil
	lock, err := acquire(ctx, in.LockFile)
	if wait.Interrupted(err) {
		return none, health.Faultf(health.CheckTimedOut, "a check that an earlier probe started is still stuck in the driver")
	} else if err != nil {
		slog.Warn("Checking without the lock", "err", err) // A full disk is no fault of the GPUs.
	}
	c, err := startChild(library, fabricWait, lock)
	_ = lock.Close() // The child's copy keeps the lock.
	if err != nil {
		return none, health.Faultf(health.CheckCrashed, "starting the check: %v", err)
	}

	if !c.awaitExit(ctx) {
		// A process in uninterruptible sleep survives this, so do not wait for it.
		_ = c.process.Kill()
		in.stuck = c
		in.stuckFault = health.Faultf(health.CheckTimedOut, "NVML gave no answer within %s, in %s", in.Timeout, c.step.Load())
		return none, in.stuckFault
	}
	if c.err != nil || c.result == nil {
		return none, health.Faultf(health.CheckCrashed, "the check died in %s: %s", c.step.Load(), c.lastWords())
	}
	return *c.result, nil
}

// acquire returns the locked file, or nil if path is empty.
func acquire(ctx context.Context, path string) (*os.File, error) {
	if path == "" {
		return nil, nil
	}
	file, err := os.OpenFile(path, os.O_CREATE|os.O_RDONLY, 0o600)
	if err != nil {
		return nil, err
	}
	err = wait.PollUntilContextCancel(ctx, 100*time.Millisecond, true, func(context.Context) (bool, error) {
		err := syscall.Flock(int(file.Fd()), syscall.LOCK_EX|syscall.LOCK_NB)
		if errors.Is(err, syscall.EWOULDBLOCK) {
			return false, nil
		}
		return true, err
	})
	if err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return file, nil
}
