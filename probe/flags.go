package probe

import (
	"fmt"
	"os"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/pflag"

	"github.com/gpugate/gpugate/probe/internal/agent"
	"github.com/gpugate/gpugate/probe/internal/driver"
	"github.com/gpugate/gpugate/probe/internal/health"
	"github.com/gpugate/gpugate/probe/internal/state"
)

// subjectFlags are the flags that run and check share.
type subjectFlags struct {
	agent.Subject
	bootIDFile string
}

func (s *subjectFlags) register(flags *pflag.FlagSet) {
	s.Health = health.Config{Policies: health.DefaultPolicies(), FatalXids: health.DefaultFatalXids()}
	flags.Var(s.Health.Policies, "policy", "what a failed check does: block, startup (block until first ready, then warn), warn or off")
	flags.Var((*xidList)(&s.Health.FatalXids), "fatal-xids", "the Xids that make the node not ready until a reboot or a clear")
	flags.IntVar(&s.Health.ExpectedGPUs, "expected-gpus", 0, "the least number of GPUs that the node must have")
	flags.DurationVar(&s.Timeout, "timeout", time.Minute, "how long one check may take")
	flags.DurationVar(&s.FabricWait, "fabric-wait", 10*time.Second, "how long one check waits for GPUs to join the NVLink fabric; at most half of --timeout")

	flags.StringVar(&s.Host.Library, "nvml-library", "",
		"load this NVML library; --host-root, --sysfs, --kernel-log and --state-dir are then off unless given")
	flags.StringVar(&s.Host.Root, "host-root", "/", "where the host's root directory is mounted")
	flags.StringSliceVar(&s.Host.DriverRoots, "driver-root", driver.DefaultRoots(), "host directories to search for the driver, in order")
	flags.StringVar(&s.Host.Sysfs, "sysfs", "/sys", "where sysfs is mounted; empty skips the kernel module and PCI checks")
	flags.StringVar(&s.KernelLog, "kernel-log", "/dev/kmsg", "where to read Xids; empty reads none")
	registerStateDir(flags, &s.StateDir)
	registerBootIDFile(flags, &s.bootIDFile)
}

func registerStateDir(flags *pflag.FlagSet, dir *state.Dir) {
	flags.StringVar((*string)(dir), "state-dir", "/var/lib/gpugate", "where the running probe keeps its memory and its verdict")
}

func registerBootIDFile(flags *pflag.FlagSet, path *string) {
	flags.StringVar(path, "boot-id-file", "/proc/sys/kernel/random/boot_id", "a file whose content changes with each boot")
}

// complete checks the parsed flags, and fills in what follows from them.
func (s *subjectFlags) complete(flags *pflag.FlagSet) (err error) {
	if s.Health.ExpectedGPUs < 0 {
		return fmt.Errorf("--expected-gpus is %d; it cannot be negative", s.Health.ExpectedGPUs)
	}
	if err := requirePositiveDurations(flags); err != nil {
		return err
	}
	if flags.Changed("nvml-library") && s.Host.Library == "" {
		return fmt.Errorf("--nvml-library is empty; leave it out to search for the driver")
	}
	// The library that was named may have nothing to do with this machine's kernel.
	for name, path := range map[string]*string{
		"host-root": &s.Host.Root, "sysfs": &s.Host.Sysfs, "kernel-log": &s.KernelLog, "state-dir": (*string)(&s.StateDir),
	} {
		if s.Host.Library != "" && !flags.Changed(name) {
			*path = ""
		}
	}
	for name, path := range map[string]string{"host-root": s.Host.Root, "sysfs": s.Host.Sysfs} {
		if _, err := os.Stat(path); err != nil && path != "" && flags.Changed(name) {
			return fmt.Errorf("--%s: %w", name, err)
		}
	}
	if s.StateDir != "" {
		s.BootID, err = readBootID(s.bootIDFile)
	}
	return err
}

func requirePositiveDurations(flags *pflag.FlagSet) (err error) {
	flags.Visit(func(flag *pflag.Flag) {
		if d, notDuration := flags.GetDuration(flag.Name); notDuration == nil && d <= 0 {
			err = fmt.Errorf("--%s is %s; it must be more than zero", flag.Name, d)
		}
	})
	return err
}

func readBootID(path string) (string, error) {
	content, err := os.ReadFile(path)
	if err != nil {
		return "", fmt.Errorf("--boot-id-file: %w", err)
	}
	id := strings.TrimSpace(string(content))
	if id == "" {
		return "", fmt.Errorf("--boot-id-file: %s is empty", path)
	}
	return id, nil
}

// xidList is a flag value. Unlike pflag's IntSlice, it may be set to nothing.
type xidList []int

func (l *xidList) Set(list string) error {
	*l = nil
	for field := range strings.FieldsSeq(strings.ReplaceAll(list, ",", " ")) {
		code, err := strconv.Atoi(field)
		if err != nil || code <= 0 {
			return fmt.Errorf("%q is not the number of an Xid", field)
		}
		*l = append(*l, code)
	}
	return nil
}

func (l *xidList) String() string {
	return strings.ReplaceAll(strings.Trim(fmt.Sprint(*l), "[]"), " ", ",")
}

func (*xidList) Type() string { return "XID,..." }
