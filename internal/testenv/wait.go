package testenv

import (
	"context"
	"fmt"
	"math"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"k8s.io/apimachinery/pkg/util/wait"
)

// patience is long because it only bounds how long a failure takes, even on a very busy machine.
const patience = 2 * time.Minute

// Eventually waits until check returns nil, and fails the test with its last error if it never does.
func Eventually(t testing.TB, check func() error) {
	t.Helper()
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	backoff := wait.Backoff{Duration: 20 * time.Millisecond, Factor: 1.5, Steps: math.MaxInt, Cap: 300 * time.Millisecond}
	var last error
	timedOut := backoff.DelayFunc().Until(ctx, true, true, func(context.Context) (bool, error) {
		last = check()
		return last == nil, nil
	})
	if timedOut != nil {
		t.Fatalf("after %s: %v", patience, last)
	}
}

// Consistently fails the test if check returns an error at any time during d. A slow machine
// weakens it, but cannot make it fail.
func Consistently(t testing.TB, d time.Duration, check func() error) {
	t.Helper()
	deadline := time.Now().Add(d)
	err := wait.PollUntilContextCancel(context.Background(), 100*time.Millisecond, true, func(context.Context) (bool, error) {
		isLast := time.Now().After(deadline)
		return isLast, check()
	})
	if err != nil {
		t.Fatal(err)
	}
}

// Equal returns an error that shows the difference, if there is one. It suits Eventually.
func Equal[T any](what string, got, want T, options ...cmp.Option) error {
	if diff := cmp.Diff(want, got, options...); diff != "" {
		return fmt.Errorf("%s (-want +got):\n%s", what, diff)
	}
	return nil
}
