package main

import (
	"context"
	"fmt"
	"io"
	"time"

	"github.com/spf13/cobra"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/gpugate/gpugate/internal/demo"
	"github.com/gpugate/gpugate/internal/fixture"
)

func newDemoCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "demo",
		Short: "Show a queued job growing a GPU pool from zero, and check that it did",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			// Machines boot only once the small job runs, so that a slow computer tells the same story.
			pool := demo.Pool
			pool.JoinAfter = fixture.Forever
			pool.DriverAfter = 3 * time.Second
			w := &world{pools: []fixture.Pool{pool}}
			return w.run(cmd.Context(), cmd.OutOrStdout(), func(ctx context.Context) error {
				return w.demo(ctx, pool, cmd.OutOrStdout())
			})
		},
	}
}

func (w *world) demo(ctx context.Context, pool fixture.Pool, out io.Writer) error {
	set := pool.MachineSet()
	err := demo.Run(ctx, w.client, out, func(ctx context.Context) error {
		held := client.MergeFrom(pool.MachineSet())
		pool.JoinAfter = 3 * time.Second
		set.Annotations = pool.Annotations()
		return w.client.Patch(ctx, set, held)
	})
	if err != nil {
		return err
	}
	if err := w.client.Get(ctx, client.ObjectKeyFromObject(set), set); err != nil {
		return err
	}
	if bought := max(set.Status.Bought, set.Spec.Replicas); bought != demo.Gang {
		return fmt.Errorf("%d nodes were bought, want %d", bought, demo.Gang)
	}
	fmt.Fprintf(out, "\nOK: exactly %d nodes were bought, and the job took no quota until their GPUs worked.\n", demo.Gang)
	return nil
}
