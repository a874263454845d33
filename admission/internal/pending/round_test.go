package pending_test

import (
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/gpugate/gpugate/admission/internal/pending"
	"github.com/gpugate/gpugate/admission/internal/quota"
	"github.com/gpugate/gpugate/api/v1alpha1"
)

// fixture has the queues a (with the children a1 and a2) and b. a and a1 are guaranteed 2 GPUs.
type fixture struct {
	*pending.Queues[string, struct{}]
	tree   *quota.Tree
	ledger *quota.Ledger
}

func newFixture() *fixture {
	guarantee := []v1alpha1.Quota{{Resource: "nvidia.com/gpu", Min: new(resource.MustParse("2"))}}
	queues := map[string]*v1alpha1.Queue{}
	for name, spec := range map[string]v1alpha1.QueueSpec{"a": {Quotas: guarantee}, "a1": {Parent: "a", Quotas: guarantee}, "a2": {Parent: "a"}, "b": {}} {
		queues[name] = &v1alpha1.Queue{ObjectMeta: metav1.ObjectMeta{Name: name}, Spec: spec}
	}
	return &fixture{pending.NewQueues[string, struct{}](), quota.NewTree(queues, nil), quota.NewLedger()}
}

// add queues jobs that are named QUEUE/CLASS/ANYTHING, oldest first.
func (f *fixture) add(rank pending.Rank, jobs ...string) {
	for _, job := range jobs {
		parts := strings.Split(job, "/")
		rank.QueuedAt = time.Unix(int64(f.Len()), 0)
		f.Put(job, pending.Position{Queue: parts[0], Class: parts[1], Rank: rank})
	}
}

func (f *fixture) oneGPU(job string) *quota.Charge {
	usage := v1alpha1.Usage{Resources: corev1.ResourceList{"nvidia.com/gpu": resource.MustParse("1")}}
	return &quota.Charge{Path: f.tree.Queue(strings.Split(job, "/")[0]).Path, Items: []quota.Item{{Pods: 1, Usage: usage}}}
}

// expect runs a round that admits every job but those of the class "big".
func (f *fixture) expect(t *testing.T, want ...string) {
	t.Helper()
	var got []string
	judge := func(queue *quota.Queue, job string) quota.Standing { return f.ledger.Standing(queue, f.oneGPU(job), 0) }
	for round := f.NewRound(f.tree, judge); !round.Done(); {
		job, _ := round.Head()
		got = append(got, job)
		fits := !strings.Contains(job, "/big/")
		if fits {
			f.ledger.Add(f.oneGPU(job))
		}
		round.Advance(!fits)
	}
	if !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}

func TestOrderWithinAQueue(t *testing.T) {
	f := newFixture()
	f.add(pending.Rank{}, "b/x/old", "b/y/new", "b/x/gone")
	f.add(pending.Rank{Priority: 1}, "b/x/high")
	f.add(pending.Rank{Urgency: pending.Recovering, Priority: -1}, "b/z/recovering")
	f.Remove("b/x/gone")
	f.expect(t, "b/z/recovering", "b/x/high", "b/x/old", "b/y/new")
}

func TestAClassThatCannotRunTakesOneTurn(t *testing.T) {
	f := newFixture()
	f.add(pending.Rank{}, "b/big/1", "b/big/2", "b/small/1", "b/big/3")
	f.expect(t, "b/big/1", "b/small/1")
}

func TestEachLevelOfTheTreeHasItsOwnWinner(t *testing.T) {
	f := newFixture()
	f.add(pending.Rank{}, "b/x/1", "b/x/2", "a2/x/1", "a2/x/2", "a1/x/1")
	// a2's first job still has the guarantee of its parent, and its second does not.
	f.expect(t, "a1/x/1", "a2/x/1", "b/x/1", "a2/x/2", "b/x/2")
}

func TestClassesThatAreLeftOutGetNoTurnUnlessRestored(t *testing.T) {
	for restore, want := range map[bool][]string{
		false: {"b/asleep/1", "a2/x/1", "a2/x/2"},
		true:  {"b/asleep/1", "a2/x/1", "b/asleep-too/1", "a2/x/2"},
	} {
		f := newFixture()
		f.add(pending.Rank{}, "b/asleep/1", "b/asleep-too/1", "a2/x/1", "a2/x/2")
		round := f.NewRound(f.tree, func(*quota.Queue, string) quota.Standing { return quota.Standing{} })
		var got []string
		for !round.Done() {
			job, _ := round.Head()
			got = append(got, job)
			round.LeaveOutLast(func(job string, _ *pending.Class[string, struct{}]) bool { return strings.Contains(job, "asleep") })
			round.Advance(false)
			if restore && job == "a2/x/1" {
				round.Restore()
			}
		}
		if !slices.Equal(got, want) {
			t.Errorf("got %v, want %v", got, want)
		}
	}
}
