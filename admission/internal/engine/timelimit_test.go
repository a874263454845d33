package engine_test

import (
	"slices"
	"testing"
	"time"

	"github.com/gpugate/gpugate/api/v1alpha1"
)

const timeLimit = v1alpha1.ReasonTimeLimit

func runTime(limit string) jobOption { return annotated(v1alpha1.AnnotationRunTime, limit) }

func limiting(byDefault, atMost time.Duration) queueOption {
	return func(s *v1alpha1.QueueSpec) {
		s.RunTime = v1alpha1.RunTime{Default: duration(byDefault), Max: duration(atMost)}
	}
}

func TestWhichTimeLimitHolds(t *testing.T) {
	for name, c := range map[string]struct {
		queue, parent queueOption
		job           []jobOption
		want          time.Duration
	}{
		"none":                          {limiting(0, 0), limiting(0, 0), nil, 0},
		"the annotation":                {limiting(time.Hour, 0), limiting(0, 0), []jobOption{runTime(" 2h ")}, 2 * time.Hour},
		"the deadline":                  {limiting(time.Hour, 0), limiting(0, 0), []jobOption{deadline(3 * time.Hour)}, 3 * time.Hour},
		"a deadline that comes sooner":  {limiting(0, 0), limiting(0, 0), []jobOption{runTime("2h"), deadline(time.Hour)}, time.Hour},
		"the nearest default":           {limiting(time.Hour, 0), limiting(2*time.Hour, 0), nil, time.Hour},
		"the max, for want of any":      {limiting(0, 4*time.Hour), limiting(0, 0), nil, 4 * time.Hour},
		"a parent's max over the job's": {limiting(0, 9*time.Hour), limiting(0, 4*time.Hour), []jobOption{runTime("8h")}, 4 * time.Hour},
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t, queue("org", c.parent), queue("default", under("org"), c.queue))
			w.addNodes(8, nil, "a")
			w.submit("job", 1, c.job...)
			w.expect(admitted, "job")
			var got time.Duration
			if admission := w.ticket("job").Status.Admission; admission.ExpiresAt != nil {
				got = admission.ExpiresAt.Sub(admission.AdmittedAt.Time)
			}
			equal(t, "limit", got, c.want)
		})
	}
}

func TestAJobIsWarnedAndThenHeldAtTheLimitThatItWasAdmittedWith(t *testing.T) {
	w := newWorld(t, queue("default"))
	w.addNodes(8, nil, "a")
	w.submit("job", 8, runTime("1h"))
	w.submit("next", 8)
	w.submit("last", 8)
	w.pass(30 * time.Minute)
	w.edit("job", runTime("9h"))
	w.restart()
	w.pass(29 * time.Minute)
	w.expect(admitted, "job")
	equal(t, "events", w.eventsOf("job"), []string{admitted, v1alpha1.ReasonTimeLimitNear})

	w.pass(2 * time.Minute)
	w.expect(timeLimit, "job")
	w.expect(admitted, "next")
	equal(t, "last reason", w.ticket("job").Status.Evictions.LastReason, timeLimit)
	w.edit("job", annotated(v1alpha1.AnnotationHold, "false"))
	w.edit("next", finished)
	w.expect(admitted, "last")
	w.edit("last", finished)
	w.expect(admitted, "job")
}

func TestARequeuedJobGoesBehindThoseThatWaited(t *testing.T) {
	w := newWorld(t, queue("default", limiting(time.Hour, 0), func(s *v1alpha1.QueueSpec) { s.RunTime.OnExpiry = v1alpha1.ExpiryRequeue }))
	w.addNodes(8, nil, "a")
	for _, name := range []string{"first", "second", "third"} {
		w.submit(name, 8)
	}
	for _, name := range []string{"second", "third", "first"} {
		w.pass(61 * time.Minute)
		w.expect(admitted, name)
	}
}

func TestADeadlineIsLeftToTheJobsControllerUnlessItIsRaised(t *testing.T) {
	w := newWorld(t, queue("default"))
	w.addNodes(8, nil, "a")
	w.submit("kept", 1, deadline(time.Hour))
	w.submit("raised", 1, deadline(time.Hour))
	w.submit("restarted", 1, deadline(time.Hour), func(j *modelJob) { j.outlivesDeadline = true })
	w.settle()
	w.edit("raised", deadline(5*time.Hour))
	w.pass(61 * time.Minute)
	w.expect(v1alpha1.ReasonFinished, "kept")
	w.expect(timeLimit, "raised")
	w.expect(admitted, "restarted")
	w.pass(5 * time.Minute)
	w.expect(timeLimit, "restarted")
}

func TestABadRunTimeIsNamed(t *testing.T) {
	w := newWorld(t, queue("default"))
	for _, text := range []string{"2d", "3600", "-1h", ""} {
		w.submit("job"+text, 1, runTime(text))
		w.expect(invalid, "job"+text)
		w.expectMessage("job"+text, "not a time limit such as")
	}
}

func TestWhereLimitsAreKnownOnlyJobsThatEndInTimePassTheFirst(t *testing.T) {
	w := newWorld(t, queue("default", atMost(16), reservingAfter(24*time.Hour)))
	w.addNodes(8, nil, "a", "b")
	w.submit("running", 8, runTime("1h"))
	w.submit("gang", 8, pods(2), runTime("1h"))
	w.submit("long", 4, runTime("2h"))
	w.submit("endless", 4)
	w.expect(quotaExceeded, "long", "endless")
	w.submit("short", 4, runTime("50m"))
	w.expect(admitted, "short")
	w.pass(61 * time.Minute)
	w.expect(admitted, "gang")
}

func TestTicketsSayWhereAJobStandsAndWhenItStartsAtTheLatest(t *testing.T) {
	w := newWorld(t, queue("default"))
	w.addNodes(8, nil, "a")
	start, waiting := w.now, []string{"second", "third", "unlimited", "last"}
	w.submit("first", 8, runTime("1h"))
	w.submit("second", 8, runTime("2h"))
	w.submit("third", 8, runTime("1h"))
	w.submit("unlimited", 8)
	w.submit("last", 8, runTime("1h"))
	forecasts := func() (positions []int32, hours []int) {
		w.pass(time.Minute)
		for _, name := range waiting {
			status := w.ticket(name).Status
			positions = append(positions, status.Position)
			if latest := status.ExpectedStart.Latest; latest != nil {
				hours = append(hours, int(latest.Sub(start).Hours()))
			}
		}
		return positions, hours
	}
	positions, hours := forecasts()
	equal(t, "positions", positions, []int32{1, 2, 3, 4})
	equal(t, "latest starts", hours, []int{1, 3, 4})

	w.edit("first", finished)
	positions, hours = forecasts()
	equal(t, "positions", positions, []int32{0, 1, 2, 3})
	equal(t, "latest starts", hours, []int{2, 3})
	if w.ticket("third").Status.ExpectedStart.Likely == nil {
		t.Fatal("there is no likely start, though a like job has ended")
	}
}

func TestPositionsAreWrittenAtAFixedRate(t *testing.T) {
	w := newWorld(t, queue("default"))
	w.addNodes(8, nil, "a")
	names := w.submitMany("job", 500, 8)
	w.pass(time.Minute)
	for _, name := range names[1:251] {
		w.deleteJob(name)
	}
	corrected := func() int {
		return len(slices.DeleteFunc(slices.Clone(names[251:]), func(name string) bool { return w.ticket(name).Status.Position > 250 }))
	}
	w.pass(5 * time.Second)
	if got := corrected(); got == 0 || got > 60 {
		t.Fatalf("%d Tickets were corrected in 5 seconds", got)
	}
	equal(t, "the first position", w.ticket(names[251]).Status.Position, 1)
	w.pass(time.Minute)
	equal(t, "corrected Tickets", corrected(), 249)
}
