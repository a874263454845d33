package fleet

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"math"
	"sync"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/tools/cache"
	"k8s.io/klog/v2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/gpugate/gpugate/admission/internal/dispatch"
	"github.com/gpugate/gpugate/admission/internal/names"
	"github.com/gpugate/gpugate/admission/internal/watch"
	"github.com/gpugate/gpugate/api/v1alpha1"
)

// reconnect spaces the tries to connect.
var reconnect = wait.Backoff{Duration: 500 * time.Millisecond, Factor: 2, Jitter: 0.2, Steps: math.MaxInt, Cap: 30 * time.Second}

// links keeps one link running for each WorkerCluster.
type links struct {
	fleet   *Fleet
	mu      sync.Mutex
	running map[string]*link
}

func (ls *links) set(ctx context.Context, cluster *v1alpha1.WorkerCluster) {
	ls.mu.Lock()
	defer ls.mu.Unlock()
	l := &link{Fleet: ls.fleet, cluster: cluster, done: make(chan struct{})}
	if before := ls.running[cluster.Name]; before != nil {
		if before.cluster.Generation == cluster.Generation {
			return
		}
		before.stop()
	}
	ctx, l.cancel = context.WithCancel(klog.NewContext(ctx, klog.FromContext(ctx).WithValues("worker", cluster.Name)))
	ls.running[cluster.Name] = l
	l.listener.SetWorker(cluster.Name, dispatch.Worker{LostAfter: l.lostAfter()})
	go l.run(ctx)
}

func (ls *links) delete(name string) {
	ls.mu.Lock()
	defer ls.mu.Unlock()
	if l := ls.running[name]; l != nil {
		l.stop()
		delete(ls.running, name)
		ls.fleet.listener.DeleteWorker(name)
	}
}

func (ls *links) wait() {
	ls.mu.Lock()
	defer ls.mu.Unlock()
	for _, l := range ls.running {
		l.stop()
	}
}

// link keeps up the connection to one version of a WorkerCluster.
type link struct {
	*Fleet
	cluster *v1alpha1.WorkerCluster
	cancel  context.CancelFunc
	done    chan struct{}

	secret atomic.Pointer[corev1.Secret]
}

func (l *link) stop() {
	l.cancel()
	<-l.done
}

func (l *link) run(ctx context.Context) {
	defer close(l.done)
	rotated := l.followSecret(ctx)
	origin := l.origin(ctx)

	for backoff := reconnect; ctx.Err() == nil; {
		// The Secret is read next, so this is no news any more.
		select {
		case <-rotated:
		default:
		}
		s, err := l.connect(ctx, origin)
		if err == nil {
			backoff = reconnect
			l.report(ctx, nil)
			if err = s.run(ctx, rotated); err == nil {
				continue
			}
		}
		l.report(ctx, err)
		select {
		case <-ctx.Done():
		case <-rotated:
		case <-time.After(backoff.Step()):
		}
	}
}

func (l *link) lostAfter() time.Duration {
	if after := l.cluster.Spec.LostAfter; after != nil {
		return after.Duration
	}
	return dispatch.DefaultLostAfter
}

// followSecret returns once the Secret has been looked for. The channel tells of a new kubeconfig.
func (l *link) followSecret(ctx context.Context) <-chan struct{} {
	rotated := make(chan struct{}, 1)
	set := func(secret *corev1.Secret) {
		before := l.secret.Swap(secret)
		if before == nil || secret == nil || !bytes.Equal(before.Data[v1alpha1.KubeconfigKey], secret.Data[v1alpha1.KubeconfigKey]) {
			select {
			case rotated <- struct{}{}:
			default:
			}
		}
	}
	synced := watch.Start(ctx, l.home.Kube.CoreV1().Secrets(l.namespace), watch.Options{
		Example: &corev1.Secret{},
		Fields:  fields.OneTermEqualSelector("metadata.name", l.cluster.Spec.KubeconfigSecret).String(),
		Set:     func(obj any) { set(obj.(*corev1.Secret)) },
		Delete:  func(any) { set(nil) },
	})
	// A controller that may not read Secrets still has to say so.
	bounded, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	cache.WaitForCacheSync(bounded.Done(), synced)
	return rotated
}

// origin names this manager and this WorkerCluster, so that neither another manager
// nor a second name for the same cluster takes the copies for its own.
func (l *link) origin(ctx context.Context) (origin string) {
	retry(ctx, "Cannot identify this cluster", func() error {
		list, err := l.home.Kube.CoreV1().Namespaces().List(ctx, metav1.ListOptions{FieldSelector: "metadata.name=" + metav1.NamespaceSystem})
		if err != nil {
			return err
		}
		if len(list.Items) == 0 {
			return errors.New("it has no namespace " + metav1.NamespaceSystem)
		}
		origin = names.WithHash(l.cluster.Name, []any{list.Items[0].UID, l.cluster.Name})
		return nil
	})
	return origin
}

func (l *link) connect(ctx context.Context, origin string) (*session, error) {
	secret := l.secret.Load()
	if secret == nil {
		return nil, faultf(v1alpha1.ReasonSecretNotFound, "Secret %s does not exist in namespace %s, or the controller may not list and watch it",
			l.cluster.Spec.KubeconfigSecret, l.namespace)
	}
	config, err := restConfig(secret, l.config)
	if err != nil {
		return nil, err
	}
	s, err := newSession(l.Fleet, l.cluster.Name, origin, config)
	if err != nil {
		return nil, faultf(v1alpha1.ReasonInvalidKubeconfig, "the kubeconfig in Secret %s: %v", secret.Name, err)
	}
	return s, s.ping(ctx)
}

// report writes the condition, and then tells the engine. The time of the condition
// is what a successor goes on counting lostAfter from.
func (l *link) report(ctx context.Context, cause error) {
	condition := conditionFor(cause)
	condition.ObservedGeneration, condition.LastTransitionTime = l.cluster.Generation, metav1.Now()
	retry(ctx, "Cannot write the WorkerCluster's status", func() error {
		cluster, err := l.home.WorkerClusters().Get(ctx, l.cluster.Name, metav1.GetOptions{})
		if err != nil {
			return client.IgnoreNotFound(err)
		}
		before := meta.FindStatusCondition(cluster.Status.Conditions, condition.Type)
		if before != nil && before.Status == condition.Status {
			condition.LastTransitionTime = before.LastTransitionTime
			if before.Reason == v1alpha1.ReasonUnreachable && condition.Reason == before.Reason {
				// Network errors name a new port each time.
				condition.Message = before.Message
			}
		}
		if !meta.SetStatusCondition(&cluster.Status.Conditions, condition) {
			return nil
		}
		klog.FromContext(ctx).Info("The connection changed", "reason", condition.Reason, "message", condition.Message)
		_, err = l.home.WorkerClusters().UpdateStatus(ctx, cluster, metav1.UpdateOptions{FieldManager: fieldManager})
		return err
	})
	if ctx.Err() != nil {
		return
	}
	worker := dispatch.Worker{Reachable: cause == nil, LostAfter: l.lostAfter()}
	if cause != nil {
		// The API server drops the fraction of a second.
		worker.Problem, worker.DownSince = condition.Message, condition.LastTransitionTime.Truncate(time.Second).Add(time.Second)
	}
	l.listener.SetWorker(l.cluster.Name, worker)
}

func conditionFor(cause error) metav1.Condition {
	c := metav1.Condition{Type: v1alpha1.ConditionReachable, Status: metav1.ConditionFalse, Message: fmt.Sprintf("%.500v", cause)}
	switch known, isKnown := errors.AsType[*fault](cause); {
	case cause == nil:
		c.Status, c.Reason, c.Message = metav1.ConditionTrue, v1alpha1.ReasonConnected, "the worker answers"
	case isKnown:
		c.Reason = known.reason
	case apierrors.IsUnauthorized(cause) || apierrors.IsForbidden(cause):
		c.Reason = v1alpha1.ReasonAccessDenied
	default:
		c.Reason = v1alpha1.ReasonUnreachable
	}
	return c
}
