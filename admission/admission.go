// Package admission admits a queued job only when all of its pods fit on ready
// nodes, and asks the autoscaler for nodes until they do.
package admission

import (
	"errors"
	"fmt"

	"github.com/spf13/pflag"
	cliflag "k8s.io/component-base/cli/flag"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/manager"

	"github.com/gpugate/gpugate/admission/internal/config"
	"github.com/gpugate/gpugate/admission/internal/controller"
	"github.com/gpugate/gpugate/admission/internal/engine"
	"github.com/gpugate/gpugate/admission/internal/placement"
)

// Options configure admission. Those that are not exported are set by flags.
type Options struct {
	// Namespace is where placeholders go.
	Namespace string

	configFile   string
	featureGates map[string]bool
	// engine is nil without AddFlags, and the defaults apply.
	engine *engine.Options
}

// AddFlags binds the options, other than Namespace, to flags.
func (o *Options) AddFlags(flags *pflag.FlagSet) {
	defaults := engine.DefaultOptions
	o.engine = new(defaults)
	flags.StringVar(&o.configFile, "config", "", "YAML file with further job kinds and the integrations to run")
	flags.Var(cliflag.NewMapStringBool(&o.featureGates), "feature-gates", "the scheduler's feature gates that differ from its version's defaults, such as DRADeviceTaints=true")
	flags.IntVar(&o.engine.MaxPlaceholders, "max-placeholders", defaults.MaxPlaceholders, "most placeholders that may exist at once; 0 allows none")
	flags.DurationVar(&o.engine.BindBackoff, "bind-backoff", defaults.BindBackoff, "first wait after a bind timeout; it doubles up to 1h")
	flags.DurationVar(&o.engine.ScaleUpBackoff, "scale-up-backoff", defaults.ScaleUpBackoff, "first wait after a failed scale-up; it doubles up to 1h")
}

// Setup adds admission to the manager. It reads and writes nothing until the
// manager is the leader. The manager's liveness check fails if admission hangs.
func Setup(mgr manager.Manager, o Options) error {
	engineOptions, err := o.engineOptions()
	if err != nil {
		return err
	}
	if _, err := placement.FeaturesFor(nil, o.featureGates); err != nil {
		return err
	}
	settings, err := config.Load(o.configFile)
	if err != nil {
		return err
	}
	c, err := controller.New(mgr.GetConfig(), controller.Options{Namespace: o.Namespace, Config: settings, FeatureGates: o.featureGates, Engine: engineOptions})
	if err != nil {
		return err
	}
	return errors.Join(mgr.Add(c), mgr.AddHealthzCheck("admission", c.CheckLiveness))
}

func (o *Options) engineOptions() (engine.Options, error) {
	options := ptr.Deref(o.engine, engine.DefaultOptions)
	switch {
	case options.MaxPlaceholders < 0:
		return options, fmt.Errorf("--max-placeholders must not be negative, and is %d", options.MaxPlaceholders)
	case options.BindBackoff <= 0:
		return options, fmt.Errorf("--bind-backoff must be positive, not %s", options.BindBackoff)
	case options.ScaleUpBackoff <= 0:
		return options, fmt.Errorf("--scale-up-backoff must be positive, not %s", options.ScaleUpBackoff)
	}
	return options, nil
}
