package driver

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strings"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/gpugate/gpugate/probe/internal/health"
)

// ChildCommand is the subcommand under which the program must call RunChild.
const ChildCommand = "inspect"

// report is a line from child to parent: the call that is about to be made, or
// the result. It travels on a pipe of its own, because libraries print.
type report struct {
	Step   string              `json:",omitempty"`
	Result *health.Observation `json:",omitempty"`
}

// The files that the child inherits.
const (
	reportsFD = 3
	lockFD    = 4
)

// RunChild is the child's side of an inspection.
func RunChild(library string, fabricWait time.Duration) error {
	go func() {
		// Standard input closes when the parent dies.
		_, _ = io.Copy(io.Discard, os.Stdin)
		os.Exit(3)
	}()
	// NVML may run helpers, such as nvidia-modprobe, which must not keep these.
	syscall.CloseOnExec(reportsFD)
	syscall.CloseOnExec(lockFD)
	parent := json.NewEncoder(os.NewFile(reportsFD, "reports"))
	result := queryNVML(library, fabricWait, func(step string) { _ = parent.Encode(report{Step: step}) })
	return parent.Encode(report{Result: &result})
}

// child is the parent's handle on an inspection.
type child struct {
	process *os.Process
	step    atomic.Value

	// The fields below exited may be read once it is closed.
	exited chan struct{}
	result *health.Observation
	err    error
	stderr head
}

func startChild(library string, fabricWait time.Duration, lock *os.File) (*child, error) {
	self, err := os.Executable()
	if err != nil {
		return nil, err
	}
	reports, childsEnd, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	defer childsEnd.Close()

	c := &child{exited: make(chan struct{})}
	c.step.Store("start-up")
	cmd := exec.Command(self, ChildCommand, "--fabric-wait", fabricWait.String(), "--", library)
	cmd.ExtraFiles = []*os.File{childsEnd, lock}
	cmd.Stderr = &c.stderr
	cmd.WaitDelay = lingerLimit
	if _, err = cmd.StdinPipe(); err == nil {
		err = cmd.Start()
	}
	if err != nil {
		return nil, errors.Join(err, reports.Close())
	}
	c.process = cmd.Process
	go c.follow(cmd, reports)
	return c, nil
}

// lingerLimit bounds the wait for pipes that a helper of the library has inherited.
const lingerLimit = 5 * time.Second

func (c *child) follow(cmd *exec.Cmd, reports *os.File) {
	defer close(c.exited)
	defer reports.Close()
	read := make(chan struct{})
	go func() {
		defer close(read)
		for decoder := json.NewDecoder(reports); c.result == nil; {
			var r report
			if decoder.Decode(&r) != nil {
				return
			}
			c.result = r.Result
			if r.Step != "" {
				c.step.Store(r.Step)
			}
		}
	}()
	if err := cmd.Wait(); !errors.Is(err, exec.ErrWaitDelay) {
		c.err = err
	}
	_ = reports.SetReadDeadline(time.Now().Add(lingerLimit))
	<-read
}

func (c *child) awaitExit(ctx context.Context) bool {
	select {
	case <-c.exited:
		return true
	case <-ctx.Done():
		return false
	}
}

// lastWords returns the exit status and the first line of standard error,
// where the loader names a missing symbol and the Go runtime a signal.
func (c *child) lastWords() string {
	status := "it exited with no result"
	if c.err != nil {
		status = c.err.Error()
	}
	line, _, _ := bytes.Cut(bytes.TrimSpace(c.stderr), []byte("\n"))
	if len(line) == 0 {
		return status
	}
	return fmt.Sprintf("%s (%s)", strings.ToValidUTF8(string(line), "?"), status)
}

// head keeps the start of what is written to it.
type head []byte

func (h *head) Write(p []byte) (int, error) {
	const size = 512
	*h = append(*h, p[:min(len(p), size-len(*h))]...)
	return len(p), nil
}
