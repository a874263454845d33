package kmsg

import (
	"bytes"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/gpugate/gpugate/probe/internal/health"
)

func record(sequence uint64, pci string, code int) Record {
	return Record{Xid: health.Xid{Code: code, PCI: pci}, Sequence: sequence}
}

// lines maps a line to its record, which is zero for a line that holds no Xid.
var lines = map[string]Record{
	"4,812,99,-;NVRM: Xid (PCI:0000:61:00): 119, pid=1, name=a, Timeout waiting for RPC from GSP!": record(812, "0000:61:00", 119),
	"3,1,99,-,caller=T12;NVRM: Xid (PCI:0000:3B:00): 79, GPU has fallen off the bus.":              record(1, "0000:3b:00", 79),
	"4,2,99,-;NVRM: Xid (0000:03:00): 48, without the prefix":                                      record(2, "0000:03:00", 48),
	"4,3,99,-;NVRM: Xid (PCI:0000:01:00 GPU-I:05 GPU-CI:01): 94, in a MIG instance":                record(3, "0000:01:00", 94),
	"4,4,99,-;NVRM: Xid (PCI:00000009:01:00.0): 154":                                               record(4, "0009:01:00", 154),
	"4,5,99,-;NVRM: Xid (PCI:0000:61:00): 13, name=NVRM: Xid (PCI:0000:61:00): 79,":                record(5, "0000:61:00", 13),

	"3,6,99,-;nvidia-nvswitch2: SXid (PCI:0000:C3:00.0): 24007, Fatal, Link 30 timeout": {Xid: health.Xid{Code: 24007, PCI: "0000:c3:00"}, NVSwitch: true, Sequence: 6},

	"11,6,99,-;nvidia-nvswitch2: SXid (PCI:0000:c3:00.0): 24007, Fatal, a user's": {},
	"3,6,99,-;nvidia-nvswitch2: SXid (PCI:0000:c3:00.0): 24007, Data {0x10}":      {},
	"12,6,99,-;NVRM: Xid (PCI:0000:61:00): 79, written by a user's process":       {},
	"6,7,99,-;segfault in a;NVRM: Xid (PCI:0000:61:00): 79, a quoted name":        {},
	"4,8,99,-;nvidia-nvswitch0: SXid (PCI:0000:c1:00.0): 28006, Non-fatal":        {},
	"4,9,99,-;NVRM: Xid (PCI:0000:61:00): 99999999999999999999,":                  {},
	"4,18446744073709551615,99,-;NVRM: Xid (PCI:0000:61:00): 79,":                 {},
	" DEVICE=+pci:0000:61:00.0": {},
	"":                          {},
}

func TestParse(t *testing.T) {
	for line, want := range lines {
		if got, ok := Parse([]byte(line)); got != want || ok != (want != Record{}) {
			t.Errorf("Parse(%q) = %+v, %t; want %+v", line, got, ok, want)
		}
	}
}

func TestDrainFollowsTheLog(t *testing.T) {
	log := Log{Path: filepath.Join(t.TempDir(), "kmsg")}
	defer log.Close()
	if _, err := log.Drain(); !errors.Is(err, fs.ErrNotExist) {
		t.Fatalf("draining a missing log: %v", err)
	}
	file, err := os.Create(log.Path)
	if err != nil {
		t.Fatal(err)
	}
	defer file.Close()
	for _, step := range []struct {
		write string
		want  []Record
	}{
		{"6,0,1,-;Linux\n4,1,1,-;NVRM: Xid (PCI:0000:61:00): 13,\n4,2,1,-;NVRM: Xid (PCI:0000:61:00): 11", []Record{record(1, "0000:61:00", 13)}},
		{"", nil},
		{"9,\n" + string(bytes.Repeat([]byte("x"), 5*bufferSize)), []Record{record(2, "0000:61:00", 119)}},
		{"\n4,4,1,-;NVRM: Xid (PCI:0000:61:00): 79,\n", []Record{record(4, "0000:61:00", 79)}},
	} {
		if _, err := file.WriteString(step.write); err != nil {
			t.Fatal(err)
		}
		got, err := log.Drain()
		if diff := cmp.Diff(step.want, got); diff != "" || err != nil {
			t.Errorf("after %.80q: %v (-want +got):\n%s", step.write, err, diff)
		}
	}
}

// FuzzLog holds that it does not matter where reads end, and that a record
// comes only from the kernel, with an address that can go into a metric's label.
func FuzzLog(f *testing.F) {
	for line := range lines {
		f.Add([]byte(line+"\n"+line+"\n"), uint(len(line)/2))
	}
	fromKernel, address := regexp.MustCompile(`^0*[0-7],`), regexp.MustCompile(`^[0-9a-f]{4,8}:[0-9a-f]{2}:[0-9a-f]{2}$`)
	f.Fuzz(func(t *testing.T, data []byte, cut uint) {
		data = data[:min(len(data), bufferSize)]
		var want []Record
		for line := range bytes.Lines(data) {
			line, complete := bytes.CutSuffix(line, []byte("\n"))
			if r, ok := Parse(line); ok && complete {
				if !fromKernel.Match(line) || !address.MatchString(r.PCI) || r.Code < 0 || r.Sequence+1 == 0 {
					t.Fatalf("Parse(%q) = %+v", line, r)
				}
				want = append(want, r)
			}
		}
		var log Log
		cut %= uint(len(data) + 1)
		if diff := cmp.Diff(want, log.consume(log.consume(nil, data[:cut]), data[cut:])); diff != "" {
			t.Errorf("cut at %d (-want +got):\n%s", cut, diff)
		}
	})
}
