package main

import (
	"context"
	"errors"
	"flag"
	"fmt"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/runtime"
	clientgoscheme "k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/klog/v2"
	controllerconfig "sigs.k8s.io/controller-runtime/pkg/config"
	"sigs.k8s.io/controller-runtime/pkg/healthz"
	"sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	metricsserver "sigs.k8s.io/controller-runtime/pkg/metrics/server"

	"github.com/gpugate/gpugate/admission"
	"github.com/gpugate/gpugate/api/v1alpha1"
	"github.com/gpugate/gpugate/internal/stored"
	"github.com/gpugate/gpugate/internal/version"
	"github.com/gpugate/gpugate/readiness"
)

type controllerOptions struct {
	kubeconfig     string
	leaderElect    bool
	metricsAddress string
	healthAddress  string
	pprofAddress   string
	qps            float32
	runReadiness   bool
	runAdmission   bool
	admission      admission.Options
}

func newControllerCommand() *cobra.Command {
	var o controllerOptions
	command := &cobra.Command{
		Use:   "controller",
		Short: "Run readiness and admission",
		Args:  cobra.NoArgs,
		RunE:  func(cmd *cobra.Command, _ []string) error { return o.run(cmd.Context()) },
	}
	flags := command.Flags()
	flags.StringVar(&o.kubeconfig, "kubeconfig", "", "kubeconfig file; by default $KUBECONFIG, ~/.kube/config or the pod's service account")
	flags.StringVar(&o.admission.Namespace, "namespace", "gpugate-system", "namespace for placeholders and the leader's lease")
	flags.BoolVar(&o.leaderElect, "leader-elect", false, "act only while holding the lease; needed with more than one replica")
	flags.StringVar(&o.metricsAddress, "metrics-bind-address", ":8080", "address of /metrics; 0 turns it off")
	flags.StringVar(&o.healthAddress, "health-probe-bind-address", ":8081", "address of /healthz and /readyz; 0 turns them off")
	flags.StringVar(&o.pprofAddress, "pprof-bind-address", "0", "address of /debug/pprof; 0 turns it off")
	flags.Float32Var(&o.qps, "kube-api-qps", 500, "requests a second that each API client may make, with bursts of twice that")
	flags.BoolVar(&o.runReadiness, "readiness", true, "lift and set taints by ReadinessRules")
	flags.BoolVar(&o.runAdmission, "admission", true, "admit queued jobs")
	o.admission.AddFlags(flags)

	logFlags := flag.NewFlagSet("klog", flag.ContinueOnError)
	klog.InitFlags(logFlags)
	flags.AddGoFlag(logFlags.Lookup("v"))
	return command
}

func (o *controllerOptions) run(ctx context.Context) error {
	if !o.runReadiness && !o.runAdmission {
		return errors.New("--readiness=false and --admission=false leave nothing to run")
	}
	log.SetLogger(klog.NewKlogr())

	mgr, err := o.newManager()
	if err != nil {
		return err
	}
	if o.runReadiness {
		if err := readiness.Setup(mgr); err != nil {
			return fmt.Errorf("setting up readiness: %w", err)
		}
	}
	if o.runAdmission {
		if err := admission.Setup(mgr, o.admission); err != nil {
			return fmt.Errorf("setting up admission: %w", err)
		}
	}
	go tuneGarbageCollector(ctx)
	klog.InfoS("Starting gpugate", "version", version.String())
	return mgr.Start(ctx)
}

func (o *controllerOptions) newManager() (manager.Manager, error) {
	config, err := o.restConfig()
	if err != nil {
		return nil, err
	}
	scheme := runtime.NewScheme()
	if err := errors.Join(clientgoscheme.AddToScheme(scheme), v1alpha1.AddToScheme(scheme)); err != nil {
		return nil, err
	}
	mgr, err := manager.New(config, manager.Options{
		Scheme:                        scheme,
		Metrics:                       metricsserver.Options{BindAddress: o.metricsAddress},
		HealthProbeBindAddress:        o.healthAddress,
		PprofBindAddress:              o.pprofAddress,
		LeaderElection:                o.leaderElect,
		LeaderElectionID:              "gpugate",
		LeaderElectionNamespace:       o.admission.Namespace,
		LeaderElectionReleaseOnCancel: true,
		// State in memory cannot be trusted after a panic, and a restart reads it anew.
		Controller: controllerconfig.Controller{RecoverPanic: new(false)},
	})
	if err != nil {
		return nil, fmt.Errorf("setting up the controller: %w", err)
	}
	return mgr, errors.Join(mgr.AddHealthzCheck("ping", healthz.Ping), mgr.AddReadyzCheck("ping", healthz.Ping))
}

func (o *controllerOptions) restConfig() (*rest.Config, error) {
	if o.qps <= 0 {
		return nil, fmt.Errorf("--kube-api-qps must be positive, not %v", o.qps)
	}
	rules := clientcmd.NewDefaultClientConfigLoadingRules()
	rules.ExplicitPath = o.kubeconfig
	config, err := clientcmd.NewNonInteractiveDeferredLoadingClientConfig(rules, nil).ClientConfig()
	if err != nil {
		return nil, fmt.Errorf("loading the kubeconfig: %w", err)
	}
	config.QPS = o.qps
	config.Burst = max(1, int(2*o.qps))
	// Inside a cluster compression costs more time than it saves.
	config.DisableCompression = true
	config.UserAgent = "gpugate/" + version.String()
	config.Wrap(stored.Transport)
	return config, nil
}
