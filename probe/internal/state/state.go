// Package state keeps what the probe knows across its own restarts, and shares
// its verdict with other processes on the node.
package state

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/gpugate/gpugate/internal/atomicfile"
	"github.com/gpugate/gpugate/probe/internal/health"
	"github.com/gpugate/gpugate/probe/internal/kmsg"
)

// Memory holds for one boot.
type Memory struct {
	BootID string `json:"bootID"`
	health.History
	// NextSequence is the first line of the kernel log that is news. The log
	// replays its past to each new reader, faults that were cleared included.
	NextSequence uint64 `json:"nextSequence"`
	// Pause is the verdict of the node's labels, if they last asked for no checks.
	// It holds for a restarted probe that has yet to reach the API server.
	Pause health.Verdict `json:"pause,omitzero"`
}

// Record remembers the fatal Xids among records, and returns all that are news.
func (m *Memory) Record(config health.Config, records []kmsg.Record) (news []kmsg.Record) {
	for _, r := range records {
		if r.Sequence < m.NextSequence {
			continue
		}
		m.NextSequence = r.Sequence + 1
		news = append(news, r)
		switch {
		case r.NVSwitch && !slices.Contains(m.SXids, r.Xid):
			m.SXids = append(m.SXids, r.Xid)
		case !r.NVSwitch && config.IsFatal(r.Xid) && !slices.Contains(m.Xids, r.Xid):
			m.Xids = append(m.Xids, r.Xid)
		}
	}
	return news
}

// Result is the running probe's latest verdict.
type Result struct {
	BootID string `json:"bootID"`
	// Expires is when the probe will have written another, if it is alive.
	Expires time.Time `json:"expires"`
	health.Verdict
}

// Dir is the state directory. Only the running probe writes its memory and
// result. The empty Dir holds nothing and discards what it is given.
type Dir string

const (
	memoryFile = "memory.json"
	resultFile = "result.json"
	clearFile  = "clear"
	lockFile   = "check.lock"
)

func (d Dir) path(name string) string {
	if d == "" {
		return ""
	}
	return filepath.Join(string(d), name)
}

// LockFile returns the file that a check's child holds.
func (d Dir) LockFile() string { return d.path(lockFile) }

// Memory returns the memory of the given boot, which is blank after a reboot or
// an error. known tells whether the directory held a memory of any boot.
func (d Dir) Memory(bootID string) (m Memory, known bool, err error) {
	err = d.read(memoryFile, &m)
	known = !errors.Is(err, fs.ErrNotExist)
	if err != nil || m.BootID != bootID {
		m = Memory{BootID: bootID}
	}
	if !known {
		err = nil
	}
	return m, known, err
}

// SaveMemory stores m.
func (d Dir) SaveMemory(m Memory) error { return d.write(memoryFile, m) }

// Result returns the latest result, however old.
func (d Dir) Result() (r Result, err error) {
	err = d.read(resultFile, &r)
	return r, err
}

// SaveResult stores r.
func (d Dir) SaveResult(r Result) error { return d.write(resultFile, r) }

// RequestClear asks the running probe to forget its faults.
func (d Dir) RequestClear() error {
	if _, err := os.Stat(d.path(memoryFile)); err != nil {
		return fmt.Errorf("no probe keeps its state in %q: %w", d, err)
	}
	return atomicfile.Write(d.path(clearFile), nil)
}

// ClearRequested reports whether a request is waiting.
func (d Dir) ClearRequested() bool {
	_, err := os.Stat(d.path(clearFile))
	return err == nil
}

// TakeClearRequest removes the request, and reports whether there was one.
func (d Dir) TakeClearRequest() bool { return os.Remove(d.path(clearFile)) == nil }

func (d Dir) read(name string, into any) error {
	data, err := os.ReadFile(d.path(name))
	if err != nil {
		return err
	}
	if err := json.Unmarshal(data, into); err != nil {
		return fmt.Errorf("reading %s: %w", d.path(name), err)
	}
	return nil
}

func (d Dir) write(name string, value any) error {
	if d == "" {
		return nil
	}
	data, err := json.Marshal(value)
	if err != nil {
		return err
	}
	return atomicfile.Write(d.path(name), data)
}
