package controller

import (
	"context"
	"errors"
	"net/http"
	"os"
	"os/exec"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"k8s.io/client-go/rest"

	"github.com/gpugate/gpugate/admission/internal/config"
	"github.com/gpugate/gpugate/admission/internal/engine"
)

type unreachable struct{}

func (unreachable) RoundTrip(*http.Request) (*http.Response, error) {
	return nil, errors.New("there is no cluster")
}

// newIdleController has no objects, and opens no connection, which would stop a fake clock.
func newIdleController(t *testing.T) *Controller {
	c, err := New(&rest.Config{Transport: unreachable{}}, Options{Config: &config.Config{Dispatch: config.Dispatch{Enabled: new(false)}}})
	if err != nil {
		t.Fatal(err)
	}
	return c
}

func TestAPanicEndsTheProcess(t *testing.T) {
	const variable = "GPUGATE_TEST_PANIC_IN"
	panics := map[string]func(){
		"the decision loop": func() {
			c := newIdleController(t)
			// The second update is applied after the first decision, when the writers run.
			c.updates.add(func(*engine.Engine) { c.updates.add(func(*engine.Engine) { panic("on purpose") }) })
			_ = c.run(t.Context(), engine.New(engine.DefaultOptions))
		},
		"a writer": func() {
			queue := newFairWorkQueue[jobKey]("test", 2)
			queue.Add(jobKey{})
			_ = queue.run(t.Context(), func(context.Context, jobKey) error { panic("on purpose") })
		},
	}
	if where := os.Getenv(variable); where != "" {
		panics[where]()
		return
	}
	for where := range panics {
		cmd := exec.Command(os.Args[0], "-test.run=^"+t.Name()+"$", "-test.timeout=1m")
		cmd.Env = append(os.Environ(), variable+"="+where)
		out, err := cmd.CombinedOutput()
		if err == nil || !strings.Contains(string(out), "panic: on purpose") {
			t.Errorf("after a panic in %s the process ended with %v:\n%s", where, err, out)
		}
	}
}

func TestLivenessFailsOnlyWhileTheLoopIsStuck(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := newIdleController(t)
		expectAfterALongTime := func(state string, live bool) {
			t.Helper()
			time.Sleep(livenessTimeout + maxDecisionInterval)
			if err := c.CheckLiveness(nil); (err == nil) != live {
				t.Errorf("%s: the check returned %v", state, err)
			}
		}
		expectAfterALongTime("standby", true)

		go func() { _ = c.run(t.Context(), engine.New(engine.DefaultOptions)) }()
		expectAfterALongTime("idle", true)

		resume := make(chan struct{})
		c.updates.add(func(*engine.Engine) { <-resume })
		expectAfterALongTime("stuck", false)

		close(resume)
		expectAfterALongTime("resumed", true)
	})
}
