package engine_test

import (
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/gpugate/gpugate/api/v1alpha1"
	"github.com/gpugate/gpugate/internal/fixture"
)

// A machine joins bootStep after it is ordered, and its GPUs work after another bootStep.
const bootStep = time.Minute

// modelPool is a GPUPool with an autoscaler that buys what the pool asks for.
type modelPool struct {
	fixture.Pool
	outOfStock bool
	// bought counts all machines so far.
	bought  int
	booting []*modelMachine
}

type modelMachine struct {
	node     fixture.Node
	joined   bool
	nextStep time.Time
}

func gpuPool(name string, maxNodes int) fixture.Pool {
	return fixture.Pool{Name: name, Max: maxNodes, Node: fixture.Node{GPUs: 8}}
}

func (w *world) addPool(name string, maxNodes int) *modelPool {
	pool := &modelPool{Pool: gpuPool(name, maxNodes)}
	w.pools = append(w.pools, pool)
	w.set(pool.GPUPool())
	return pool
}

func (w *world) runCloud() {
	for _, pool := range w.pools {
		onOrder := w.boot(pool)
		for n := onOrder; n < int(w.poolStatus[pool.Name].Asked) && !pool.outOfStock; n++ {
			pool.bought++
			node := pool.NodeNamed(fmt.Sprint(pool.Name, "-", pool.bought))
			pool.booting = append(pool.booting, &modelMachine{node: node, nextStep: w.now.Add(bootStep)})
		}
	}
}

// boot returns how many machines had not joined when the engine last decided.
func (w *world) boot(pool *modelPool) (onOrder int) {
	var booting []*modelMachine
	for _, machine := range pool.booting {
		if !machine.joined {
			onOrder++
		}
		switch {
		case w.now.Before(machine.nextStep):
		case machine.joined:
			w.set(machine.node.Objects()...)
			continue
		default:
			tainted := machine.node
			tainted.Taints = []corev1.Taint{fixture.StartupTaint}
			w.set(tainted.Node())
			machine.joined = true
			machine.nextStep = w.now.Add(bootStep)
		}
		booting = append(booting, machine)
	}
	pool.booting = booting
	return onOrder
}

func (w *world) readPoolStatus() {
	w.poolStatus = map[string]v1alpha1.GPUPoolStatus{}
	for _, report := range w.engine.Report().Pools {
		w.poolStatus[report.Pool.Name] = report.Status
	}
}
