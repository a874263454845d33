package engine

import (
	"cmp"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/gpugate/gpugate/admission/internal/placement"
	"github.com/gpugate/gpugate/admission/internal/quota"
	"github.com/gpugate/gpugate/admission/internal/scaleup"
	"github.com/gpugate/gpugate/admission/internal/ticket"
	"github.com/gpugate/gpugate/api/v1alpha1"
	"github.com/gpugate/gpugate/internal/nodestate"
)

// bootGrace is how long a node with no startup taint is believed to be booting
// while it lacks its pool's devices.
const bootGrace = 20 * time.Minute

// poolState is what the engine knows about pools and autoscalers between cycles.
type poolState struct {
	// stale is set when a node, a GPUPool or a DaemonSet has changed.
	stale bool
	// pools is sorted by name, and so is members, which has every node of the cluster.
	pools   []*scaleup.Pool
	members []scaleup.Member
	// nodes are the members' own, of which starting and broken are not usable, and fenced have a GPU out of service.
	nodes, starting, broken, fenced []*corev1.Node
	// unproven names the nodes that have never been whole. It is nil until the first refresh.
	unproven  sets.Set[string]
	bootTimes bootTimes
	// startupKeys are the taints that a new node may have.
	startupKeys []string

	// signals and answers are by key.
	signals map[string]*scaleup.Signal
	answers map[string]scaleup.Answer
	// unsent says, by key, why the API server refuses a signal, and unsentFor by the queue that last had one refused.
	unsent, unsentFor map[string]string
	// coolsUntil spares other jobs the wait for a pool that has just failed one.
	coolsUntil map[ticket.Source]time.Time
	// canRequest is true when the cluster serves ProvisioningRequests.
	canRequest bool

	// heard is true once an autoscaler has said anything. Until then, probe is set when a request
	// has gone unanswered: it stands in for all, so that an autoscaler that appears is still found.
	heard bool
	probe *scaleup.Signal

	shares *placeholderShares
	// asked and awaiting are from the last cycle, for reports.
	asked    map[string]int
	awaiting *quota.Ledger
}

func newPoolState(maxPlaceholders int) *poolState {
	return &poolState{
		stale: true, answers: map[string]scaleup.Answer{}, unsent: map[string]string{}, unsentFor: map[string]string{},
		coolsUntil: map[ticket.Source]time.Time{}, shares: &placeholderShares{limit: maxPlaceholders},
	}
}

// noteUnanswered records that no node came for a signal, which may be nil.
func (s *poolState) noteUnanswered(signal *scaleup.Signal) {
	if s.heard || s.probe != nil || signal == nil || signal.Request != nil {
		return
	}
	// Launchers come first, and may fit on a node that there is.
	group := signal.Groups[len(signal.Groups)-1]
	group.Count = 1
	s.probe = &scaleup.Signal{Key: scaleup.JobKey("probe"), Groups: []scaleup.Group{group}, Excluded: signal.Excluded}
}

func (s *poolState) get(name string) *scaleup.Pool {
	if i, found := slices.BinarySearchFunc(s.pools, name, func(p *scaleup.Pool, name string) int { return cmp.Compare(p.Name, name) }); found {
		return s.pools[i]
	}
	return nil
}

func (s *poolState) rememberFailures(status *v1alpha1.ScaleUpStatus) {
	if status == nil {
		return
	}
	for _, failure := range status.Failures {
		if source := (ticket.Source{Pool: failure.Pool, Domain: failure.Domain}); failure.Pool != "" {
			s.coolsUntil[source] = latest(s.coolsUntil[source], failure.NotBefore.Time)
		}
	}
}

func (s *poolState) refresh(observed *observed) {
	s.stale = false
	s.refreshMembers(observed.cluster, observed.classifier)
	s.sortNodes(observed.classifier)
	daemons, objects := sortedValues(observed.daemons), sortedValues(observed.gpuPools)
	var pools []*scaleup.Pool
	for _, object := range objects {
		remembered := object.Status.Node
		if before := s.get(object.Name); before != nil && before.UID == object.UID {
			remembered = before.Learned
		}
		pool := scaleup.NewPool(object, s.membersOf(object), remembered, daemons)
		pool.SetAutoscaler(&observed.autoscalers, observed.autoscalers.NodeGroups.Of(object, objects), s.nodes)
		pools = append(pools, pool)
	}
	s.pools = pools
}

// refreshMembers looks only at the nodes that changed, since counting a node's devices is slow.
func (s *poolState) refreshMembers(cluster *placement.Cluster, classifier nodestate.Classifier) {
	// Of a node that is older than the engine, only a startup taint shows that it never worked.
	isFirst := s.unproven == nil
	if isFirst {
		s.unproven = sets.New[string]()
	}
	for _, name := range cluster.TakeRefitted() {
		i, known := slices.BinarySearchFunc(s.members, name, func(m scaleup.Member, name string) int { return cmp.Compare(m.Node.Name, name) })
		if known {
			s.members = slices.Delete(s.members, i, i+1)
		}
		if node, state := cluster.Node(name); node != nil {
			if !known {
				// An autoscaler that writes no events may have added it.
				s.probe = nil
			}
			s.members = slices.Insert(s.members, i, scaleup.NewMember(node, state, cluster.LocalSlices(name)))
			if !known && (!isFirst || classifier.HasStartupTaint(node)) {
				s.unproven.Insert(name)
			}
		} else {
			s.unproven.Delete(name)
		}
	}
	// A node's annotations may have changed too.
	for i := range s.members {
		s.members[i].Node, _ = cluster.Node(s.members[i].Node.Name)
		if member := s.members[i]; s.unproven.Has(member.Node.Name) && member.IsWhole() {
			s.unproven.Delete(member.Node.Name)
		}
	}
}

func (s *poolState) membersOf(pool *v1alpha1.GPUPool) []scaleup.Member {
	var members []scaleup.Member
	for _, member := range s.members {
		if scaleup.Selects(&pool.Spec, member.Node.Labels) {
			members = append(members, member)
		}
	}
	return members
}

func (s *poolState) sortNodes(classifier nodestate.Classifier) {
	s.nodes = nil
	s.fenced = nil
	s.starting = nil
	s.broken = nil
	keys := sets.New(s.startupKeys...).Insert(classifier.StartupKeys()...).Insert(classifier.AgentKeys()...).Insert(nodestate.DefaultStartupTaintKey)
	for _, member := range s.members {
		s.nodes = append(s.nodes, member.Node)
		switch node := member.Node; member.State {
		case nodestate.Usable:
			if scaleup.IsFenced(node) {
				s.fenced = append(s.fenced, node)
			}
		case nodestate.Starting:
			s.starting = append(s.starting, node)
			for _, taint := range node.Spec.Taints {
				if classifier.IsStartupTaint(taint) {
					keys.Insert(taint.Key)
				}
			}
		default:
			s.broken = append(s.broken, node)
		}
	}
	s.startupKeys = sets.List(keys)
}

// publish takes over what a cycle asked for, and returns the signals that changed.
func (s *poolState) publish(g *growth, settings scaleup.Settings) map[string]*scaleup.Signal {
	changed := map[string]*scaleup.Signal{}
	for key := range s.signals {
		if g.signals[key] == nil {
			changed[key] = nil
			delete(s.answers, key)
			delete(s.unsent, key)
		}
	}
	for key, signal := range g.signals {
		before := s.signals[key]
		if signal == before {
			continue
		}
		withSettings := *signal
		withSettings.Settings = settings
		g.signals[key] = &withSettings
		if equality.Semantic.DeepEqual(&withSettings, before) {
			continue
		}
		changed[key] = &withSettings
		if !s.answers[key].IsAbout(&withSettings) {
			delete(s.answers, key)
		}
	}
	s.signals = g.signals
	s.shares = g.shares
	s.asked = g.asked
	s.awaiting = g.awaiting
	return changed
}

// isArriving reports whether a starting node is young enough to be waited for. With no
// present time, as for a cluster from a file, every node is.
func isArriving(node *corev1.Node, timeout time.Duration, now time.Time) bool {
	return now.IsZero() || now.Before(arrivesBy(node, timeout))
}

// arrivesBy rounds up, since creation times count only seconds.
func arrivesBy(node *corev1.Node, timeout time.Duration) time.Time {
	return node.CreationTimestamp.Add(timeout + time.Second)
}

// unsentOf says why the API server refuses the signal of the job's attempt, if it does.
func (s *poolState) unsentOf(job *jobState) (cause string) {
	for _, key := range signalsOf(job) {
		cause = cmp.Or(cause, s.unsent[key])
	}
	return cause
}
