// Package binaries finds, and if need be installs, the programs of a Kubernetes control plane.
package binaries

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"
)

// programs are what a directory must hold to be complete.
var programs = []string{"etcd", "kube-apiserver", "kube-scheduler", "kube-controller-manager"}

// release is one Kubernetes version and the way to get it.
type release struct {
	minor, version string
	install        func(ctx context.Context, dir, version string, progress io.Writer) error
}

var (
	fromSource = release{"1.37", "1.37.2", build}
	fromConda  = release{"1.34", "1.34.3", download}
)

// Dir returns a directory that holds the control plane's programs: GPUGATE_K8S_BIN, else the
// cache, which it fills on first use. K8S forces a version.
func Dir(ctx context.Context, progress io.Writer) (string, error) {
	if dir := os.Getenv("GPUGATE_K8S_BIN"); dir != "" {
		dir, err := filepath.Abs(dir)
		if err = cmp.Or(err, complete(dir)); err != nil {
			return "", fmt.Errorf("GPUGATE_K8S_BIN: %w", err)
		}
		return dir, nil
	}
	candidates, err := releases(os.Getenv("K8S"))
	if err != nil {
		return "", err
	}
	cache, err := os.UserCacheDir()
	if err != nil {
		return "", err
	}
	cache = filepath.Join(cache, "gpugate", "k8s")
	for _, r := range candidates {
		if dir := filepath.Join(cache, r.version); complete(dir) == nil {
			return dir, nil
		}
	}

	// A download takes seconds and a build many minutes, so try the download first.
	if len(candidates) > 1 {
		dir, err := fromConda.installInto(ctx, cache, progress)
		if err == nil || ctx.Err() != nil {
			return dir, err
		}
		fmt.Fprintf(progress, "%v\nTrying Kubernetes %s instead.\n", err, fromSource.version)
	}
	dir, err := candidates[0].installInto(ctx, cache, progress)
	if err != nil {
		return "", fmt.Errorf("%w\n%s", err, otherWays)
	}
	return dir, nil
}

const otherWays = `Try again, or get Kubernetes another way:
  K8S=1.34             downloads it from conda-forge in seconds, and needs micromamba
  K8S=1.37             builds it in about 16 CPU-minutes, and needs Go
  GPUGATE_K8S_BIN=DIR  takes etcd, kube-apiserver, kube-scheduler and kube-controller-manager from DIR`

// releases returns the releases that the value of K8S allows, newest first.
func releases(want string) ([]release, error) {
	all := []release{fromSource, fromConda}
	if want == "" {
		return all, nil
	}
	for _, r := range all {
		if v := strings.TrimPrefix(want, "v"); v == r.minor || v == r.version {
			return []release{r}, nil
		}
	}
	return nil, fmt.Errorf("K8S=%s: want %s or %s; for any other version set GPUGATE_K8S_BIN",
		want, fromConda.minor, fromSource.minor)
}

func complete(dir string) error {
	for _, name := range programs {
		if _, err := exec.LookPath(filepath.Join(dir, name)); err != nil {
			return fmt.Errorf("%s has no executable %s", dir, name)
		}
	}
	return nil
}

// installInto fills the release's cache directory, which appears whole or not at all.
func (r release) installInto(ctx context.Context, cache string, progress io.Writer) (string, error) {
	if err := os.MkdirAll(cache, 0o750); err != nil {
		return "", err
	}
	dir := filepath.Join(cache, r.version)
	held, err := lock(ctx, dir+".lock", progress)
	if err != nil {
		return "", err
	}
	defer held.Close()
	if complete(dir) == nil {
		return dir, nil
	}

	partial := dir + ".partial"
	defer os.RemoveAll(partial)
	if err := cmp.Or(os.RemoveAll(partial), os.Mkdir(partial, 0o750)); err != nil {
		return "", err
	}
	if err := r.install(ctx, partial, r.version, progress); err != nil {
		return "", fmt.Errorf("cannot install Kubernetes %s: %w", r.version, err)
	}
	if err := cmp.Or(complete(partial), os.RemoveAll(dir)); err != nil {
		return "", err
	}
	return dir, os.Rename(partial, dir)
}

// lock takes a lock that lasts until the returned file is closed or the process ends.
func lock(ctx context.Context, path string, progress io.Writer) (*os.File, error) {
	file, err := os.OpenFile(path, os.O_CREATE|os.O_RDWR, 0o600)
	if err != nil {
		return nil, err
	}
	announce := sync.OnceFunc(func() { fmt.Fprintln(progress, "Waiting for another process that is installing Kubernetes.") })
	err = wait.PollUntilContextCancel(ctx, 200*time.Millisecond, true, func(context.Context) (bool, error) {
		err := syscall.Flock(int(file.Fd()), syscall.LOCK_EX|syscall.LOCK_NB)
		if errors.Is(err, syscall.EWOULDBLOCK) {
			announce()
			return false, nil
		}
		return true, err
	})
	if err != nil {
		return nil, errors.Join(fmt.Errorf("locking %s: %w", path, err), file.Close())
	}
	return file, nil
}
