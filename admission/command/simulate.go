package command

import (
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/gpugate/gpugate/admission/command/internal/replay"
	"github.com/gpugate/gpugate/admission/internal/objectfile"
	"github.com/gpugate/gpugate/admission/internal/quota"
	"github.com/gpugate/gpugate/admission/internal/simulate"
	"github.com/gpugate/gpugate/admission/internal/trace"
)

const (
	maxSimulatedNodes = 20000
	maxGPUsPerNode    = 1024
	mostWarnings      = 10
	progressInterval  = 3 * time.Second
)

type simulateFlags struct {
	traceFile    string
	clusterFiles []string
	nodes        int
	gpusPerNode  int
	chartFile    string
	options      simulate.Options
}

// Simulate returns `gpugate simulate`, which needs no cluster.
func Simulate() *cobra.Command {
	command := &cobra.Command{
		Use:   "simulate --trace FILE (--cluster FILE | --nodes N)",
		Short: "Replay a history of jobs through the queue, with no cluster",
		Long: fmt.Sprintf(`Replay a trace through the controller's own engine in simulated time, and print how long jobs wait.

A trace is CSV with a header, of at most %d MiB and %d jobs. It needs the columns submit_s, duration_s,
pods and gpus_per_pod, and may have cpu_milli, memory_mib, team, limit_s and priority.
gpugate trace prints one of your own cluster.

The replay starts with every GPU free: a snapshot's jobs, and its pods that use devices, are left out.`, trace.MaxSize>>20, trace.MaxJobs),
		Example: `  # A first try.
  gpugate simulate --trace examples/traces/philly-gangs.csv --nodes 26

  # What would other Queues have done for our own jobs?
  gpugate trace > jobs.csv
  gpugate snapshot > cluster.yaml
  gpugate simulate --trace jobs.csv --cluster cluster.yaml --cluster new-queues.yaml --chart gpus.svg`,
		Args:              cobra.NoArgs,
		ValidArgsFunction: cobra.NoFileCompletions,
	}
	f := &simulateFlags{options: simulate.DefaultOptions}
	options, cloud := &f.options, &f.options.Cloud
	flags := command.Flags()
	flags.SortFlags = false
	flags.StringVar(&f.traceFile, "trace", "", "the jobs, as CSV, or - for standard input")
	flags.StringArrayVar(&f.clusterFiles, "cluster", nil, "a snapshot, or any file of Nodes, DRA objects, Queues and GPUPools; a later one is laid over those before")
	flags.IntVar(&f.nodes, "nodes", 0, "add this many nodes of 128 CPUs and 768 GiB")
	flags.IntVar(&f.gpusPerNode, "gpus-per-node", 8, "the GPUs of each of those nodes")
	flags.StringVar(&options.Queue, "queue", options.Queue, "the Queue of the teams that have none of their name")
	format := addOutputFlag(command, "text", "json")
	flags.StringVar(&f.chartFile, "chart", "", "draw the GPUs in use and waiting over time into this SVG file")
	flags.DurationVar(&cloud.JoinTime, "join-time", cloud.JoinTime, "from asking a GPUPool for a node until it joins")
	flags.DurationVar(&cloud.ReadyTime, "ready-time", cloud.ReadyTime, "from a node's joining until its GPUs work")
	flags.Float64Var(&cloud.BrokenShare, "broken-share", cloud.BrokenShare, "the share of new nodes whose GPUs never work, from 0 to 1")
	flags.DurationVar(&cloud.ScaleDownAfter, "scale-down-after", cloud.ScaleDownAfter, "how long a GPUPool keeps an idle node; 0 keeps it for ever")
	flags.Uint64Var(&cloud.Seed, "seed", cloud.Seed, "decides which nodes are broken")
	flags.StringVar((*string)(&options.GPUResource), "gpu-resource", string(options.GPUResource), "the resource that pods ask for")
	flags.StringVar(&options.DeviceClass, "device-class", options.DeviceClass, "the DeviceClass of GPUs on DRA nodes, unless one has the resource as its extendedResourceName")
	flags.StringArrayVar(&options.Tolerate, "tolerate", nil, "the key of a further node taint that pods tolerate; may be repeated")

	command.RunE = func(cmd *cobra.Command, _ []string) error {
		if err := f.validate(); err != nil {
			return err
		}
		result, err := f.replay(cmd)
		if err != nil {
			return err
		}
		// A chart that cannot be written must not cost the result.
		return errors.Join(printResult(cmd.OutOrStdout(), result, *format), f.writeChart(result))
	}
	return command
}

func (f *simulateFlags) validate() error {
	cloud := f.options.Cloud
	times := []time.Duration{cloud.JoinTime, cloud.ReadyTime, cloud.ScaleDownAfter}
	inputs := append([]string{f.traceFile}, f.clusterFiles...)
	stdin := slices.Index(inputs, objectfile.Stdin)
	switch {
	case f.traceFile == "":
		return errors.New("pass a trace with --trace; `gpugate trace` prints one of your own cluster")
	case f.nodes < 0 || f.nodes > maxSimulatedNodes:
		return fmt.Errorf("--nodes must be from 1 to %d", maxSimulatedNodes)
	case f.nodes == 0 && len(f.clusterFiles) == 0:
		return errors.New("describe the cluster with --cluster FILE, or with --nodes N")
	case f.gpusPerNode < 1 || f.gpusPerNode > maxGPUsPerNode:
		return fmt.Errorf("--gpus-per-node must be from 1 to %d", maxGPUsPerNode)
	case f.options.Queue == "":
		return errors.New("--queue must name a Queue")
	case !quota.IsAccelerator(f.options.GPUResource):
		return fmt.Errorf("--gpu-resource must be an extended resource such as nvidia.com/gpu, not %q", f.options.GPUResource)
	case slices.Min(times) < 0 || slices.Max(times) > 24*time.Hour:
		return errors.New("--join-time, --ready-time and --scale-down-after must be from 0 to 24h")
	case math.IsNaN(cloud.BrokenShare) || cloud.BrokenShare < 0 || cloud.BrokenShare > 1:
		return errors.New("--broken-share must be from 0 to 1, such as 0.05")
	case stdin >= 0 && slices.Contains(inputs[stdin+1:], objectfile.Stdin):
		return errors.New("only one of the files can be standard input")
	case slices.ContainsFunc(inputs, func(input string) bool { return isSameFile(input, f.chartFile) }):
		return fmt.Errorf("--chart would overwrite %s, which is an input", f.chartFile)
	}
	return nil
}

func isSameFile(a, b string) bool {
	infoA, errA := os.Stat(a)
	infoB, errB := os.Stat(b)
	return errA == nil && errB == nil && os.SameFile(infoA, infoB)
}

func (f *simulateFlags) replay(cmd *cobra.Command) (*simulate.Result, error) {
	stderr := cmd.ErrOrStderr()
	read, err := replay.ReadTrace(f.traceFile, cmd.InOrStdin())
	if err != nil {
		return nil, err
	}
	if len(read.UnknownColumns) > 0 {
		fmt.Fprintf(stderr, "Warning: these columns of the trace are unknown, and were not read: %.40q\n", read.UnknownColumns)
	}
	objects, err := f.readCluster(cmd.InOrStdin(), stderr)
	if err != nil {
		return nil, err
	}

	f.options.Progress = progressPrinter(stderr, len(read.Jobs), time.Now)
	result, err := simulate.Run(cmd.Context(), read.Jobs, objects, f.options)
	if err != nil {
		return nil, err
	}
	for _, note := range result.Notes {
		fmt.Fprintln(stderr, "Note:", note)
	}
	return result, nil
}

func (f *simulateFlags) readCluster(stdin io.Reader, stderr io.Writer) ([]runtime.Object, error) {
	var cluster replay.Cluster
	cluster.AddNodes(f.nodes, f.options.GPUResource, f.gpusPerNode)
	for _, path := range f.clusterFiles {
		if err := cluster.AddFile(path, stdin); err != nil {
			return nil, err
		}
	}
	printWarnings(stderr, cluster.Warnings)
	return cluster.Objects, nil
}

func printWarnings(w io.Writer, warnings []string) {
	for _, warning := range warnings[:min(len(warnings), mostWarnings)] {
		fmt.Fprintln(w, "Warning:", warning)
	}
	if more := len(warnings) - mostWarnings; more > 0 {
		fmt.Fprintf(w, "Warning: and %d more\n", more)
	}
}

// progressPrinter prints a line every few seconds, and so nothing in a short run.
func progressPrinter(w io.Writer, total int, now func() time.Time) func(ended int) {
	printedAt := now()
	return func(ended int) {
		if now().Sub(printedAt) >= progressInterval {
			printedAt = now()
			fmt.Fprintf(w, "Replayed %d of %d jobs (%d%%)\n", ended, total, 100*ended/total)
		}
	}
}

func printResult(out io.Writer, result *simulate.Result, format string) error {
	if format == "json" {
		return printJSON(out, result)
	}
	_, err := io.WriteString(out, replay.Text(result))
	return err
}

func (f *simulateFlags) writeChart(result *simulate.Result) error {
	if f.chartFile == "" {
		return nil
	}
	title := "gpugate simulate"
	if f.traceFile != objectfile.Stdin {
		title += ": " + filepath.Base(f.traceFile)
	}
	if err := os.WriteFile(f.chartFile, replay.Chart(title, result.Timeline), 0o644); err != nil {
		return fmt.Errorf("writing the chart: %w", err)
	}
	return nil
}
