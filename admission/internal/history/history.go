// Package history remembers what each Queue has borrowed, and how long its jobs ran. It
// works on the form that a Queue's status stores, so a restart changes no answer.
package history

import (
	"math"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/gpugate/gpugate/api/v1alpha1"
)

const (
	// maxGroups is the CRD's bound. The group that has been quiet for longest is forgotten.
	maxGroups = 64
	// A mean follows about so many of the latest jobs.
	groupMemory, queueMemory = 16, 256
)

// Queue is one Queue's history. Its methods never modify what it points to, so a copy is safe to keep.
type Queue v1alpha1.QueueHistory

// PastUse returns the average of what the queue has borrowed, in thousandths of a device.
func (q *Queue) PastUse(now time.Time, halfLife time.Duration) float64 {
	use := q.Borrowed
	if use == nil || halfLife <= 0 {
		return 0
	}
	remains := math.Exp2(-max(0, now.Sub(use.At.Time).Seconds()) / halfLife.Seconds())
	return 1000 * max(0, remains*use.Average.AsApproximateFloat64()+(1-remains)*use.Current.AsApproximateFloat64())
}

// SetBorrowed records what the queue borrows from now on, in thousandths of a device.
func (q *Queue) SetBorrowed(amount int64, now time.Time, halfLife time.Duration) {
	if q.Borrowed == nil && amount == 0 || q.Borrowed != nil && q.Borrowed.Current.MilliValue() == amount {
		return
	}
	now = now.Truncate(time.Second)
	// Thousandths would lose the small steps of a busy queue with a long half-life.
	average := resource.NewScaledQuantity(int64(min(1000*q.PastUse(now, halfLife), 1<<60)), resource.Micro)
	q.Borrowed = &v1alpha1.PastUse{At: metav1.NewTime(now), Average: *average, Current: *resource.NewMilliQuantity(amount, resource.DecimalSI)}
}

// AddRun records that a job of a group ran for so long.
func (q *Queue) AddRun(key string, ran time.Duration) {
	group := v1alpha1.RunTimes{Key: key}
	others := slices.Clone(q.RunTimes)
	if i := q.find(key); i >= 0 {
		group = others[i]
		others = slices.Delete(others, i, i+1)
	}
	q.RunTimes = slices.Insert(others[:min(len(others), maxGroups-1)], 0, withRun(group, ran, groupMemory))
	q.All = withRun(q.All, ran, queueMemory)
}

func (q *Queue) find(key string) int {
	return slices.IndexFunc(q.RunTimes, func(group v1alpha1.RunTimes) bool { return group.Key == key })
}

func withRun(r v1alpha1.RunTimes, ran time.Duration, memory int32) v1alpha1.RunTimes {
	r.Count = min(max(r.Count, 0), math.MaxInt32-1) + 1
	weight := 1 / float64(min(r.Count, memory))
	seconds := min(max(ran.Seconds(), 1), math.MaxInt32/2)
	r.MeanSeconds = int32(math.Round((1-weight)*float64(r.MeanSeconds) + weight*seconds))
	r.RMSSeconds = int32(math.Round(math.Sqrt((1-weight)*square(r.RMSSeconds) + weight*seconds*seconds)))
	return r
}

func square(n int32) float64 { return float64(n) * float64(n) }

// RunTime returns the mean run time of a group, or else of the whole queue, or zero if no job has ended.
func (q *Queue) RunTime(key string) time.Duration {
	seconds := q.All.MeanSeconds
	if i := q.find(key); i >= 0 {
		seconds = q.RunTimes[i].MeanSeconds
	}
	return time.Duration(max(0, seconds)) * time.Second
}

// TypicalRunTime returns the run time of the job that is found on a busy GPU, or zero if no
// job has ended. Long jobs are found there more often, so a few of them outweigh many short ones.
func (q *Queue) TypicalRunTime() time.Duration {
	if q.All.MeanSeconds <= 0 {
		return 0
	}
	return time.Duration(min(square(q.All.RMSSeconds)/float64(q.All.MeanSeconds), math.MaxInt32)) * time.Second
}
