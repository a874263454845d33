package placement

import (
	"fmt"
	"runtime"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/dynamic-resource-allocation/structured"

	"github.com/gpugate/gpugate/internal/fixture"
)

const benchNodes = 5000

// bigCluster has 5,000 nodes of 8 GPUs. Those for which used is not zero run a pod with that many.
func bigCluster(used func(node int) int) *Cluster {
	c := newTestCluster(basics())
	for i := range benchNodes {
		name := fmt.Sprint("node-", i)
		items := objects(gpuNode(name, 8, fmt.Sprint("rack=", i/20)))
		if gpus := used(i); gpus > 0 {
			items = append(items, objects(running(name, name, name, []int{0, 1, 2, 3, 4, 5, 6, 7}[:gpus]...))...)
		}
		for _, object := range items {
			Strip(object)
			set(c, object)
		}
	}
	c.refresh()
	return c
}

// ninetyPercent leaves every tenth node free.
func ninetyPercent(node int) int {
	if node%10 == 9 {
		return 0
	}
	return 8
}

// upstreamFor builds the scheduler's allocator over the nodes' slices.
func upstreamFor(b *testing.B, c *Cluster, nodes ...*nodeInfo) structured.Allocator {
	var pools []*devicePoolState
	for _, r := range nodes {
		pools = append(pools, r.pools...)
	}
	state, published := inputs(pools)
	upstream, err := structured.NewAllocator(b.Context(), c.features.allocator, state, c.allocator.classes, published, c.allocator.programs)
	if err != nil {
		b.Fatal(err)
	}
	return upstream
}

func allocateWholeNode(b *testing.B, upstream structured.Allocator, node *corev1.Node, claims []*resourcev1.ResourceClaim) int {
	results, err := upstream.Allocate(b.Context(), node, claims)
	if err != nil {
		b.Fatal(err)
	}
	return len(results)
}

func place(b *testing.B, view *View, request Request, wantFit bool) *Result {
	result := view.Place(b.Context(), request)
	if result.Fits != wantFit {
		b.Fatal(result.Message())
	}
	return result
}

func forgetAnswers(c *Cluster) {
	clear(c.allocator.outcomes.young)
	clear(c.allocator.matches.young)
	c.allocator.outcomes.size = 0
	c.allocator.matches.size = 0
}

// BenchmarkDecision places one 8-GPU pod. Its baseline is one allocator over all slices, asked about each node.
func BenchmarkDecision(b *testing.B) {
	c, request := bigCluster(ninetyPercent), gang(1, gpuPod(8))
	var baseline time.Duration
	b.Run("baseline", func(b *testing.B) {
		claims := []*resourcev1.ResourceClaim{fixture.Claim("claim", gpuClass, 8)}
		upstream := upstreamFor(b, c, c.snapshot.sorted...)
		for b.Loop() {
			for _, r := range c.snapshot.sorted {
				allocateWholeNode(b, upstream, r.node, claims)
			}
		}
		baseline = b.Elapsed() / time.Duration(b.N)
	})
	run := func(name string, decide func(b *testing.B)) {
		b.Run(name, func(b *testing.B) {
			b.ReportAllocs()
			decide(b)
			for b.Loop() {
				decide(b)
			}
			b.ReportMetric(float64(baseline)*float64(b.N)/float64(b.Elapsed()), "times-faster")
		})
	}
	run("warm", func(b *testing.B) { place(b, c.View(), request, true) })
	run("new-node", func(b *testing.B) {
		forgetAnswers(c)
		place(b, c.View(), request, true)
	})
	run("after-an-event", func(b *testing.B) {
		c.Reserve("job", place(b, c.View(), request, true).Assignments)
		place(b, c.View(), request, true)
		c.Reserve("job", nil)
	})
	c.Set(selecting("device.attributes['gpu.nvidia.com'].productName == 'other'"))
	missing, hungry := gang(1, customPod()), gang(1, fixture.Pod("pod", fixture.GPUs(8), fixture.Limit(corev1.ResourceCPU, "65")))
	run("no-fit-by-selector", func(b *testing.B) { place(b, c.View(), missing, false) })
	run("no-fit-by-cpu", func(b *testing.B) { place(b, c.View(), hungry, false) })
}

// BenchmarkGang places 512 pods of 8 GPUs. Its baseline is 512 calls of an allocator built for one node.
func BenchmarkGang(b *testing.B) {
	c := bigCluster(func(node int) int { return min(node%8, 1) * 8 })
	request, claims := gang(512, gpuPod(8)), []*resourcev1.ResourceClaim{fixture.Claim("claim", gpuClass, 8)}
	b.Run("cold", func(b *testing.B) {
		// The two take turns, so that a busy machine slows both alike.
		var baseline, ours time.Duration
		for b.Loop() {
			start := time.Now()
			for _, r := range c.snapshot.withFree(Usable, 8)[:512] {
				if allocateWholeNode(b, upstreamFor(b, c, r), r.node, claims) != 1 {
					b.Fatal("no fit on a free node")
				}
			}
			baseline += time.Since(start)
			forgetAnswers(c)
			start = time.Now()
			place(b, c.View(), request, true)
			ours += time.Since(start)
		}
		b.ReportMetric(float64(ours)/float64(b.N), "ns/op")
		b.ReportMetric(float64(baseline)/float64(b.N), "baseline-ns/op")
		b.ReportMetric(float64(ours)/float64(baseline), "times-baseline")
	})
	b.Run("warm", func(b *testing.B) {
		place(b, c.View(), request, true)
		for b.Loop() {
			place(b, c.View(), request, true)
		}
	})
}

// BenchmarkViews measures what a cycle does around its decisions, on a cluster with no free node.
func BenchmarkViews(b *testing.B) {
	c, request := bigCluster(func(node int) int { return 7 + node%2 }), gang(1, gpuPod(8))
	b.Run("no-fit", func(b *testing.B) {
		for b.Loop() {
			place(b, c.View(), request, false)
		}
	})
	b.Run("message", func(b *testing.B) {
		result := place(b, c.View(), request, false)
		result.Message()
		for b.Loop() {
			result.Message()
		}
	})
	b.Run("without-a-victim", func(b *testing.B) {
		for b.Loop() {
			place(b, c.View().Without(only("node-7")), request, true)
		}
	})
	b.Run("hold-300-new-nodes", func(b *testing.B) {
		var nodes []Assumed
		for i := range 300 {
			nodes = append(nodes, assumed(gpuNode(fmt.Sprint("new-", i), 8)))
		}
		request.UpTo = New
		for b.Loop() {
			view := c.View()
			for _, node := range nodes {
				view.Assume(node)
				view.Hold(types.UID(node.Node.Name), place(b, view, request, true).Assignments)
			}
		}
	})
}

// BenchmarkMemory reports the heap that holds 5,000 realistic nodes and 50,000 pods, as objects and in the Cluster.
func BenchmarkMemory(b *testing.B) {
	heap := func() float64 {
		var stats runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&stats)
		return float64(stats.HeapAlloc) / (1 << 20)
	}
	for b.Loop() {
		before := heap()
		c, all := realisticCluster(b, benchNodes, 8)
		b.ReportMetric(heap()-before, "MiB")
		runtime.KeepAlive(c)
		runtime.KeepAlive(all)
	}
}
