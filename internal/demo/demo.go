// Package demo tells gpugate's main story on any cluster, and checks that it happened: a job
// waits without quota, its pool grows from zero, and it starts once the new GPUs work.
package demo

import (
	"context"
	"fmt"
	"io"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/gpugate/gpugate/api/v1alpha1"
	"github.com/gpugate/gpugate/internal/fixture"
)

const (
	bigJob, smallJob = "train", "notebook"
	queue            = "default"
	// Gang is the number of the big job's pods, each of which needs a whole node.
	Gang        = 3
	gpusPerNode = 8
)

// Pool is the node group that the big job needs.
var Pool = fixture.Pool{Name: "h100", Node: fixture.Node{GPUs: gpusPerNode}, Max: 6}

// Setup creates what a cluster admin would, and keeps whatever is there already.
func Setup(ctx context.Context, c client.Client) error {
	return create(ctx, c, fixture.DeviceClass(fixture.GPUClass), fixture.ReadinessRule(), Pool.GPUPool(),
		fixture.Queue(queue, fixture.MaxGPUs(32), v1alpha1.Quota{Resource: "nvidia.com/mig-1g.10gb", DeviceClasses: []string{fixture.MIGClass}}))
}

// DeleteJobs deletes the jobs that Run has left, whose names the examples use too.
func DeleteJobs(ctx context.Context, c client.Client) error {
	for _, name := range []string{bigJob, smallJob} {
		if err := c.Delete(ctx, fixture.Job(name), client.PropagationPolicy(metav1.DeletePropagationBackground)); client.IgnoreNotFound(err) != nil {
			return err
		}
	}
	return nil
}

func create(ctx context.Context, c client.Client, objects ...client.Object) error {
	for _, object := range objects {
		if err := c.Create(ctx, object); client.IgnoreAlreadyExists(err) != nil {
			return fmt.Errorf("creating %s: %w", object.GetName(), err)
		}
	}
	return nil
}

// Run submits the jobs, prints what the API server reports as it happens, and returns an error
// unless all of the story took place in the right order.
//
// The cluster needs Setup, the controller, an empty Pool, and one free GPU elsewhere. addNodes is
// called, in a goroutine, once the big job has asked for nodes and the small one runs.
// options apply to both jobs.
func Run(ctx context.Context, c client.WithWatch, out io.Writer, addNodes func(context.Context) error, options ...fixture.JobOption) error {
	ctx, cancel := context.WithTimeout(ctx, 10*time.Minute)
	defer cancel()
	t, err := watchTimeline(ctx, c, out)
	if err != nil {
		return err
	}
	job := func(name string, own ...fixture.JobOption) client.Object {
		return fixture.Job(name, slices.Concat(own, []fixture.JobOption{fixture.RunFor(2 * time.Second)}, options)...)
	}

	t.say("you", "submit job %s: %d pods with %d GPUs each; pool %s has no nodes", bigJob, Gang, gpusPerNode, Pool.Name)
	if err := create(ctx, c, fixture.GPUTemplate(gpusPerNode), job(bigJob, fixture.Pods(Gang), fixture.GPUs(gpusPerNode))); err != nil {
		return err
	}
	if err := t.await(ctx, "the job to ask for nodes without taking quota", func() bool {
		return t.has(askedForNodes, bigJob) && t.has(waitedWithoutQuota, queue)
	}); err != nil {
		return err
	}

	t.say("you", "submit job %s behind it: 1 pod with 1 GPU", smallJob)
	if err := create(ctx, c, fixture.GPUTemplate(1), job(smallJob, fixture.GPUs(1))); err != nil {
		return err
	}
	if err := t.await(ctx, "the small job to run", func() bool { return t.has(running, smallJob) }); err != nil {
		return err
	}

	// Adding real nodes takes minutes, so the timeline goes on meanwhile.
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error { return addNodes(ctx) })
	group.Go(func() error { return t.await(ctx, "the job to finish and free its quota", t.over) })
	if err := group.Wait(); err != nil {
		return err
	}
	return t.verify()
}
