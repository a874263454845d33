package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/gpugate/gpugate/cmd/gpugate/internal/kube"
	"github.com/gpugate/gpugate/cmd/gpugate/internal/status"
)

type statusOptions struct {
	kube   kube.Flags
	source status.Source
	output outputFormat
	watch  bool
	limit  int
}

func newStatusCommand() *cobra.Command {
	o := statusOptions{kube: kube.NewFlags()}
	command := &cobra.Command{
		Use:   "status [QUEUE]",
		Short: "Show queues, waiting jobs, nodes and pools at a glance",
		Long: `Show each queue's usage against its quotas, the jobs that wait and why, the nodes
that take no jobs, and the pools. Jobs of all namespaces are shown unless -n names one.
QUEUE narrows that to one Queue and those below it; its parents are shown too.`,
		Args:              cobra.MaximumNArgs(1),
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE:              func(cmd *cobra.Command, _ []string) error { return o.run(cmd.Context(), cmd.OutOrStdout()) },
	}
	flags := command.Flags()
	flags.BoolVarP(&o.watch, "watch", "w", false, "keep showing the status as it changes")
	flags.IntVar(&o.limit, "limit", 20, "most jobs of each queue, and most nodes, in the tables; 0 lists all")
	flags.BoolVar(&o.source.Filter.Running, "running", false, "also list the admitted jobs, with their GPUs and nodes")
	flags.StringVarP(&o.source.Filter.Queue, "queue", "q", "", "the same as the argument QUEUE")
	allNamespaces := flags.BoolP("all-namespaces", "A", false, "show the jobs of all namespaces even if -n is given")
	command.PreRun = func(_ *cobra.Command, args []string) {
		if len(args) > 0 {
			o.source.Filter.Queue = args[0]
		}
		if !*allNamespaces {
			o.source.Filter.Namespace = *o.kube.Namespace
		}
	}
	addControllerNamespaceFlag(command, &o.source.ControllerNamespace)
	o.output.addTo(command)
	o.kube.AddTo(command)
	return command
}

func (o *statusOptions) run(ctx context.Context, out io.Writer) error {
	if o.limit < 0 {
		return errors.New("--limit must not be negative")
	}
	if err := o.source.Connect(o.kube); err != nil {
		return err
	}
	report, err := o.source.Report(ctx, time.Now())
	if err != nil {
		return err
	}
	if !o.watch {
		_, err := io.WriteString(out, o.render(report, time.Now()))
		return err
	}
	if err := o.source.Watch(ctx); err != nil {
		return err
	}
	if err := o.follow(ctx, out); ctx.Err() == nil {
		return err
	}
	return nil
}

// follow redraws a terminal. Anything else gets a new report when more than the
// ages has changed.
func (o *statusOptions) follow(ctx context.Context, out io.Writer) error {
	const clearScreen = "\x1b[H\x1b[2J"
	file, isFile := out.(*os.File)
	redraw := isFile && term.IsTerminal(int(file.Fd())) && !o.output.json
	for previous, tick := "", time.Tick(time.Second); ; {
		now := time.Now()
		report, err := o.source.Report(ctx, now)
		if err != nil || ctx.Err() != nil {
			return err
		}
		switch current := toJSON(report); {
		case redraw:
			_, err = fmt.Fprint(out, clearScreen, o.render(report, now))
		case current == previous:
		case o.output.json:
			_, err = fmt.Fprint(out, current)
			previous = current
		default:
			_, err = fmt.Fprintf(out, "--- %s\n%s", now.Format(time.RFC3339), o.render(report, now))
			previous = current
		}
		if err != nil {
			return err
		}
		select {
		case <-ctx.Done():
			return nil
		case <-tick:
		}
	}
}

func (o *statusOptions) render(report *status.Report, now time.Time) string {
	if o.output.json {
		return toJSON(report)
	}
	return report.Text(now, o.limit)
}
