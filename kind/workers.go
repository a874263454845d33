package kind

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/wait"
	"sigs.k8s.io/kind/pkg/apis/config/v1alpha4"
	"sigs.k8s.io/kind/pkg/cluster/nodes"
	"sigs.k8s.io/kind/pkg/cluster/nodeutils"

	"github.com/gpugate/gpugate/internal/demo"
	"github.com/gpugate/gpugate/internal/fixture"
	"github.com/gpugate/gpugate/kind/internal/driver"
)

type object = map[string]any

// booted is the line that kind itself waits for. A command run before it can break the node's cgroups.
var booted = regexp.MustCompile("Reached target .*Multi-User System|detected cgroup v1")

// small is the first worker. Every example that needs less than a whole node fits on it.
var small = fixture.Node{GPUs: 1, MIG: map[string]int{driver.MIGProfile: 7}}

func gpuLabels(node fixture.Node) labels.Set {
	set := labels.Set{
		fixture.GPUPresentLabel: "true",
		fixture.GPUProductLabel: node.Node().Labels[fixture.GPUProductLabel],
		driver.GPUsLabel:        strconv.Itoa(node.GPUs),
	}
	if slices := node.MIG[driver.MIGProfile]; slices > 0 {
		set[driver.MIGSlicesLabel] = strconv.Itoa(slices)
	}
	return set
}

// clusterConfig has one small worker. Like every worker it registers with the taint, so that
// there is no moment at which it looks usable.
func clusterConfig() *v1alpha4.Cluster {
	tainted := encode(object{"kind": "JoinConfiguration", "nodeRegistration": object{"taints": []corev1.Taint{fixture.StartupTaint}}})
	return &v1alpha4.Cluster{
		// DeviceClasses serve nvidia.com/gpu, which is off by default before Kubernetes 1.36.
		FeatureGates: map[string]bool{"DRAExtendedResource": true},
		// From 1.35 a kubelet would refuse a host with cgroup v1.
		KubeadmConfigPatches: []string{encode(object{"kind": "KubeletConfiguration", "failCgroupV1": false})},
		Nodes: []v1alpha4.Node{
			{Role: v1alpha4.ControlPlaneRole},
			{Role: v1alpha4.WorkerRole, Labels: gpuLabels(small), KubeadmConfigPatches: []string{tainted}},
		},
	}
}

func (c Cluster) joinConfig(name, address, token string) string {
	nodeLabels := labels.Merge(gpuLabels(demo.Pool.Node), labels.Set{fixture.PoolLabel: demo.Pool.Name})
	return encode(object{
		"apiVersion": "kubeadm.k8s.io/v1beta4",
		"kind":       "JoinConfiguration",
		"discovery": object{"bootstrapToken": object{
			"apiServerEndpoint": c.controlPlane() + ":6443", "token": token, "unsafeSkipCAVerification": true,
		}},
		"nodeRegistration": object{
			"name":      name,
			"criSocket": "unix:///run/containerd/containerd.sock",
			"taints":    []corev1.Taint{fixture.StartupTaint},
			"kubeletExtraArgs": []object{
				{"name": "node-ip", "value": address},
				{"name": "node-labels", "value": nodeLabels.String()},
				{"name": "provider-id", "value": "kind://docker/" + c.Name + "/" + name},
			},
		},
		"skipPhases": []string{"preflight"},
	})
}

func encode(plain object) string {
	text, _ := json.Marshal(plain) // Plain data always encodes.
	return string(text)
}

func (c Cluster) controlPlane() string { return c.Name + "-control-plane" }

func (c Cluster) firstWorker() string { return c.Name + "-worker" }

func (c Cluster) workerPrefix() string { return c.Name + "-" + demo.Pool.Name + "-" }

// addWorkers does what kind cannot do for a running cluster: it starts node containers as kind
// would have, and joins them. It returns their names.
func (c Cluster) addWorkers(ctx context.Context, count int) ([]string, error) {
	existing, err := c.provider().ListNodes(c.Name)
	if err != nil {
		return nil, err
	}
	var names []string
	for i := 1; len(names) < count; i++ {
		if name := c.workerPrefix() + strconv.Itoa(i); find(existing, name) == nil {
			names = append(names, name)
		}
	}
	group, ctx := errgroup.WithContext(ctx)
	for _, name := range names {
		group.Go(func() error {
			if err := c.join(ctx, name); err != nil {
				return fmt.Errorf("adding node %s, which `make kind-reset` removes: %w", name, err)
			}
			return nil
		})
	}
	return names, group.Wait()
}

func (c Cluster) startContainer(ctx context.Context, name string) error {
	// What kind chose for this machine, such as a proxy or /dev/fuse, is copied from its own worker.
	described, err := docker(ctx, "inspect", "--format={{json .}}", c.firstWorker())
	if err != nil {
		return err
	}
	var model struct {
		Image      string
		Config     struct{ Env []string }
		HostConfig struct {
			NetworkMode, UsernsMode string
			Binds                   []string
			Devices                 []struct{ PathOnHost string }
		}
	}
	if err := json.Unmarshal([]byte(described), &model); err != nil {
		return fmt.Errorf("reading docker inspect: %w", err)
	}
	args := []string{
		"run", "--name", name, "--hostname", name, "--net", model.HostConfig.NetworkMode, "--userns=" + model.HostConfig.UsernsMode,
		// By these labels kind finds the container, also to delete it.
		"--label", "io.x-k8s.kind.cluster=" + c.Name, "--label", "io.x-k8s.kind.role=worker",
		"--detach", "--tty", "--restart=on-failure:1", "--init=false", "--cgroupns=private", "--privileged",
		"--security-opt", "seccomp=unconfined", "--security-opt", "apparmor=unconfined",
		"--tmpfs", "/tmp", "--tmpfs", "/run", "--volume", "/var",
	}
	for _, bind := range model.HostConfig.Binds {
		args = append(args, "--volume", bind)
	}
	for _, device := range model.HostConfig.Devices {
		args = append(args, "--device", device.PathOnHost)
	}
	for _, variable := range model.Config.Env {
		args = append(args, "-e", variable)
	}
	_, err = docker(ctx, append(args, model.Image)...)
	return err
}

// join starts a worker's container, and joins it to the cluster.
func (c Cluster) join(ctx context.Context, name string) error {
	if err := c.startContainer(ctx, name); err != nil {
		return err
	}
	err := wait.PollUntilContextTimeout(ctx, 500*time.Millisecond, 3*time.Minute, true, func(ctx context.Context) (bool, error) {
		log, err := docker(ctx, "logs", name)
		return booted.MatchString(log), err
	})
	if err != nil {
		return fmt.Errorf("waiting for it to boot: %w", err)
	}
	all, err := c.provider().ListNodes(c.Name)
	if err != nil {
		return err
	}
	node := find(all, name)
	if node == nil {
		return errors.New("its container is gone")
	}
	if err := loadImage(ctx, node); err != nil {
		return err
	}
	address, _, err := node.IP()
	if err != nil {
		return err
	}
	// The token that kind made expires after a day.
	token, err := docker(ctx, "exec", c.controlPlane(), "kubeadm", "token", "create", "--ttl=15m")
	if err != nil {
		return err
	}
	const configFile = "/kind/kubeadm.conf"
	if err := nodeutils.WriteFile(node, configFile, c.joinConfig(name, address, token)); err != nil {
		return err
	}
	_, err = docker(ctx, "exec", "--privileged", name, "kubeadm", "join", "--config", configFile)
	return err
}

func (c Cluster) removeWorkers(ctx context.Context) error {
	all, err := c.provider().ListNodes(c.Name)
	if err != nil {
		return err
	}
	for _, node := range all {
		if strings.HasPrefix(node.String(), c.workerPrefix()) {
			if _, err := docker(ctx, "rm", "--force", "--volumes", node.String()); err != nil {
				return err
			}
		}
	}
	return nil
}

func find(all []nodes.Node, name string) nodes.Node {
	if i := slices.IndexFunc(all, func(node nodes.Node) bool { return node.String() == name }); i >= 0 {
		return all[i]
	}
	return nil
}
