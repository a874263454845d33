// Package kind runs gpugate's chart on a kind cluster whose workers have simulated GPUs.
package kind

import (
	"context"
	_ "embed"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/discovery"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"
	"sigs.k8s.io/kind/pkg/cluster"
	kindcmd "sigs.k8s.io/kind/pkg/cmd"

	"github.com/gpugate/gpugate/api/v1alpha1"
	"github.com/gpugate/gpugate/deploy"
	"github.com/gpugate/gpugate/internal/demo"
	"github.com/gpugate/gpugate/internal/fixture"
	"github.com/gpugate/gpugate/internal/manifest"
)

// image is also named in values.yaml and driver.yaml.
const image = "localhost/gpugate:kind"

var (
	//go:embed values.yaml
	chartValues []byte
	//go:embed driver.yaml
	driverManifests []byte
)

// Cluster names a kind cluster, which need not exist. Its methods reach it through Docker, never
// through the current kubectl context.
type Cluster struct {
	Name string
	// Source is the checkout that Up builds the image from.
	Source string
	// NodeImage is kind's node image for Up. Empty means kind's default.
	NodeImage string
	// Kubeconfig is the file that gets the cluster's context. Empty means kubectl's.
	Kubeconfig string
	// Out is told about progress.
	Out io.Writer
}

func (c Cluster) provider() *cluster.Provider {
	return cluster.NewProvider(cluster.ProviderWithDocker(), cluster.ProviderWithLogger(kindcmd.NewLogger()))
}

// Up creates the cluster with one small GPU worker, unless it exists, and installs gpugate. It
// returns once that worker's startup taint is lifted.
func (c Cluster) Up(ctx context.Context) error {
	exists, err := c.exists(ctx)
	if err != nil {
		return err
	}
	if _, err := os.Stat(filepath.Join(c.Source, "kind", "driver.yaml")); err != nil {
		return fmt.Errorf("the image is built from a gpugate checkout, which %q is not: run this in one, or pass --source", c.Source)
	}
	if err := c.buildImage(ctx); err != nil {
		return err
	}
	if !exists {
		if err := c.provider().Create(c.Name, cluster.CreateWithV1Alpha4Config(clusterConfig()),
			cluster.CreateWithNodeImage(c.NodeImage), cluster.CreateWithKubeconfigPath(c.Kubeconfig)); err != nil {
			return err
		}
	}
	nodes, err := c.provider().ListInternalNodes(c.Name)
	if err != nil {
		return err
	}
	if err := loadImage(ctx, nodes...); err != nil {
		return err
	}
	api, config, err := c.connect(ctx)
	if err != nil {
		return err
	}
	fmt.Fprintln(c.Out, "Installing gpugate and the simulated GPU driver.")
	if err := install(ctx, api, config); err != nil {
		return err
	}
	if err := c.awaitGPUs(ctx, api, c.firstWorker()); err != nil {
		return err
	}
	return c.declarePool(ctx, api)
}

// declarePool describes the workers that can be added. Each sees the whole machine, as the first does.
func (c Cluster) declarePool(ctx context.Context, api client.Client) error {
	var first corev1.Node
	if err := api.Get(ctx, client.ObjectKey{Name: c.firstWorker()}, &first); err != nil {
		return err
	}
	pool := demo.Pool.GPUPool()
	shape := pool.Spec.Node.DeepCopy()
	_, err := controllerutil.CreateOrPatch(ctx, api, pool, func() error {
		pool.Spec.Node = shape
		pool.Spec.Node.Allocatable = first.Status.Allocatable
		pool.Spec.Node.Labels = labels.Merge(gpuLabels(demo.Pool.Node), labels.Set{
			corev1.LabelOSStable: first.Labels[corev1.LabelOSStable], corev1.LabelArchStable: first.Labels[corev1.LabelArchStable],
		})
		return nil
	})
	return err
}

func install(ctx context.Context, api client.Client, config *rest.Config) error {
	versions, err := discovery.NewDiscoveryClientForConfig(config)
	if err != nil {
		return err
	}
	version, err := versions.ServerVersion()
	if err != nil {
		return err
	}
	values, err := deploy.ParseValues(chartValues)
	if err != nil {
		return err
	}
	chart, err := deploy.Manifests(deploy.Options{KubeVersion: version.GitVersion, Values: []deploy.Values{values}})
	if err != nil {
		return err
	}
	for _, stream := range [][]byte{deploy.CRDs(), chart, driverManifests} {
		if err := manifest.Apply(ctx, api, stream); err != nil {
			return err
		}
	}
	return nil
}

// Scale adds a fresh worker to the demo's pool, and returns once its startup taint is lifted.
func (c Cluster) Scale(ctx context.Context) error {
	api, _, err := c.connect(ctx)
	if err != nil {
		return err
	}
	names, err := c.addWorkers(ctx, 1)
	if err != nil {
		return err
	}
	return c.awaitGPUs(ctx, api, names[0])
}

// Demo tells the sandbox's story, playing the autoscaler itself. It calls Up if need be.
func (c Cluster) Demo(ctx context.Context) error {
	exists, err := c.exists(ctx)
	if err == nil && !exists {
		err = c.Up(ctx)
	}
	if err != nil {
		return err
	}
	api, _, err := c.connect(ctx)
	if err != nil {
		return err
	}
	jobs, nodes, err := leftovers(ctx, api)
	if err != nil {
		return err
	}
	if len(jobs.Items)+len(nodes.Items) > 0 {
		return fmt.Errorf("the demo starts from an empty pool and queue, but there are %d nodes and %d jobs: run `make kind-reset`", len(nodes.Items), len(jobs.Items))
	}
	fmt.Fprintf(c.Out, "kind has no autoscaler, so this command starts %d workers when gpugate asks for them. They take a while to join.\n\n", demo.Gang)
	addNodes := func(ctx context.Context) error {
		_, err := c.addWorkers(ctx, demo.Gang)
		return err
	}
	err = demo.Run(ctx, api, c.Out, addNodes, func(job *batchv1.Job) {
		container := &job.Spec.Template.Spec.Containers[0]
		container.Image = image
		container.ImagePullPolicy = corev1.PullNever
		container.Command = []string{"gpugate-kind-driver", "work"}
	})
	if err != nil {
		return err
	}
	fmt.Fprintf(c.Out, "\nOK: the job took no quota until the GPUs of its %d new nodes worked. Deleting both jobs; the nodes stay.\n", demo.Gang)
	return demo.DeleteJobs(ctx, api)
}

// Reset deletes the queued Jobs of the default namespace, and the workers that were added since Up.
func (c Cluster) Reset(ctx context.Context) error {
	api, _, err := c.connect(ctx)
	if err != nil {
		return err
	}
	jobs, nodes, err := leftovers(ctx, api)
	if err != nil {
		return err
	}
	for _, job := range jobs.Items {
		if err := api.Delete(ctx, &job, client.PropagationPolicy(metav1.DeletePropagationBackground)); client.IgnoreNotFound(err) != nil {
			return err
		}
	}
	// A running kubelet would register its node again.
	if err := c.removeWorkers(ctx); err != nil {
		return err
	}
	for _, node := range nodes.Items {
		if err := api.Delete(ctx, &node); client.IgnoreNotFound(err) != nil {
			return err
		}
	}
	fmt.Fprintf(c.Out, "Deleted %d jobs and %d nodes.\n", len(jobs.Items), len(nodes.Items))
	return nil
}

func leftovers(ctx context.Context, api client.Client) (jobs batchv1.JobList, nodes corev1.NodeList, err error) {
	if err = api.List(ctx, &jobs, client.InNamespace(metav1.NamespaceDefault), client.HasLabels{v1alpha1.LabelQueue}); err == nil {
		err = api.List(ctx, &nodes, client.MatchingLabels{fixture.PoolLabel: demo.Pool.Name})
	}
	return jobs, nodes, err
}

// Down deletes the cluster, if there is one, and its kubectl context.
func (c Cluster) Down(ctx context.Context) error {
	if _, err := c.exists(ctx); err != nil {
		return err
	}
	return c.provider().Delete(c.Name, c.Kubeconfig)
}

// exists is the first step of every method, and so is where a missing engine is reported.
func (c Cluster) exists(ctx context.Context) (bool, error) {
	if err := checkEngine(ctx); err != nil {
		return false, err
	}
	names, err := c.provider().List()
	return slices.Contains(names, c.Name), err
}

func (c Cluster) connect(ctx context.Context) (client.WithWatch, *rest.Config, error) {
	if exists, err := c.exists(ctx); err != nil {
		return nil, nil, err
	} else if !exists {
		return nil, nil, fmt.Errorf("there is no kind cluster %q: run `make kind-up`", c.Name)
	}
	kubeconfig, err := c.provider().KubeConfig(c.Name, false)
	if err != nil {
		return nil, nil, err
	}
	config, err := clientcmd.RESTConfigFromKubeConfig([]byte(kubeconfig))
	if err != nil {
		return nil, nil, err
	}
	config.QPS = -1
	api, err := fixture.NewClient(config)
	return api, config, err
}

func (c Cluster) awaitGPUs(ctx context.Context, api client.Client, name string) error {
	fmt.Fprintf(c.Out, "Node %s has joined. Waiting for its GPUs.\n", name)
	err := wait.PollUntilContextTimeout(ctx, time.Second, 10*time.Minute, true, func(ctx context.Context) (bool, error) {
		var node corev1.Node
		err := api.Get(ctx, client.ObjectKey{Name: name}, &node)
		starting := slices.ContainsFunc(node.Spec.Taints, func(taint corev1.Taint) bool { return taint.MatchTaint(&fixture.StartupTaint) })
		return err == nil && !starting, client.IgnoreNotFound(err)
	})
	if err != nil {
		return fmt.Errorf("node %s keeps its startup taint; see `kubectl --context kind-%s get pods -A`: %w", name, c.Name, err)
	}
	fmt.Fprintf(c.Out, "Node %s: taint lifted.\n", name)
	return nil
}
