// Package driver looks at the NVIDIA driver without risking the caller. NVML can
// hang, can kill its process, and blocks upgrades while it is open, so it is
// only ever loaded by a short-lived child.
package driver

import (
	"os"
	"path/filepath"
	"regexp"
	"runtime"
	"strings"

	securejoin "github.com/cyphar/filepath-securejoin"

	"github.com/gpugate/gpugate/probe/internal/health"
)

const libraryName = "libnvidia-ml.so.1"

// DefaultRoots returns where the GPU Operator, GKE and a distribution put the driver.
func DefaultRoots() []string {
	return []string{"/run/nvidia/driver", "/home/kubernetes/bin/nvidia", "/"}
}

// Host says where the node's files are. What is left empty is not looked at.
type Host struct {
	// Root is the host's root directory. DriverRoots are paths inside it.
	Root        string
	DriverRoots []string
	Sysfs       string
	// Library replaces the search of DriverRoots.
	Library string
}

// locate returns the library to load, or else the reason not to try.
func (h Host) locate() (string, *health.DriverFault) {
	library := h.Library
	if library == "" {
		if library = h.search(); library == "" {
			return "", health.Faultf(health.DriverNotFound, "there is no %s under %s", libraryName, strings.Join(h.DriverRoots, ", "))
		}
	} else if _, err := os.Stat(library); err != nil && strings.Contains(library, "/") {
		// A bare name is for the dynamic loader to find.
		return "", health.Faultf(health.DriverNotFound, "%v", err)
	}
	// NVML would load the module itself, which is the installer's job.
	if h.Sysfs != "" && !exists(filepath.Join(h.Sysfs, "module/nvidia")) {
		return "", health.Faultf(health.DriverNotLoaded, "the nvidia kernel module is not loaded")
	}
	return library, nil
}

func (h Host) search() string {
	triplet := map[string]string{"amd64": "x86_64", "arm64": "aarch64", "ppc64le": "powerpc64le"}[runtime.GOARCH] + "-linux-gnu"
	dirs := []string{
		"usr/lib64", "usr/lib/" + triplet, "lib64", "lib/" + triplet,
		".",                                                               // The root itself, so that any other layout can be named.
		"usr/local/lib", "usr/local/glibc/usr/lib", "usr/local/glibc/lib", // Talos
		"usr/lib/nvidia/tesla", "usr/lib", // Bottlerocket
	}
	for _, root := range h.DriverRoots {
		root = within(h.Root, root)
		for _, dir := range dirs {
			if library := within(root, dir, libraryName); exists(library) {
				return library
			}
		}
	}
	return ""
}

var sharedNVSwitchMode = regexp.MustCompile(`(?m)^\s*FABRIC_MODE\s*=\s*1\b`)

// sharesNVSwitch reports whether the fabric manager is set to its shared NVSwitch mode.
func (h Host) sharesNVSwitch() bool {
	for _, root := range h.DriverRoots {
		if config, err := os.ReadFile(within(within(h.Root, root), "usr/share/nvidia/nvswitch/fabricmanager.cfg")); err == nil {
			return sharedNVSwitchMode.Match(config)
		}
	}
	return false
}

// pciGPUs lists the NVIDIA GPUs on the PCI bus, apart from virtual functions.
func (h Host) pciGPUs() (onBus, passedThrough []string) {
	if h.Sysfs == "" {
		return nil, nil
	}
	bus := filepath.Join(h.Sysfs, "bus/pci/devices")
	devices, _ := os.ReadDir(bus) // Some virtual machines have no PCI bus.
	for _, device := range devices {
		dir := filepath.Join(bus, device.Name())
		isDisplay := hasPrefix(dir, "class", "0x0300") || hasPrefix(dir, "class", "0x0302")
		if !isDisplay || !hasPrefix(dir, "vendor", "0x10de") || exists(filepath.Join(dir, "physfn")) {
			continue
		}
		link, _ := os.Readlink(filepath.Join(dir, "driver"))
		if bound := filepath.Base(link); strings.Contains(bound, "vfio") || bound == "pci-stub" {
			passedThrough = append(passedThrough, device.Name())
		} else {
			onBus = append(onBus, device.Name())
		}
	}
	return onBus, passedThrough
}

// toolkitReady reports whether the container runtime has been taught about GPUs.
func (h Host) toolkitReady() bool {
	if exists(within(h.Root, "run/nvidia/validations/toolkit-ready")) {
		return true
	}
	for _, dir := range []string{"var/run/cdi", "etc/cdi"} {
		specs, _ := os.ReadDir(within(h.Root, dir))
		for _, spec := range specs {
			if ext := filepath.Ext(spec.Name()); strings.Contains(spec.Name(), "nvidia") && (ext == ".json" || ext == ".yaml") {
				return true
			}
		}
	}
	return false
}

// within joins a path to root and follows its symlinks as if root were "/".
// It returns "", which names no file, if root is empty or cannot be read.
func within(root string, elements ...string) string {
	if root == "" {
		return ""
	}
	root, err := filepath.Abs(root)
	if err != nil {
		return ""
	}
	path, _ := securejoin.SecureJoin(root, filepath.Join(elements...))
	return path
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}

func hasPrefix(dir, file, prefix string) bool {
	content, _ := os.ReadFile(filepath.Join(dir, file))
	return strings.HasPrefix(string(content), prefix)
}
