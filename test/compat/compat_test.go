// Package compat checks that what the last release offered is still there. Each file in
// testdata lists one part of it, a fact on each line. A fact may be added, but none may go.
package compat

import (
	"flag"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/gpugate/gpugate/internal/testenv"
	"github.com/gpugate/gpugate/sandbox"
)

const root = "../.."

var release = flag.Bool("compat.release", false, "once the checks pass, make today's facts the baseline")

func TestMain(m *testing.M) { testenv.Main(m, sandbox.Options{}) }

func TestNothingOfTheLastReleaseIsGone(t *testing.T) {
	for name, collect := range map[string]func(*testing.T) []string{
		"go-api": goAPI, "commands": commands, "crds": crdFields, "values": chartValues, "metrics": metrics,
	} {
		t.Run(name, func(t *testing.T) {
			path := filepath.Join("testdata", name+".txt")
			baseline, err := os.ReadFile(path)
			check(t, err)
			facts := sets.New(collect(t)...)
			for line := range strings.Lines(string(baseline)) {
				if fact := strings.TrimSpace(line); !facts.Has(fact) {
					t.Errorf("the last release had this, which is gone or has changed: %s", fact)
				}
			}
			if *release && !t.Failed() {
				check(t, os.WriteFile(path, []byte(strings.Join(sets.List(facts), "\n")+"\n"), 0o644))
			}
		})
	}
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
