package engine

import (
	"cmp"
	"context"
	"math"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/gpugate/gpugate/api/v1alpha1"
)

const (
	// writesPerForecast bounds the Tickets that are written only for a position or an estimate.
	writesPerForecast = 16
	// pausePerStep keeps forecasts to about a fiftieth of the engine's time.
	pausePerStep = 50 * time.Microsecond
	// maxForecastDelay is how long a forecast waits for a moment at which no cycle is due.
	maxForecastDelay = 10 * time.Second
	// handOver is how long a job's pods take to go after its limit, with the default grace period.
	handOver = 45 * time.Second
	// A position may be off by a 32nd, so the first 32 are exact. A start may be off by a
	// fifth of the wait until then, or by a minute.
	positionTolerance, startTolerance = 1.0 / 32, 1.0 / 5
)

// forecaster keeps the position and the expected start on the Tickets of waiting jobs.
type forecaster struct {
	*state
	// dueSince is set while a forecast gives way to cycles.
	notBefore, dueSince time.Time
	// cycles is the trigger's count at the last forecast, and stale are the writes that it has left.
	cycles uint64
	stale  []estimate
}

// estimate is what a Ticket should say.
type estimate struct {
	job   *jobState
	start v1alpha1.ExpectedStart
	// error is how far off the Ticket is, in tolerances.
	error float64
}

// setPosition corrects a Ticket that is being written anyway.
func (f *forecaster) setPosition(job *jobState) {
	if f.options.ForecastInterval > 0 && f.pending.Has(job) && !job.isAdmitted() {
		job.ticket.SetPosition(f.pending.Place(job))
	}
}

// refresh updates the Tickets that are furthest off, if that is due. It returns when to call it again, or zero.
func (f *forecaster) refresh(ctx context.Context, isBusy bool) time.Time {
	if f.options.ForecastInterval == 0 || f.pending.Len() == 0 || f.cycles == f.trigger.cycles && len(f.stale) == 0 {
		return time.Time{}
	}
	if f.now.Before(f.notBefore) {
		return f.notBefore
	}
	f.dueSince = earliest(f.dueSince, f.now)
	if isBusy && f.now.Before(f.dueSince.Add(maxForecastDelay)) {
		return f.now
	}
	f.dueSince = time.Time{}

	var steps int
	if f.cycles != f.trigger.cycles {
		f.cycles = f.trigger.cycles
		f.stale, steps = f.findStale(ctx)
	}
	count := min(len(f.stale), writesPerForecast)
	for _, e := range f.stale[:count] {
		if f.pending.Has(e.job) {
			e.job.ticket.SetExpectedStart(e.start)
			f.setPosition(e.job)
		}
	}
	f.stale = f.stale[count:]
	f.notBefore = f.now.Add(max(f.options.ForecastInterval, time.Duration(steps)*pausePerStep))
	if len(f.stale) == 0 {
		return time.Time{}
	}
	return f.notBefore
}

func (f *forecaster) findStale(ctx context.Context) (stale []estimate, steps int) {
	likelyStarts, likelySteps := f.playForward(ctx, f.likelyEnd)
	latestStarts, latestSteps := f.playForward(ctx, latestEnd)
	for _, queue := range f.tree.Queues() {
		line := slices.DeleteFunc(f.pending.InOrder(queue.Name), func(job *jobState) bool { return job.evaluation() == evaluateOnly })
		for i, job := range line {
			if job.isAdmitted() || job.ticket.Verdict() == nil {
				continue
			}
			likely, latest := likelyStarts[job], latestStarts[job]
			// Under ShortFirst any later job may go ahead, until this one starves.
			if at, _ := f.pending.Get(job); at.Rank.Size > 0 {
				latest = time.Time{}
			}
			if !latest.IsZero() {
				latest = latest.Add(handOver)
			}
			e := estimate{job: job, start: v1alpha1.ExpectedStart{Latest: timeOrNil(latest)}}
			if !likely.IsZero() {
				e.start.Likely = timeOrNil(earliest(likely, latest))
			}
			shown := job.ticket.Status()
			e.error = max(
				math.Abs(float64(int(shown.Position)-(i+1)))/(float64(i+1)*positionTolerance),
				f.errorOf(shown.ExpectedStart.Likely, e.start.Likely),
				f.errorOf(shown.ExpectedStart.Latest, e.start.Latest),
			)
			if e.error >= 1 {
				stale = append(stale, e)
			}
		}
	}
	slices.SortStableFunc(stale, func(a, b estimate) int { return cmp.Compare(b.error, a.error) })
	return stale, likelySteps + latestSteps + f.pending.Len()
}

func (f *forecaster) errorOf(shown, right *metav1.Time) float64 {
	switch {
	case shown == nil && right == nil:
		return 0
	case shown == nil || right == nil:
		return 1
	default:
		return right.Sub(shown.Time).Abs().Seconds() / max(right.Sub(f.now).Seconds()*startTolerance, time.Minute.Seconds())
	}
}

func latestEnd(job *jobState, start time.Time) time.Time {
	if job.isAdmitted() || job.limit == 0 {
		return job.endsBy()
	}
	return start.Add(job.limit)
}

// likelyEnd gives a job that has outlasted its like twice as long, again and again.
func (f *forecaster) likelyEnd(job *jobState, start time.Time) time.Time {
	queue := f.tree.Queue(job.ticket.Queue())
	if queue == nil || job.object == nil || job.object.Endless {
		return latestEnd(job, start)
	}
	runTime := f.histories.of(queue).RunTime(job.group())
	if runTime == 0 {
		return time.Time{}
	}
	for !start.Add(runTime).After(f.now) && runTime < math.MaxInt64/2 {
		runTime *= 2
	}
	return earliest(start.Add(runTime), latestEnd(job, start))
}

// timeOrNil rounds up to the second, which is all that a Ticket keeps.
func timeOrNil(t time.Time) *metav1.Time {
	if t.IsZero() {
		return nil
	}
	return new(metav1.NewTime(t.Add(time.Second - 1).Truncate(time.Second)))
}
