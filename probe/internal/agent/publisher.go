package agent

import (
	"context"
	"encoding/json"
	"log/slog"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/util/flowcontrol"

	"github.com/gpugate/gpugate/api/v1alpha1"
	"github.com/gpugate/gpugate/probe/internal/health"
)

const (
	requestTimeout = 15 * time.Second
	// jitter spreads a fleet's heartbeats.
	jitter = 0.2
	// writesPerSecond slows a fight with another writer of the condition.
	writesPerSecond = 2
)

// publisher keeps the node's condition equal to the latest verdict. It has its
// own goroutine, so that an API outage delays no check.
type publisher struct {
	nodes     corev1client.NodeInterface
	view      *nodeView
	heartbeat time.Duration
	errors    prometheus.Counter

	verdict atomic.Pointer[health.Verdict]
	wake    signal
}

func (p *publisher) set(verdict health.Verdict) {
	p.verdict.Store(&verdict)
	p.wake.send()
}

func (p *publisher) run(ctx context.Context) {
	heartbeat := time.NewTimer(p.heartbeat)
	defer heartbeat.Stop()
	pace := flowcontrol.NewTokenBucketRateLimiter(writesPerSecond, 1)
	// The first verdict is always written, so that a restart renews the heartbeat.
	due := true
	for {
		select {
		case <-ctx.Done():
			return
		case <-p.wake:
		case <-heartbeat.C:
			due = true
		}
		verdict, node := p.verdict.Load(), p.view.get()
		if verdict == nil || node == nil || !due && isPublished(node, *verdict) {
			continue
		}
		// Both fail only when ctx ends.
		if pace.Wait(ctx) != nil || retry.DelayFunc().Until(ctx, true, true, p.publish) != nil {
			return
		}
		due = false
		heartbeat.Reset(wait.Jitter(p.heartbeat, jitter))
	}
}

func isPublished(node *corev1.Node, verdict health.Verdict) bool {
	current := conditionOf(node)
	return string(current.Status) == string(verdict.Status) && current.Reason == verdict.Reason && current.Message == verdict.Message &&
		node.Annotations[v1alpha1.AnnotationGPUReport] == verdict.Report.Encode()
}

// publish makes one attempt with the latest verdict. It writes even one that the
// view has, because a write that failed may have landed all the same.
func (p *publisher) publish(ctx context.Context) (done bool, _ error) {
	err := p.write(ctx, p.view.get(), *p.verdict.Load())
	if err != nil && ctx.Err() == nil {
		slog.Error("Cannot publish the condition; will retry", "err", err)
		p.errors.Inc()
	}
	return err == nil, nil
}

func nextCondition(current corev1.NodeCondition, verdict health.Verdict, now metav1.Time) corev1.NodeCondition {
	next := corev1.NodeCondition{
		Type: v1alpha1.ConditionGPUReady, Status: corev1.ConditionStatus(verdict.Status),
		Reason: verdict.Reason, Message: verdict.Message,
		LastHeartbeatTime: now, LastTransitionTime: now,
	}
	if next.Status == current.Status && !current.LastTransitionTime.IsZero() {
		next.LastTransitionTime = current.LastTransitionTime
	}
	return next
}

// write merges by condition type, so it neither conflicts with the kubelet nor
// undoes its work. The report goes in the same patch, so the two always agree.
func (p *publisher) write(ctx context.Context, node *corev1.Node, verdict health.Verdict) error {
	var report *string // Null removes the annotation.
	if encoded := verdict.Report.Encode(); encoded != "" {
		report = &encoded
	}
	patch, err := json.Marshal(map[string]any{
		"metadata": map[string]any{"annotations": map[string]any{v1alpha1.AnnotationGPUReport: report}},
		"status":   map[string]any{"conditions": []corev1.NodeCondition{nextCondition(conditionOf(node), verdict, metav1.Now())}},
	})
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	written, err := p.nodes.Patch(ctx, node.Name, types.StrategicMergePatchType, patch, metav1.PatchOptions{FieldManager: component}, "status")
	if err == nil {
		p.view.advance(written)
	}
	return err
}

// signal wakes a loop. It has room for one, so that many sends are one wake-up.
type signal chan struct{}

func (s signal) send() {
	select {
	case s <- struct{}{}:
	default:
	}
}
