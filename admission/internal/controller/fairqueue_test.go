package controller

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/controller/priorityqueue"
)

// queueUnderTest runs a fair work queue in a synctest bubble.
type queueUnderTest struct {
	*workQueue[jobKey]
	mu      sync.Mutex
	started []jobKey
}

func startQueue(t *testing.T, workers int, sync func(context.Context, jobKey) error) *queueUnderTest {
	q := &queueUnderTest{workQueue: newFairWorkQueue[jobKey]("test", workers)}
	go func() {
		err := q.run(t.Context(), func(ctx context.Context, key jobKey) error {
			q.mu.Lock()
			q.started = append(q.started, key)
			q.mu.Unlock()
			return sync(ctx, key)
		})
		if err != nil {
			t.Error(err)
		}
	}()
	return q
}

// add adds the key, and returns once the workers can do no more.
func (q *queueUnderTest) add(namespace string, uid, priority int) {
	q.AddWithOpts(priorityqueue.AddOpts{Priority: &priority}, jobKey{namespace, types.UID(fmt.Sprint(uid))})
	synctest.Wait()
}

func (q *queueUnderTest) startedIn(namespace string) (uids []types.UID) {
	synctest.Wait()
	q.mu.Lock()
	defer q.mu.Unlock()
	for _, key := range q.started {
		if key.Namespace == namespace {
			uids = append(uids, key.UID)
		}
	}
	return uids
}

func TestNamespacesThatHangLeaveWorkersForOthers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const hanging, keys = 8, 200
		recovered := make(chan struct{})
		q := startQueue(t, jobWorkers, func(_ context.Context, key jobKey) error {
			if key.Namespace != "healthy" {
				<-recovered
			}
			return nil
		})
		for i := range hanging * keys {
			q.add(fmt.Sprint("hanging-", i/keys), i, 2)
		}
		for i := range keys {
			q.add("healthy", i, 0)
		}
		if got := len(q.startedIn("healthy")); got != keys {
			t.Errorf("%d of the healthy namespace's %d keys were synced", got, keys)
		}
		if got := len(q.startedIn("hanging-0")); got != jobWorkers/4 {
			t.Errorf("the first namespace has %d of %d workers, want a quarter", got, jobWorkers)
		}

		close(recovered)
		for i := range hanging {
			if got := len(q.startedIn(fmt.Sprint("hanging-", i))); got != keys {
				t.Errorf("namespace %d had %d syncs for %d keys", i, got, keys)
			}
		}
	})
}

func TestHeldKeysGoByPriorityAndThenByAge(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		recovered := make(chan struct{})
		q := startQueue(t, 2, func(context.Context, jobKey) error {
			<-recovered
			return nil
		})
		for uid, priority := range []int{0, 0, 0, 1, 2, 1} {
			q.add("team", uid, priority)
		}
		q.add("team", 2, 2)
		q.add("team", 3, 0)
		close(recovered)
		if got, want := q.startedIn("team"), []types.UID{"0", "4", "2", "3", "5", "1"}; !slices.Equal(got, want) {
			t.Errorf("got the order %v, want %v", got, want)
		}
	})
}

func TestASyncThatHangsIsEndedAndRetried(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q := startQueue(t, 1, func(ctx context.Context, _ jobKey) error {
			<-ctx.Done()
			return errors.New("no answer")
		})
		q.add("team", 0, 0)
		time.Sleep(syncTimeout + time.Second)
		if got := len(q.startedIn("team")); got != 2 {
			t.Errorf("got %d tries, want 2", got)
		}
	})
}
