// Package testenv gives tests a real control plane with simulated nodes, and runs gpugate's
// programs against it. Package fixture builds the objects to put in it.
//
//	func TestMain(m *testing.M) { testenv.Main(m, sandbox.Options{}) }
//
//	func TestJobRuns(t *testing.T) {
//		c := testenv.Shared(t)
//		c.AddNodes(fixture.Node{Name: "a", GPUs: 8})
//		job := fixture.Job("train", fixture.GPUs(8))
//		c.Create(fixture.DeviceClass(fixture.GPUClass), fixture.GPUTemplate(8), fixture.Queue("default"), job)
//		c.StartController()
//		c.WaitForReason(job, v1alpha1.ReasonAdmitted)
//	}
package testenv

import (
	"context"
	"errors"
	"fmt"
	"os"
	"sync"
	"testing"

	"github.com/go-logr/logr"
	"k8s.io/client-go/kubernetes"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"github.com/gpugate/gpugate/internal/fixture"
	"github.com/gpugate/gpugate/sandbox"
)

// Cluster is one test's handle on a control plane. Its methods fail that test on an error.
type Cluster struct {
	*sandbox.Cluster
	// Client and Clientset are uncached, and have the rights of a cluster admin.
	Client    client.WithWatch
	Clientset kubernetes.Interface

	t testing.TB
}

// shared is the state that the tests of one package have in common.
var shared struct {
	options *sandbox.Options

	clusters []*Cluster
	wipers   []*wiper
	err      error

	// inUse makes tests take turns, also those that run in parallel with others.
	inUse sync.Mutex
}

// Main runs a package's tests and removes what they shared. options are for Shared.
func Main(m *testing.M, options sandbox.Options) {
	log.SetLogger(logr.Discard())
	shared.options = &options
	defer removeBinaries()
	m.Run()
	for _, c := range shared.clusters {
		if err := c.Stop(); err != nil {
			fmt.Fprintln(os.Stderr, err)
		}
	}
}

// SkipIfShort skips a test that needs a control plane under -short, as `make test-unit` passes it.
// Shared, Several and Start call it; a test whose program starts the control plane calls it itself.
func SkipIfShort(t testing.TB) {
	t.Helper()
	if testing.Short() {
		t.Skip("needs a control plane")
	}
}

// Shared lends the package's cluster to a test, and starts it on first use. When the test ends,
// every object that it added is deleted; changes to objects that were there before are not undone.
// A subtest must not call Shared if its parent did: it calls For.
func Shared(t testing.TB) *Cluster {
	t.Helper()
	return Several(t, 1)[0]
}

// Several is Shared for a test that needs n clusters.
func Several(t testing.TB, n int) []*Cluster {
	t.Helper()
	SkipIfShort(t)
	if shared.options == nil {
		t.Fatal("testenv.Shared needs a TestMain that calls testenv.Main")
	}
	shared.inUse.Lock()
	t.Cleanup(shared.inUse.Unlock)
	for shared.err == nil && len(shared.clusters) < n {
		shared.err = addShared(t.Context())
	}
	if shared.err != nil {
		t.Fatal(shared.err)
	}

	clusters := make([]*Cluster, n)
	for i := range clusters {
		clusters[i] = shared.clusters[i].For(t)
		t.Cleanup(func() {
			clusters[i].reportFailure()
			if err := shared.wipers[i].wipe(context.Background()); err != nil {
				t.Errorf("wiping the shared cluster: %v", err)
			}
		})
	}
	return clusters
}

func addShared(ctx context.Context) error {
	c, err := start(ctx, *shared.options)
	if err != nil {
		return err
	}
	w, err := newWiper(ctx, c.Config())
	shared.clusters, shared.wipers = append(shared.clusters, c), append(shared.wipers, w)
	return err
}

// Start starts a cluster for this test alone. That takes several CPU-seconds, so prefer Shared.
func Start(t testing.TB, options sandbox.Options) *Cluster {
	t.Helper()
	SkipIfShort(t)
	c, err := start(t.Context(), options)
	if err != nil {
		t.Fatal(err)
	}
	c = c.For(t)
	t.Cleanup(func() {
		c.reportFailure()
		if err := c.Stop(); err != nil {
			t.Error(err)
		}
	})
	return c
}

// For returns a handle on the same cluster that fails another test, such as a subtest.
func (c *Cluster) For(t testing.TB) *Cluster {
	handle := *c
	handle.t = t
	return &handle
}

func start(ctx context.Context, options sandbox.Options) (*Cluster, error) {
	options.Progress = os.Stderr
	cluster, err := sandbox.Start(ctx, options)
	if err != nil {
		return nil, err
	}
	c := &Cluster{Cluster: cluster}
	if c.Client, err = fixture.NewClient(cluster.Config()); err == nil {
		c.Clientset, err = kubernetes.NewForConfig(cluster.Config())
	}
	if err != nil {
		return nil, errors.Join(err, cluster.Stop())
	}
	return c, nil
}

// RestartAPIServer kills the API server and waits until it is back.
func (c *Cluster) RestartAPIServer() {
	c.t.Helper()
	c.StopAPIServer()
	c.must(c.StartAPIServer(c.t.Context()))
}

func (c *Cluster) must(err error) {
	c.t.Helper()
	if err != nil {
		c.t.Fatal(err)
	}
}
