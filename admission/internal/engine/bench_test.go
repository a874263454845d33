package engine_test

import (
	"fmt"
	"syscall"
	"testing"
	"time"

	"github.com/gpugate/gpugate/api/v1alpha1"
	"github.com/gpugate/gpugate/internal/fixture"
)

// BenchmarkEvent times the decision on one event in a full cluster of 500 nodes,
// where eight shapes of job wait in four queues.
func BenchmarkEvent(b *testing.B) {
	for _, waiting := range []int{1000, 10000} {
		w := newWorld(b)
		for i := range 500 {
			w.addNodes(8, nil, fmt.Sprint("node-", i))
		}
		for i := range 4 {
			w.set(queue(fmt.Sprint("queue-", i)))
		}
		w.submit("filler", 8, pods(500), inQueue("queue-0"))
		w.settle()
		for i := range waiting {
			w.submit(fmt.Sprint("job-", i), 1+i%8, inQueue(fmt.Sprint("queue-", i/8%4)), priority(i%5))
		}
		w.settle()

		node, claim := fixture.Node{Name: "node-0", GPUs: 8}.Node(), w.pods[0].claim
		events := map[string]func(i int){
			"node": func(i int) {
				node.Labels["tick"] = fmt.Sprint(i)
				w.set(node)
			},
			"claim": func(i int) {
				changed := claim.DeepCopy()
				if changed.Name = "extra"; i%2 == 0 {
					w.set(changed)
				} else {
					w.unset(changed)
				}
			},
		}
		for _, kind := range []string{"node", "claim"} {
			b.Run(fmt.Sprintf("%s/waiting=%d", kind, waiting), func(b *testing.B) {
				for i := 0; b.Loop(); i++ {
					w.now = w.now.Add(time.Millisecond)
					events[kind](i)
					w.decide()
				}
			})
		}
	}
}

// BenchmarkRealisticEvent times one event in a full cluster of realistic objects. Each
// node runs two jobs.
func BenchmarkRealisticEvent(b *testing.B) {
	for _, size := range []struct {
		name                                            string
		nodes, waiting, shapes, queues, pools, finished int
		preemption                                      bool
	}{
		{"Three", 250, 3, 1, 1, 0, 0, false},
		{"ThreeAndFinished", 250, 3, 1, 1, 0, 10000, false},
		{"ThreeWithPreemption", 250, 3, 1, 1, 0, 0, true},
		{"ThreeWithPools", 250, 3, 1, 1, 4, 0, false},
		{"Sweep", 250, 500, 1, 1, 0, 0, false},
		{"SweepWithPreemption", 250, 500, 1, 1, 0, 0, true},
		{"SweepWithPools", 250, 500, 1, 1, 4, 0, false},
		{"Varied", 250, 2000, 200, 200, 4, 0, true},
		{"VariedTenTimes", 2500, 20000, 200, 200, 4, 0, true},
	} {
		b.Run(size.name, func(b *testing.B) {
			w := newWorld(b)
			for i := range size.queues {
				w.set(queue(fmt.Sprint("queue-", i), atMost(8*size.nodes), func(s *v1alpha1.QueueSpec) {
					s.Preemption.WithinQueue = size.preemption
					if size.pools > 0 {
						scalingUp(s)
					}
				}))
			}
			for i := range size.pools {
				w.set(gpuPool(fmt.Sprint("pool-", i), size.nodes/size.pools).GPUPool())
			}
			nodeNamed := func(i int) fixture.Node {
				node := gpuPool(fmt.Sprint("pool-", i%max(1, size.pools)), 0).NodeNamed(fmt.Sprint("node-", i))
				for label := range 100 {
					node.Labels[fmt.Sprint("feature.node.kubernetes.io/label-", label)] = "true"
				}
				return node
			}
			for i := range size.nodes {
				w.set(nodeNamed(i).Objects()...)
			}
			submit := func(name string, i, gpus, shape int, options ...jobOption) {
				w.submit(fmt.Sprint(name, i), gpus, append(options, inQueue(fmt.Sprint("queue-", i%size.queues)), withVariable(i), withCPU(1000+shape))...)
			}
			// Some jobs have victims, though never enough.
			for i := range 2 * size.nodes {
				submit("running-", i, 4, 0, priority(min(1, i/size.queues)))
			}
			w.settle()
			for i := range size.finished {
				submit("finished-", i, 4, 0, finished)
			}
			for i := range size.waiting {
				shape := (i + 7*(i/size.queues)) % size.shapes
				submit("waiting-", i, 8-shape%8, shape, pods(3+shape%3), priority(i/size.queues%2))
			}
			w.settle()
			w.now = w.now.Add(time.Hour)
			w.pass(time.Minute)

			unrelated := fixture.Pod("unrelated")
			unrelated.UID, unrelated.Spec.NodeName = "unrelated", "node-0"
			node := nodeNamed(0).Node()
			spare := fixture.Node{Name: "spare", GPUs: 1}.Objects()
			for _, event := range []struct {
				name  string
				cause func(i int)
			}{
				{"pod", func(i int) {
					if i%2 == 0 {
						w.set(unrelated)
					} else {
						w.unset(unrelated)
					}
				}},
				{"gpu", func(i int) {
					if i%2 == 0 {
						w.set(spare...)
					} else {
						w.unset(spare...)
					}
				}},
				{"heartbeat", func(int) { w.set(node) }},
				{"label", func(i int) {
					node.Labels["tick"] = fmt.Sprint(i)
					w.set(node)
				}},
			} {
				b.Run(event.name, func(b *testing.B) {
					before := cpuTime(b)
					for i := 0; b.Loop(); i++ {
						w.now = w.now.Add(100 * time.Millisecond)
						event.cause(i)
						for w.busy {
							w.decideAndWrite()
						}
					}
					b.ReportMetric(1000*(cpuTime(b)-before).Seconds()/float64(b.N), "CPU-ms/op")
				})
			}
		})
	}
}

// BenchmarkPoolEvent times the decision on one node's change among 5,000, which has
// their GPUPool described anew.
func BenchmarkPoolEvent(b *testing.B) {
	pool := fixture.Pool{Name: "h100", Node: fixture.Node{GPUs: 8}}
	w := newWorld(b, queue("default"), pool.GPUPool())
	for i := range 5000 {
		w.set(pool.NodeNamed(fmt.Sprint("node-", i)).Objects()...)
	}
	w.settle()
	node := pool.NodeNamed("node-0").Node()
	for i := 0; b.Loop(); i++ {
		node.Labels["tick"] = fmt.Sprint(i)
		w.set(node)
		w.decide()
	}
}

func cpuTime(b *testing.B) time.Duration {
	var used syscall.Rusage
	if err := syscall.Getrusage(syscall.RUSAGE_SELF, &used); err != nil {
		b.Fatal(err)
	}
	return time.Duration(used.Utime.Nano() + used.Stime.Nano())
}
