package simulate

import (
	"context"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"

	"github.com/gpugate/gpugate/admission/internal/scaleup"
	"github.com/gpugate/gpugate/internal/nodestate"
)

// CloudOptions say how GPUPools grow and shrink.
type CloudOptions struct {
	// JoinTime is from asking for a node until it registers, and ReadyTime from then until its GPUs work.
	JoinTime, ReadyTime time.Duration
	// BrokenShare is the chance that a new node's GPUs never work. Seed decides which nodes those are.
	BrokenShare float64
	Seed        uint64
	// ScaleDownAfter is how long a ready node may be unneeded. Zero keeps it for ever.
	ScaleDownAfter time.Duration
}

// unreadyTime is how long a node that is not ready may be unneeded, as the Cluster Autoscaler has it by default.
const unreadyTime = 20 * time.Minute

// pool is a GPUPool that can grow, and its machines, oldest first.
type pool struct {
	*scaleup.Pool
	instances []*instance
	launched  int
}

func (p *pool) hasDevices() bool { return len(p.Shape.Devices) > 0 }

// instance is a machine of a pool.
type instance struct {
	// labels are those that its Node has or will have.
	labels map[string]string
	// joined is nil until it has registered.
	joined        *node
	isReady       bool
	unneededSince time.Time
}

// cloud is an autoscaler and the cloud that it buys from.
type cloud struct {
	options CloudOptions
	clock   *clock
	nodes   *nodeTable
	random  *rand.Rand
	pools   []*pool
	signals map[string]*scaleup.Signal
}

func newCloud(clock *clock, nodes *nodeTable, pools []*pool, options CloudOptions) *cloud {
	c := &cloud{options: options, clock: clock, nodes: nodes, random: rand.New(rand.NewPCG(options.Seed, 0)), signals: map[string]*scaleup.Signal{}}
	for _, p := range pools {
		c.pools = append(c.pools, &pool{Pool: p.Pool})
	}
	return c
}

// adopt makes a node that was there from the start an instance of its pool, if it has one.
func (c *cloud) adopt(n *node) {
	for _, p := range c.pools {
		if scaleup.Selects(p.Spec, n.node.Labels) {
			p.instances = append(p.instances, &instance{labels: n.node.Labels, joined: n, isReady: n.counted.GPUs > 0})
			return
		}
	}
}

func (c *cloud) setSignals(changed map[string]*scaleup.Signal) {
	maps.Copy(c.signals, changed)
	maps.DeleteFunc(c.signals, func(_ string, signal *scaleup.Signal) bool { return signal == nil })
}

// reconcile grows and shrinks the pools, and returns when it must be called again.
func (c *cloud) reconcile(ctx context.Context) (next time.Time) {
	for _, p := range c.pools {
		needed := c.grow(ctx, p)
		next = earliest(next, c.shrink(p, needed))
	}
	return next
}

// grow gives each of the pool's placeholders an instance of its own, and returns those instances.
func (c *cloud) grow(ctx context.Context, p *pool) map[*instance]bool {
	needed := map[*instance]bool{}
	for _, key := range slices.Sorted(maps.Keys(c.signals)) {
		signal := c.signals[key]
		if signal.Pool != p.Name {
			continue
		}
		for _, group := range signal.Groups {
			missing := group.Count
			affinity := nodeaffinity.GetRequiredNodeAffinity(&corev1.Pod{Spec: group.Spec})
			for _, in := range p.instances {
				suits, _ := affinity.Match(&corev1.Node{ObjectMeta: metav1.ObjectMeta{Labels: in.labels}})
				suits = suits && !slices.Contains(signal.Excluded.Hostnames, in.labels[corev1.LabelHostname])
				// A pool's placeholders keep off the pods of queued jobs.
				isBusy := in.joined != nil && in.joined.boundPods > 0
				if suits && !isBusy && !needed[in] && missing > 0 {
					needed[in] = true
					missing--
				}
			}
			if p.Spec.MaxNodes != nil {
				missing = min(missing, int(*p.Spec.MaxNodes)-len(p.instances))
			}
			for range missing {
				launched := c.launch(ctx, p, group.Spec.NodeSelector)
				needed[launched] = true
			}
		}
		// A ProvisioningRequest names only the nodes that are missing, and books those that came.
		if signal.Request != nil {
			for _, in := range p.instances {
				needed[in] = needed[in] || in.isReady
			}
		}
	}
	return needed
}

func (c *cloud) launch(ctx context.Context, p *pool, selector map[string]string) *instance {
	booted := c.newMachine(p, selector)
	c.nodes.gpus.inspect(ctx, booted)
	in := &instance{labels: booted.node.Labels}
	p.instances = append(p.instances, in)
	isBroken := c.random.Float64() < c.options.BrokenShare

	c.clock.after(c.options.JoinTime, func() {
		booted.node.CreationTimestamp = metav1.NewTime(c.clock.now.Truncate(time.Second))
		in.joined = c.nodes.add(c.whileStarting(booted))
		c.clock.after(c.options.ReadyTime, func() {
			if !isBroken && slices.Contains(p.instances, in) {
				in.joined = c.nodes.add(booted)
				in.isReady = true
				in.unneededSince = time.Time{}
			}
		})
	})
	return in
}

// newMachine returns the pool's next machine as it will be once it has booted.
func (c *cloud) newMachine(p *pool, selector map[string]string) *machine {
	var name string
	for name == "" || c.nodes.byName[name] != nil {
		p.launched++
		name = fmt.Sprintf("%s-%d", p.Name, p.launched)
	}
	assumed := p.Booted(&corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: name, Labels: maps.Collect(maps.All(selector))}})
	m := &machine{node: assumed.Node.DeepCopy(), slices: assumed.Slices}
	for _, daemon := range assumed.Daemons {
		pod := new(*daemon.Object())
		pod.Name += "-" + name
		pod.UID = types.UID(pod.Namespace + "/" + pod.Name)
		pod.Spec.NodeName = name
		m.pods = append(m.pods, pod)
	}
	return m
}

// whileStarting returns the machine with its startup taint, and before its drivers have published any GPU.
func (c *cloud) whileStarting(booted *machine) *machine {
	node := booted.node.DeepCopy()
	node.Spec.Taints = append(node.Spec.Taints, corev1.Taint{Key: nodestate.DefaultStartupTaintKey, Effect: corev1.TaintEffectNoSchedule})
	delete(node.Status.Allocatable, c.nodes.gpus.resource)
	return &machine{node: node, gpus: booted.gpus}
}

// shrink removes the nodes that have been unneeded for long enough, and returns when the engine
// must hear of that or the next one is due.
func (c *cloud) shrink(p *pool, needed map[*instance]bool) (next time.Time) {
	now := c.clock.now
	var kept []*instance
	for _, in := range p.instances {
		in.observe(now, needed[in])
		due := c.removalTime(in)
		if !due.IsZero() && !due.After(now) {
			c.nodes.remove(in.joined)
			next = now
			continue
		}
		kept = append(kept, in)
		next = earliest(next, due)
	}
	p.instances = kept
	return next
}

func (in *instance) observe(now time.Time, hasPlaceholder bool) {
	switch {
	case hasPlaceholder || in.joined == nil || in.joined.boundPods > 0:
		in.unneededSince = time.Time{}
	case in.unneededSince.IsZero():
		in.unneededSince = now
	}
}

// removalTime is zero for an instance that stays.
func (c *cloud) removalTime(in *instance) time.Time {
	switch {
	case in.unneededSince.IsZero():
		return time.Time{}
	case !in.isReady:
		return in.unneededSince.Add(unreadyTime)
	case c.options.ScaleDownAfter == 0:
		return time.Time{}
	default:
		return in.unneededSince.Add(c.options.ScaleDownAfter)
	}
}
