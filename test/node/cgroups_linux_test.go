package node_test

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/prometheus/procfs"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/util/retry"
)

const cgroupRoot = "/sys/fs/cgroup"

// hierarchy is one tree of cgroups.
type hierarchy struct {
	fstype, controllers, mountPoint string
	// parent is the directory in which the node's cgroup is made.
	parent string
}

// cgroupHierarchies returns the hierarchies of cgroup v1, in which the node stays within this
// process's cgroups and their limits, or else the one of v2.
func cgroupHierarchies() ([]hierarchy, error) {
	self, err := procfs.Self()
	if err != nil {
		return nil, err
	}
	cgroups, err := self.Cgroups()
	if err != nil {
		return nil, err
	}
	var found []hierarchy
	for _, cgroup := range cgroups {
		if controllers := strings.Join(cgroup.Controllers, ","); controllers != "" {
			mountPoint := filepath.Join(cgroupRoot, strings.TrimPrefix(controllers, "name="))
			found = append(found, hierarchy{"cgroup", controllers, mountPoint, filepath.Join(mountPoint, cgroup.Path)})
		}
	}
	if len(found) == 0 {
		return []hierarchy{{"cgroup2", "", cgroupRoot, cgroupRoot}}, nil
	}
	return found, nil
}

func moveToNewCgroup(dir string, pids ...int) error {
	if err := os.Mkdir(dir, 0o755); err != nil {
		return err
	}
	// A new cpuset of cgroup v1 is empty, and takes no process.
	for _, name := range []string{"cpuset.cpus", "cpuset.mems"} {
		if inherited, err := os.ReadFile(filepath.Join(dir, "..", name)); err == nil {
			if err := os.WriteFile(filepath.Join(dir, name), inherited, 0o600); err != nil {
				return err
			}
		}
	}
	for _, pid := range pids {
		if err := os.WriteFile(filepath.Join(dir, "cgroup.procs"), []byte(strconv.Itoa(pid)), 0o600); err != nil {
			return err
		}
	}
	return nil
}

// removeCgroup removes a cgroup and those below it, once their processes have ended.
func removeCgroup(dir string) error {
	entries, err := os.ReadDir(dir)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	for _, entry := range entries {
		if entry.IsDir() {
			err = errors.Join(err, removeCgroup(filepath.Join(dir, entry.Name())))
		}
	}
	busy := func(err error) bool { return errors.Is(err, syscall.EBUSY) }
	return errors.Join(err, retry.OnError(wait.Backoff{Duration: 100 * time.Millisecond, Steps: 100}, busy, func() error { return os.Remove(dir) }))
}
