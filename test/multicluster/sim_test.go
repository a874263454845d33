package multicluster

import (
	"os/exec"
	"strings"
	"testing"

	"github.com/gpugate/gpugate/internal/testenv"
)

func TestSimShowsAnEviction(t *testing.T) {
	testenv.SkipIfShort(t)
	testenv.Binary(t, "gpugate")
	out, err := exec.CommandContext(t.Context(), testenv.Binary(t, "gpugate-sim"), "multi-cluster").CombinedOutput()
	t.Logf("%s", out)
	if err != nil {
		t.Fatal(err)
	}
	rest := string(out)
	for _, line := range []string{"Admitted: worker east", "Preempted: worker east", "Admitted: worker west", "Finished", "OK:"} {
		var found bool
		if _, rest, found = strings.Cut(rest, line); !found {
			t.Fatalf("%q is missing, or out of order", line)
		}
	}
}
