package engine_test

import (
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/gpugate/gpugate/admission/internal/engine"
)

var (
	update    = flag.Bool("update", false, "record the engine's decisions anew")
	histories = flag.Int("histories", 12, "how many seeded histories to record or compare")
)

// TestRecordedHistories shows every change in what the engine decides. After one that
// is meant, run it with -update and read the difference.
func TestRecordedHistories(t *testing.T) {
	for name, play := range map[string]func(*testing.T, dice, *strings.Builder){"local": playLocal, "kueue": playKueue} {
		t.Run(name, func(t *testing.T) {
			var got strings.Builder
			for seed := range uint64(*histories) {
				fmt.Fprintln(&got, "# seed", seed)
				random := rand.New(rand.NewPCG(seed, 0))
				play(t, func(low, high int) int { return low + random.IntN(high-low+1) }, &got)
			}
			path := filepath.Join("testdata", name+"-histories.txt")
			if *update {
				if err := os.WriteFile(path, []byte(got.String()), 0o644); err != nil {
					t.Fatal(err)
				}
			}
			want, err := os.ReadFile(path)
			if err != nil {
				t.Fatal(err)
			}
			equal(t, "decisions", strings.Split(got.String(), "\n"), strings.Split(string(want), "\n"))
		})
	}
}

// record writes a line whenever a job's reason, nodes or scale-up change.
func (w *world) record(to *strings.Builder) {
	start, check, last := w.now, w.onDecision, map[string]string{}
	w.onDecision = func(intents []engine.Intent) {
		if check != nil {
			check(intents)
		}
		for _, intent := range intents {
			name, status := intent.Ticket.Spec.JobRef.Name, intent.Ticket.Status
			line := verdictOf(intent.Ticket).Reason
			for _, assignment := range assignmentsOf(intent.Ticket) {
				line += " " + assignment.Node
			}
			if scaleUp := status.ScaleUp; scaleUp != nil && scaleUp.Since != nil {
				line += fmt.Sprintf(" pool=%q %d/%d/%d", scaleUp.Pool, scaleUp.Asked, scaleUp.Joined, scaleUp.Ready)
			}
			if status.Reserving {
				line += " reserving"
			}
			if status.Preempting {
				line += " preempting"
			}
			if line != last[name] {
				fmt.Fprintln(to, w.now.Sub(start), name, line)
				last[name] = line
			}
		}
	}
}

func playLocal(t *testing.T, roll dice, to *strings.Builder) {
	m := newModel(t, roll)
	m.record(to)
	actions := m.actions()
	names := slices.Sorted(maps.Keys(actions))
	for range 50 {
		actions[pick(roll, names...)]()
		m.takeSomeSteps()
	}
}

// playKueue plays a Kueue that gives its 16 GPUs to whatever is released.
func playKueue(t *testing.T, roll dice, to *strings.Builder) {
	k := newKueue(t)
	k.record(to)
	for step := range 30 {
		name := fmt.Sprint("workload-", roll(0, 4))
		w := k.workloads[name]
		switch action := roll(0, 9); {
		case action == 0:
			k.addNodes(fmt.Sprint("node-", step))
		case action == 1:
			k.restart()
		case action == 2:
			k.pass(time.Duration(roll(1, 150)) * time.Second)
		case w == nil:
			k.create(name, func(w *modelWorkload) { w.gated = action > 4 })
		case !w.quotaSince.IsZero():
			k.stop(name)
		case len(assignmentsOf(k.ticketOf(name))) > 0:
			k.start(name, assignmentsOf(k.ticketOf(name))[0].Node)
		}
		k.settle()
	}
}
