//go:build !cgo

package driver

import (
	"time"

	"github.com/gpugate/gpugate/probe/internal/health"
)

// A static build is good for the npd command, which never loads NVML.
func queryNVML(string, time.Duration, func(string)) health.Observation {
	return health.Observation{Fault: health.Faultf(health.DriverUnusable, "this gpugate-probe was built without cgo and cannot load NVML")}
}
