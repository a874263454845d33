// Package kmsg reads Xids from the kernel log. NVML's own events would need a
// client that holds the driver open, and miss whatever came before it.
package kmsg

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"regexp"
	"strconv"
	"strings"
	"syscall"

	"github.com/gpugate/gpugate/probe/internal/health"
)

// Record is an Xid's line in the kernel log.
type Record struct {
	health.Xid
	// NVSwitch is set for an SXid. Only those that the driver calls fatal are read.
	NVSwitch bool
	// Sequence rises with each line in one boot.
	Sequence uint64
}

// xidLine matches "PRIORITY,SEQUENCE,MORE;NVRM: Xid (PCI:ADDRESS): CODE,". It is
// anchored because other kernel messages quote names that any process can choose.
var xidLine = regexp.MustCompile(
	`^(\d+),(\d+),[^;]*;NVRM: Xid \((?:PCI:)?([[:xdigit:]]{4,8}):([[:xdigit:]]{2}:[[:xdigit:]]{2})(?:[. ][^)]*)?\): (\d{1,9})(?:[, ]|$)`)

// sxidLine has the groups of xidLine, and matches "...;nvidia-nvswitchN: SXid (PCI:ADDRESS): CODE, Fatal".
var sxidLine = regexp.MustCompile(
	`^(\d+),(\d+),[^;]*;nvidia-nvswitch\d+: SXid \(PCI:([[:xdigit:]]{4,8}):([[:xdigit:]]{2}:[[:xdigit:]]{2})\.\d\): (\d{1,9}), Fatal\b`)

// Parse reads one line in the format of /dev/kmsg.
func Parse(line []byte) (Record, bool) {
	match := xidLine.FindSubmatch(line)
	fromSwitch := match == nil
	if fromSwitch {
		match = sxidLine.FindSubmatch(line)
	}
	if match == nil {
		return Record{}, false
	}
	// Above the three bits of the level is the facility. Only the kernel's is 0.
	priority, err := strconv.Atoi(string(match[1]))
	if err != nil || priority>>3 != 0 {
		return Record{}, false
	}
	sequence, err := strconv.ParseUint(string(match[2]), 10, 63)
	if err != nil {
		return Record{}, false
	}
	domain, _ := strconv.ParseUint(string(match[3]), 16, 32)
	code, _ := strconv.Atoi(string(match[5]))
	pci := fmt.Sprintf("%04x:%s", domain, strings.ToLower(string(match[4])))
	return Record{Xid: health.Xid{Code: code, PCI: pci}, NVSwitch: fromSwitch, Sequence: sequence}, true
}

// Log follows /dev/kmsg, or a file in its format, from the oldest line kept.
type Log struct {
	// Path may be empty, for a log with nothing in it.
	Path string

	open    bool
	fd      int
	buffer  []byte
	partial []byte
}

// bufferSize is more than the longest record; /dev/kmsg refuses shorter reads.
const bufferSize = 16 << 10

// Drain returns the Xids logged since the last call, without waiting for more.
// After an error the next call starts again from the oldest line.
func (l *Log) Drain() ([]Record, error) {
	if l.Path == "" {
		return nil, nil
	}
	if !l.open {
		// An os.File would park the read until there is another line.
		fd, err := syscall.Open(l.Path, syscall.O_RDONLY|syscall.O_NONBLOCK|syscall.O_CLOEXEC, 0)
		if err != nil {
			return nil, &fs.PathError{Op: "open", Path: l.Path, Err: err}
		}
		*l = Log{Path: l.Path, open: true, fd: fd, buffer: make([]byte, bufferSize)}
	}
	var records []Record
	for {
		n, err := syscall.Read(l.fd, l.buffer)
		switch {
		case errors.Is(err, syscall.EPIPE), errors.Is(err, syscall.EINTR):
			// EPIPE: the ring has overwritten unread lines, and goes on from its oldest.
		case errors.Is(err, syscall.EAGAIN), err == nil && n == 0:
			return records, nil
		case err != nil:
			l.Close()
			return records, &fs.PathError{Op: "read", Path: l.Path, Err: err}
		default:
			records = l.consume(records, l.buffer[:n])
		}
	}
}

func (l *Log) consume(records []Record, data []byte) []Record {
	for piece := range bytes.Lines(data) {
		piece, complete := bytes.CutSuffix(piece, []byte("\n"))
		if len(l.partial) < bufferSize {
			l.partial = append(l.partial, piece...)
		}
		if complete {
			if record, ok := Parse(l.partial); ok {
				records = append(records, record)
			}
			l.partial = l.partial[:0]
		}
	}
	return records
}

// Close releases the log.
func (l *Log) Close() {
	if l.open {
		_ = syscall.Close(l.fd)
		l.open = false
	}
}
