//go:build cgo

package driver

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/NVIDIA/go-nvml/pkg/dl"
	"github.com/NVIDIA/go-nvml/pkg/nvml"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/gpugate/gpugate/probe/internal/health"
)

// session is an open NVML library.
type session struct {
	nvml    nvml.Interface
	library *dl.DynamicLibrary
	// announce tells the parent of each call, so that it can name one that hangs.
	announce func(step string)
}

func queryNVML(path string, fabricWait time.Duration, announce func(step string)) health.Observation {
	s := session{nvml: nvml.New(nvml.WithLibraryPath(path)), library: dl.New(path, dl.RTLD_LAZY|dl.RTLD_GLOBAL), announce: announce}
	if fault := s.open(path); fault != nil {
		return health.Observation{Fault: fault}
	}
	defer func() { _ = s.call("nvmlShutdown", "", s.nvml.Shutdown) }()

	var o health.Observation
	_ = s.call("nvmlSystemGetDriverVersion", "", func() (ret nvml.Return) {
		o.DriverVersion, ret = s.nvml.SystemGetDriverVersion()
		return ret
	})
	var count int
	if ret := s.call("nvmlDeviceGetCount", "", func() (ret nvml.Return) {
		count, ret = s.nvml.DeviceGetCount()
		return ret
	}); ret != nvml.SUCCESS {
		o.Fault = health.Faultf(health.DriverUnusable, "nvmlDeviceGetCount: %s", s.describe(ret))
		return o
	}
	var queries []*gpuQuery
	for index := range count {
		queries = append(queries, s.queryGPU(index))
	}
	awaitFabric(queries, fabricWait)
	for _, q := range queries {
		o.GPUs = append(o.GPUs, q.gpu)
	}
	return o
}

// awaitFabric asks again about the GPUs that are joining the fabric. A later
// check cannot do that: without persistence mode, a GPU begins anew in each session.
func awaitFabric(queries []*gpuQuery, limit time.Duration) {
	if !slices.ContainsFunc(queries, (*gpuQuery).isJoiningFabric) {
		return
	}
	// A GPU that takes longer is reported as it is.
	_ = wait.PollUntilContextTimeout(context.Background(), 100*time.Millisecond, limit, false, func(context.Context) (bool, error) {
		for _, q := range queries {
			if q.isJoiningFabric() {
				q.fabric()
			}
		}
		return !slices.ContainsFunc(queries, (*gpuQuery).isJoiningFabric), nil
	})
}

func (s session) open(path string) *health.DriverFault {
	// go-nvml would load it too, but hides the loader's reason for refusing.
	s.announce("dlopen")
	if err := s.library.Open(); err != nil {
		return health.Faultf(health.DriverUnusable, "loading NVML: %v", err)
	}
	switch ret := s.call("nvmlInit", "", s.nvml.Init); ret {
	case nvml.SUCCESS:
		return nil
	case nvml.ERROR_DRIVER_NOT_LOADED:
		return health.Faultf(health.DriverNotLoaded, "NVML reports that the driver is not loaded")
	case nvml.ERROR_LIB_RM_VERSION_MISMATCH:
		return health.Faultf(health.DriverMismatch, "%s and the loaded kernel module are from different driver versions", path)
	case nvml.ERROR_OPERATING_SYSTEM, nvml.ERROR_NO_PERMISSION:
		return health.Faultf(health.DriverUnusable, "nvmlInit: %s; the probe needs access to /dev/nvidia*", s.describe(ret))
	default:
		return health.Faultf(health.DriverUnusable, "nvmlInit in %s: %s", path, s.describe(ret))
	}
}

// call runs do unless the library lacks the function, which would kill the process.
func (s session) call(function, subject string, do func() nvml.Return) nvml.Return {
	if !s.exports(function) {
		return nvml.ERROR_FUNCTION_NOT_FOUND
	}
	s.announce(function + subject)
	return do()
}

// versioned lists the later names that go-nvml prefers for the functions used here.
var versioned = map[string][]string{
	"nvmlInit": {"_v2"}, "nvmlDeviceGetCount": {"_v2"}, "nvmlDeviceGetHandleByIndex": {"_v2"}, "nvmlDeviceGetPciInfo": {"_v3", "_v2"},
}

func (s session) exports(function string) bool {
	found := func(suffix string) bool { return s.library.Lookup(function+suffix) == nil }
	return slices.ContainsFunc(versioned[function], found) || found("")
}

func (s session) describe(ret nvml.Return) string {
	switch {
	case ret == nvml.ERROR_FUNCTION_NOT_FOUND:
		return "the library lacks this function"
	case s.exports("nvmlErrorString"):
		// go-nvml's string points into the library's memory, and is read after the shutdown.
		return strings.Clone(ret.Error())
	}
	return fmt.Sprintf("NVML error %d", ret)
}
