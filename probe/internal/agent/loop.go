package agent

import (
	"context"
	"log/slog"
	"reflect"
	"slices"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"
	resourcev1client "k8s.io/client-go/kubernetes/typed/resource/v1"

	"github.com/gpugate/gpugate/internal/gpureport"
	"github.com/gpugate/gpugate/probe/internal/driver"
	"github.com/gpugate/gpugate/probe/internal/health"
	"github.com/gpugate/gpugate/probe/internal/kmsg"
	"github.com/gpugate/gpugate/probe/internal/state"
)

const (
	// tick is how often the loop reads the kernel log and looks for a request to clear.
	tick = time.Second
	// labelGrace is how long a starting probe waits for its Node before it checks
	// without. Where the API server is up, that keeps it from opening NVML during a pause.
	labelGrace = 2 * time.Second
	// stalledAfter is how long a loop that never waits for NVML or the API may be silent.
	stalledAfter = 2 * time.Minute
	// A result on disk is renewed every resultRenewal, and is void after resultLifetime.
	resultRenewal  = 15 * time.Second
	resultLifetime = stalledAfter
	// xidRecoveryActionChanged says that NVML has a new answer.
	xidRecoveryActionChanged = 154
)

// loop owns the probe's state. Only the check in flight runs beside it.
type loop struct {
	Options
	view      *nodeView
	report    *reporter
	publisher *publisher
	resources resourcev1client.ResourceV1Interface
	inspector driver.Inspector
	log       kmsg.Log
	wake      signal
	lastBeat  atomic.Pointer[time.Time]

	memory, savedMemory state.Memory
	savedResult         state.Result
	logError            string
	// hasMemory tells whether the state directory held a memory of any boot.
	hasMemory bool
	// node is nil until the Node has been seen.
	node *corev1.Node
	// rebooted is set while the Node may hold a True from before this boot.
	rebooted bool

	// latest is nil until a check has ended, and again after discardChecks.
	latest    *inspection
	inFlight  chan inspection
	outdated  bool // The check in flight began before discardChecks.
	nextCheck time.Time
}

type inspection struct {
	health.Observation
	advertised bool
}

func (l *loop) beat() { l.lastBeat.Store(new(time.Now())) }

func (l *loop) alive() bool { return time.Since(*l.lastBeat.Load()) < stalledAfter }

func (l *loop) run(ctx context.Context) {
	defer l.log.Close()
	l.recall()
	select {
	case <-l.wake:
	case <-time.After(labelGrace):
	case <-ctx.Done():
	}
	for ; ctx.Err() == nil; l.beat() {
		l.step(ctx)
		sleep := tick
		if until := time.Until(l.nextCheck); until > 0 {
			sleep = min(sleep, until)
		}
		select {
		case <-time.After(sleep):
		case <-l.wake:
		case result := <-l.inFlight:
			l.inFlight = nil
			// A check that shutdown cut short says nothing about the GPUs.
			if ctx.Err() == nil {
				l.finishCheck(result)
			}
		case <-ctx.Done():
		}
	}
	if l.inFlight != nil {
		<-l.inFlight
	}
}

// recall picks up where the last probe in this boot left off.
func (l *loop) recall() {
	var err error
	l.memory, l.hasMemory, err = l.StateDir.Memory(l.BootID)
	if err != nil {
		slog.Error("Starting with no memory; the kernel log will be replayed", "err", err)
	}
}

// followNode takes in the latest state of the Node, if it has been seen.
func (l *loop) followNode() {
	node := l.view.get()
	if node == nil {
		return
	}
	if l.node == nil {
		l.meet(node)
	}
	l.node = node
	pause, paused := health.Paused(node.Labels)
	l.memory.Pause = pause
	if layout := health.MIGLayout(node.Labels); paused || layout != l.memory.MIGLayout {
		// With a new driver or a new layout, the node starts up anew.
		l.memory.Started = false
		l.memory.MIGLayout = layout
		l.discardChecks()
	}
}

// meet learns from the first sight of the Node what came before this probe.
func (l *loop) meet(node *corev1.Node) {
	if l.Health.Policies[health.CheckAdvertised] != health.Off {
		l.discardChecks() // They could not ask what is advertised.
	}
	if conditionOf(node).Status != corev1.ConditionTrue {
		return
	}
	if !l.hasMemory {
		// With no memory at all, only the Node shows that start-up is over.
		l.memory.Started = true
		l.memory.MIGLayout = health.MIGLayout(node.Labels)
	}
	l.rebooted = !l.memory.Started
}

func (l *loop) step(ctx context.Context) {
	l.followNode()
	// A clear covers the faults that the operator could have seen, so it comes before the log.
	if l.StateDir.TakeClearRequest() {
		l.clearFaults()
	}
	l.readKernelLog()

	verdict := l.memory.Pause
	paused := verdict.Status != ""
	if !paused {
		verdict = l.judge()
	}
	if verdict.Status == health.Ready && !l.memory.Started && l.node != nil {
		l.memory.Started = true
		l.nextCheck = time.Now().Add(l.Interval)
	}
	if !paused && l.inFlight == nil && !time.Now().Before(l.nextCheck) {
		l.startCheck(ctx)
	}

	l.saveMemory()
	if verdict.Status != "" {
		l.announce(verdict)
	}
}

func (l *loop) announce(verdict health.Verdict) {
	l.report.verdict(verdict)
	// Only the Node says which MIG layout to wait for, so a start-up cannot end without it.
	if verdict.Status != health.Ready || l.memory.Started {
		l.saveResult(verdict)
	}
	if l.node != nil {
		l.publisher.set(verdict)
	}
}

func (l *loop) clearFaults() {
	slog.Info("Clearing remembered faults", "xids", l.memory.Xids, "sxids", l.memory.SXids)
	l.report.event(corev1.EventTypeNormal, "FaultsCleared", "an operator cleared the remembered Xids and missing GPUs")
	l.memory.History = health.History{Started: l.memory.Started, MIGLayout: l.memory.MIGLayout}
	l.discardChecks()
}

// judge returns the zero verdict while there is nothing new to say: a restart
// must neither claim health nor take it back.
func (l *loop) judge() health.Verdict {
	facts := health.Facts{History: l.memory.History, KernelLogError: l.logError}
	if l.latest != nil {
		facts.Observation = l.latest.Observation
		if l.node != nil {
			facts.Node = &health.Node{Labels: l.node.Labels, AdvertisesGPUs: l.latest.advertised}
		}
		return health.Judge(l.Health, facts)
	}
	// A fatal Xid needs no check, which may well hang on that GPU. But it would
	// fail the whole node, so a report that names the Xid's GPU waits for the check.
	if verdict, fatal := health.JudgeXids(l.Health, facts); fatal && !l.hasReported(verdict) {
		return verdict
	}
	if l.rebooted {
		return health.Undecided("NodeRebooted", "the GPUs have not been checked since the node rebooted")
	}
	return health.Verdict{}
}

// hasReported tells whether the Node already names the GPUs that a verdict has as failed.
func (l *loop) hasReported(verdict health.Verdict) bool {
	if l.node == nil || len(verdict.Report.Failed) == 0 {
		return false
	}
	reported := gpureport.Failed(l.node)
	return !slices.ContainsFunc(verdict.Report.Failed, func(f gpureport.Failure) bool {
		_, found := gpureport.Find(reported, f.GPU)
		return !found
	})
}

func (l *loop) readKernelLog() {
	records, err := l.log.Drain()
	l.logError = ""
	if err != nil {
		l.logError = err.Error()
	}
	for _, record := range l.memory.Record(l.Health, records) {
		if record.NVSwitch {
			l.report.sxid(record.Xid)
			continue
		}
		l.report.xid(record.Xid, l.Health.IsFatal(record.Xid), l.memory.Seen)
		if record.Code == xidRecoveryActionChanged {
			l.nextCheck = time.Time{}
		}
	}
}

func (l *loop) discardChecks() {
	l.latest = nil
	l.outdated = true
	l.nextCheck = time.Time{}
}

func (l *loop) startCheck(ctx context.Context) {
	done := make(chan inspection, 1)
	l.inFlight = done
	l.outdated = false
	l.nextCheck = time.Now().Add(l.interval())
	// An API outage must not look like a node that has lost its devices.
	advertised := l.memory.Started
	if l.latest != nil {
		advertised = l.latest.advertised
	}
	node := l.node
	go func() {
		start := time.Now()
		result := inspection{Observation: l.inspector.Inspect(ctx), advertised: advertised}
		l.report.checkDuration.Observe(time.Since(start).Seconds())
		if node != nil && l.Health.Policies[health.CheckAdvertised] != health.Off {
			if now, err := advertisesGPUs(ctx, l.resources, node); err == nil {
				result.advertised = now
			} else {
				slog.Error("Cannot list the node's ResourceSlices", "err", err)
			}
		}
		done <- result
	}()
}

func (l *loop) finishCheck(result inspection) {
	if l.outdated {
		return
	}
	l.latest = &result
	l.rebooted = false
	l.memory.Learn(result.GPUs)
	l.report.gpus.Set(float64(len(result.GPUs)))
	// Count from the end, so that a slow driver is not held open all the time.
	if !l.nextCheck.IsZero() {
		l.nextCheck = time.Now().Add(l.interval())
	}
}

func (l *loop) interval() time.Duration {
	// A node that restarts with a fenced GPU is not ready until that is repaired, and runs jobs meanwhile.
	if l.memory.Started || l.node != nil && len(gpureport.Fenced(l.node)) > 0 {
		return l.Interval
	}
	return l.StartupInterval
}

// saveMemory and saveResult try again at the next step if the disk fails them.
func (l *loop) saveMemory() {
	if reflect.DeepEqual(l.memory, l.savedMemory) {
		return
	}
	if err := l.StateDir.SaveMemory(l.memory); err != nil {
		slog.Error("Cannot save the probe's memory", "err", err)
		return
	}
	l.savedMemory = l.memory
}

func (l *loop) saveResult(verdict health.Verdict) {
	result := state.Result{BootID: l.BootID, Expires: time.Now().Add(resultLifetime), Verdict: verdict}
	if reflect.DeepEqual(verdict, l.savedResult.Verdict) && result.Expires.Sub(l.savedResult.Expires) < resultRenewal {
		return
	}
	if err := l.StateDir.SaveResult(result); err != nil {
		slog.Error("Cannot save the verdict", "err", err)
		return
	}
	l.savedResult = result
}
