//go:build cgo

package driver

import (
	"encoding/binary"
	"fmt"
	"slices"

	"github.com/NVIDIA/go-nvml/pkg/nvml"

	"github.com/gpugate/gpugate/probe/internal/health"
)

// gpuQuery collects the answers about one GPU.
type gpuQuery struct {
	session
	device nvml.Device
	gpu    health.GPU
	// gone stops further calls to a GPU that is lost or needs a reset.
	gone bool
}

func (s session) queryGPU(index int) *gpuQuery {
	q := &gpuQuery{session: s, gpu: health.GPU{Identity: health.Identity{Index: index}}}
	if !q.ask(health.CheckLost, "nvmlDeviceGetHandleByIndex", func() (ret nvml.Return) {
		q.device, ret = s.nvml.DeviceGetHandleByIndex(index)
		return ret
	}) {
		// Whatever the code, a GPU with no handle cannot pass for healthy.
		if !q.gone {
			q.gpu.Failures[0].Kind = health.Lost
		}
		return q
	}
	q.identity()
	q.fabric()
	q.mig()
	q.memoryErrors()
	q.recoveryAction()
	q.performance()
	return q
}

// ask makes one call, and records its failure against a check.
func (q *gpuQuery) ask(check health.Check, function string, do func() nvml.Return) bool {
	if q.gone {
		return false
	}
	ret := q.call(function, " on "+q.gpu.String(), do)
	if ret == nvml.SUCCESS {
		return true
	}
	kind := kindOf(ret)
	if check == health.CheckLost && ret == nvml.ERROR_INVALID_ARGUMENT {
		// These calls take nothing but the handle. Were they skipped, a GPU that answers none would pass.
		kind = health.Unexpected
	}
	q.gone = kind == health.Lost || kind == health.ResetRequired
	q.gpu.Failures = append(q.gpu.Failures, health.Failure{Check: check, Kind: kind, Call: function, Error: q.describe(ret)})
	return false
}

// get is ask for a call with one value, which is zero unless the call succeeds.
func get[T any](q *gpuQuery, check health.Check, function string, do func() (T, nvml.Return)) (value T, ok bool) {
	ok = q.ask(check, function, func() nvml.Return {
		got, ret := do()
		if ret == nvml.SUCCESS {
			value = got
		}
		return ret
	})
	return value, ok
}

func kindOf(ret nvml.Return) health.FailureKind {
	switch ret {
	case nvml.ERROR_GPU_IS_LOST:
		return health.Lost
	case nvml.ERROR_RESET_REQUIRED:
		return health.ResetRequired
	case nvml.ERROR_NO_PERMISSION:
		return health.Denied
	case nvml.ERROR_NOT_SUPPORTED, nvml.ERROR_FUNCTION_NOT_FOUND, nvml.ERROR_ARGUMENT_VERSION_MISMATCH,
		nvml.ERROR_INVALID_ARGUMENT, nvml.ERROR_DEPRECATED, nvml.ERROR_VGPU_ECC_NOT_SUPPORTED:
		return health.Unsupported
	}
	return health.Unexpected
}

func (q *gpuQuery) identity() {
	if pci, ok := get(q, health.CheckLost, "nvmlDeviceGetPciInfo", q.device.GetPciInfo); ok {
		q.gpu.PCI = pciAddress(pci)
	}
	q.gpu.UUID, _ = get(q, health.CheckLost, "nvmlDeviceGetUUID", q.device.GetUUID)
	q.gpu.Name, _ = get(q, health.CheckLost, "nvmlDeviceGetName", q.device.GetName)
	// NVML caches the answers above. This one is the first to reach the GPU.
	memory, _ := get(q, health.CheckLost, "nvmlDeviceGetMemoryInfo", q.device.GetMemoryInfo)
	q.gpu.MemoryBytes = memory.Total
}

// pciAddress respells NVML's 00000000:1A:00.0 as the kernel does. Only that
// text has the function number.
func pciAddress(pci nvml.PciInfo) string {
	text := make([]byte, len(pci.BusId))
	for i, c := range pci.BusId {
		text[i] = byte(c)
	}
	domain, bus, device, function := pci.Domain, pci.Bus, pci.Device, 0
	_, _ = fmt.Sscanf(string(text), "%x:%x:%x.%x", &domain, &bus, &device, &function)
	return fmt.Sprintf("%04x:%02x:%02x.%x", domain, bus, device, function)
}

func (q *gpuQuery) isJoiningFabric() bool {
	return !q.gone && (q.gpu.FabricState == nvml.GPU_FABRIC_STATE_NOT_STARTED || q.gpu.FabricState == nvml.GPU_FABRIC_STATE_IN_PROGRESS)
}

// fabric replaces any earlier answers about the fabric.
func (q *gpuQuery) fabric() {
	q.gpu.Failures = slices.DeleteFunc(q.gpu.Failures, func(f health.Failure) bool {
		return f.Check == health.CheckFabric || f.Check == health.CheckFabricHealth
	})
	info, ok := get(q, health.CheckFabric, "nvmlDeviceGetGpuFabricInfo", q.device.GetGpuFabricInfo)
	q.gpu.FabricState, q.gpu.FabricStatus = int(info.State), int(info.Status)
	if ok && info.State != nvml.GPU_FABRIC_STATE_COMPLETED {
		return // Health has a meaning only after that.
	}
	v3, _ := get(q, health.CheckFabricHealth, "nvmlDeviceGetGpuFabricInfoV", q.device.GetGpuFabricInfoV().V3)
	q.gpu.FabricHealth = int(v3.HealthSummary)
	if !ok {
		// The first call is deprecated, so a driver may have only the second.
		q.gpu.FabricState, q.gpu.FabricStatus = int(v3.State), int(v3.Status)
	}
}

func (q *gpuQuery) mig() {
	var current, pending int
	q.gpu.MIGSupported = q.ask(health.CheckMIGMode, "nvmlDeviceGetMigMode", func() (ret nvml.Return) {
		current, pending, ret = q.device.GetMigMode()
		return ret
	})
	if !q.gpu.MIGSupported {
		return
	}
	q.gpu.MIGEnabled, q.gpu.MIGChangePending = current == nvml.DEVICE_MIG_ENABLE, current != pending
	if !q.gpu.MIGEnabled {
		return
	}
	if slots, ok := get(q, health.CheckMIGInstances, "nvmlDeviceGetMaxMigDeviceCount", q.device.GetMaxMigDeviceCount); ok {
		q.ask(health.CheckMIGInstances, "nvmlDeviceGetMigDeviceHandleByIndex", func() nvml.Return { return q.countMIGInstances(slots) })
	}
}

func (q *gpuQuery) countMIGInstances(slots int) nvml.Return {
	for slot := range slots {
		switch _, ret := q.device.GetMigDeviceHandleByIndex(slot); ret {
		case nvml.SUCCESS:
			q.gpu.MIGInstances++
		case nvml.ERROR_NOT_FOUND, nvml.ERROR_INVALID_ARGUMENT: // an empty slot
		default:
			return ret
		}
	}
	return nvml.SUCCESS
}

func (q *gpuQuery) memoryErrors() {
	q.gpu.ECCErrors, _ = get(q, health.CheckECC, "nvmlDeviceGetTotalEccErrors", func() (uint64, nvml.Return) {
		return q.device.GetTotalEccErrors(nvml.MEMORY_ERROR_TYPE_UNCORRECTED, nvml.VOLATILE_ECC)
	})
	sram, _ := get(q, health.CheckSRAM, "nvmlDeviceGetSramEccErrorStatus", q.device.GetSramEccErrorStatus)
	q.gpu.SRAMThresholdExceeded = sram.BThresholdExceeded != 0
	q.ask(health.CheckRowRemap, "nvmlDeviceGetRemappedRows", func() nvml.Return {
		_, _, pending, failed, ret := q.device.GetRemappedRows()
		if ret == nvml.SUCCESS {
			q.gpu.RemapPending, q.gpu.RemapFailed = pending, failed
		}
		return ret
	})
	retirement, _ := get(q, health.CheckRetiredPages, "nvmlDeviceGetRetiredPagesPendingStatus", q.device.GetRetiredPagesPendingStatus)
	q.gpu.RetirementPending = retirement == nvml.FEATURE_ENABLED
}

func (q *gpuQuery) recoveryAction() {
	q.gpu.RecoveryAction, _ = get(q, health.CheckRecovery, "nvmlDeviceGetFieldValues", func() (int, nvml.Return) {
		fields := []nvml.FieldValue{{FieldId: nvml.FI_DEV_GET_GPU_RECOVERY_ACTION}}
		if ret := q.device.GetFieldValues(fields); ret != nvml.SUCCESS {
			return 0, ret
		}
		ret := nvml.Return(fields[0].NvmlReturn)
		if ret != nvml.SUCCESS && kindOf(ret) == health.Unexpected {
			ret = nvml.ERROR_NOT_SUPPORTED // NVML names no code for a field that it does not know.
		}
		return int(binary.NativeEndian.Uint32(fields[0].Value[:])), ret
	})
}

func (q *gpuQuery) performance() {
	q.ask(health.CheckNVLink, "nvmlDeviceGetNvLinkState", q.countNVLinks)
	q.gpu.ClockEvents, _ = get(q, health.CheckThrottling, "nvmlDeviceGetCurrentClocksEventReasons", q.device.GetCurrentClocksEventReasons)
	mode, ok := get(q, health.CheckPersistence, "nvmlDeviceGetPersistenceMode", q.device.GetPersistenceMode)
	q.gpu.PersistenceOff = ok && mode == nvml.FEATURE_DISABLED
}

func (q *gpuQuery) countNVLinks() nvml.Return {
	for link := range nvml.NVLINK_MAX_LINKS {
		switch state, ret := q.device.GetNvLinkState(link); {
		case ret == nvml.SUCCESS && state == nvml.FEATURE_ENABLED:
			q.gpu.NVLinksUp++
		case ret == nvml.SUCCESS:
			q.gpu.NVLinksDown++
		case kindOf(ret) != health.Unsupported:
			return ret
		}
	}
	if q.gpu.NVLinksUp+q.gpu.NVLinksDown == 0 {
		return nvml.ERROR_NOT_SUPPORTED
	}
	return nvml.SUCCESS
}
