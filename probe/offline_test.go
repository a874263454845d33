package probe_test

import (
	"io"
	"net"
	"strings"
	"sync/atomic"
	"testing"

	"k8s.io/client-go/tools/clientcmd"

	"github.com/gpugate/gpugate/internal/standin"
	"github.com/gpugate/gpugate/internal/testenv"
)

// service stands for the API server's Service. A connection that is made before
// it is opened gets no answer, then or later.
type service struct {
	kubeconfig string
	open       atomic.Bool
}

func newService(n *node) *service {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	n.must(err)
	n.t.Cleanup(func() { _ = listener.Close() })
	config, err := clientcmd.LoadFromFile(n.cluster.Kubeconfig())
	n.must(err)
	for _, cluster := range config.Clusters {
		cluster.Server = "https://" + listener.Addr().String()
	}
	s := &service{kubeconfig: n.path("kubeconfig")}
	n.must(clientcmd.WriteToFile(*config, s.kubeconfig))
	backend := strings.TrimPrefix(n.cluster.Config().Host, "https://")
	go func() {
		for {
			client, err := listener.Accept()
			if err != nil {
				return
			}
			go s.serve(client, backend)
		}
	}()
	return s
}

func (s *service) serve(client net.Conn, backend string) {
	defer client.Close()
	to := io.Discard
	if s.open.Load() {
		server, err := net.Dial("tcp", backend)
		if err != nil {
			return
		}
		defer server.Close()
		go func() { _, _ = io.Copy(client, server) }()
		to = server
	}
	_, _ = io.Copy(to, client)
}

func TestChecksBeforeTheAPIServerIsReachable(t *testing.T) {
	n := newNode(t, standin.Healthy(4), "nvidia.com/mig.config=all-1g.10gb")
	s := newService(n)
	n.start("--kubeconfig", s.kubeconfig)
	n.awaitPage("/metrics", "gpugate_probe_gpus 4")
	n.awaitChecks(1)
	// The layout that the probe cannot yet know of is not there.
	if code, output := exit(t, n.command("npd", "--polarity=positive")); code != 2 {
		t.Errorf("npd: exit %d: %s", code, output)
	}

	s.open.Store(true)
	n.await("False/MIGNotConfigured")
	n.label("nvidia.com/mig.config=all-disabled")
	n.await(ready)
	n.expectHistory("False/MIGNotConfigured", ready)
}

func TestPauseOutlastsARestartWithNoAPIServer(t *testing.T) {
	n := newNode(t, standin.Healthy(4), "nvidia.com/gpu.deploy.dra-driver=paused-for-driver-upgrade")
	n.start()
	n.await("Unknown/Paused", "dra-driver")
	n.probe.Kill()
	n.set(hanging)

	s := newService(n)
	n.start("--kubeconfig", s.kubeconfig)
	testenv.Eventually(t, func() error {
		return testenv.Equal("the verdict is logged", strings.Contains(n.probe.Log(), "reason=Paused"), true)
	})
	n.must(testenv.Equal("checks", len(n.journal("hang")), 0))

	n.set(standin.Healthy(4))
	n.label("nvidia.com/gpu.deploy.dra-driver=true")
	s.open.Store(true)
	n.await(ready)
}
