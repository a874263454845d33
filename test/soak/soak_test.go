// Package soak runs seeded churn on a real control plane while it breaks things, and checks
// gpugate's promises at every revision of the cluster. `make soak` runs it.
package soak

import (
	"flag"
	"maps"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/gpugate/gpugate/internal/testenv"
	"github.com/gpugate/gpugate/sandbox"
)

var (
	kills      = flag.Int("soak.kills", 0, "how often to kill the controller; 0 skips the soak")
	seed       = flag.Uint64("soak.seed", 1, "seed of the churn and the faults")
	controller = flag.String("soak.controller", "", "gpugate binary to run, such as one built with the race detector")
	logDir     = flag.String("soak.logs", "", "directory that keeps the journal and the controllers' log")
)

// killsPerRound is how many kills lie between two checks that the cluster comes to rest.
const killsPerRound = 20

func TestMain(m *testing.M) { testenv.Main(m, sandbox.Options{}) }

type soak struct {
	*testenv.Cluster
	t        *testing.T
	random   *rand.Rand
	journal  *journal
	history  *history
	proxy    *proxy
	replicas *replicas
	churn    *churn
	injected map[string]int
}

func TestSoak(t *testing.T) {
	if *kills == 0 {
		t.Skip("set -soak.kills, or run `make soak`")
	}
	t.Logf("seed %d", *seed)
	s := newSoak(t)
	for done := 0; done < *kills; done += killsPerRound {
		s.round(min(killsPerRound, *kills-done))
		s.waitFor(s.atRest)
		t.Logf("at rest after %d kills", min(done+killsPerRound, *kills))
	}
	s.churn.deleteEndlessJobs()
	s.waitFor(s.drained)
	s.checkToTheEnd()

	for _, name := range slices.Sorted(maps.Keys(s.injected)) {
		t.Logf("%5d × %s", s.injected[name], name)
	}
	seen := s.history.totals()
	t.Logf("checked %+v", seen)
	if seen.Admissions == 0 || seen.Releases == 0 || seen.Placeholders == 0 || seen.Lifts == 0 {
		t.Error("the run did not exercise every promise")
	}
}

func newSoak(t *testing.T) *soak {
	// Served by etcd itself, a watch resumes after a restart of the API server and misses nothing.
	c := testenv.Start(t, sandbox.Options{Flags: map[string][]string{"kube-apiserver": {"--watch-cache=false"}}})
	s := &soak{Cluster: c, t: t, random: rand.New(rand.NewPCG(*seed, 0)), injected: map[string]int{}}
	s.journal = newJournal(t, *logDir)
	s.history = watchHistory(t, c, s.journal)
	s.churn = newChurn(t, c, s.journal, rand.New(rand.NewPCG(*seed, 1)))
	s.proxy = newProxy(t, c)
	s.replicas = newReplicas(t, s.proxy, s.journal)
	s.replicas.start()
	return s
}

// round kills the controller n times under churn, and brings on every other fault in between.
func (s *soak) round(n int) {
	stop := s.churn.start()
	defer stop()

	var before []fault
	for _, f := range faults {
		for range max(1, f.perRound*n/killsPerRound) {
			before = append(before, f)
		}
	}
	slots := make([][]fault, n)
	for _, f := range before {
		i := s.random.IntN(n)
		slots[i] = append(slots[i], f)
	}
	for _, slot := range slots {
		s.random.Shuffle(len(slot), func(i, j int) { slot[i], slot[j] = slot[j], slot[i] })
		for _, f := range append(slot, fault{name: "kill the controller", inject: (*soak).kill}) {
			s.journal.note("FAULT %s", f.name)
			s.injected[f.name]++
			f.inject(s)
			s.failOnViolation()
		}
	}
}

func (s *soak) failOnViolation() {
	s.t.Helper()
	for _, err := range []error{s.history.violation(), s.replicas.crashed(), s.Err()} {
		if err != nil {
			s.t.Fatalf("seed %d: %v", *seed, err)
		}
	}
}

func (s *soak) waitFor(check func() error) {
	s.t.Helper()
	testenv.Eventually(s.t, func() error {
		s.failOnViolation()
		return check()
	})
}

func (s *soak) must(err error) {
	s.t.Helper()
	if err != nil {
		s.t.Fatal(err)
	}
}

// upTo returns a random duration.
func (s *soak) upTo(limit time.Duration) time.Duration {
	return time.Duration(s.random.Int64N(int64(limit)))
}
