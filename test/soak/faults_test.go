package soak

import (
	"errors"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/gpugate/gpugate/api/v1alpha1"
	"github.com/gpugate/gpugate/internal/fixture"
)

type fault struct {
	name     string
	perRound int
	inject   func(*soak)
}

// Most faults return at once, so they overlap with each other and with the next kill.
var faults = []fault{
	{"fail over between two replicas", 1, (*soak).failOver},
	{"restart the API server", 1, (*soak).restartAPIServer},
	{"delay a watch", 12, func(s *soak) { s.proxy.delay(s.watchedResource(), s.upTo(3*time.Second)) }},
	{"expire a watch", 4, func(s *soak) { s.proxy.expire(s.watchedResource()) }},
	{"lose the answer to a write", 8, func(s *soak) { s.proxy.loseAnswers(1 + s.random.IntN(3)) }},
	{"delete a node", 2, func(s *soak) { s.deleteOne(&corev1.NodeList{}) }},
	{"delete a Ticket", 8, func(s *soak) { s.deleteOne(&v1alpha1.TicketList{}) }},
	{"delete a placeholder", 4, func(s *soak) { s.deleteOne(&corev1.PodList{}, client.HasLabels{v1alpha1.LabelPlaceholder}) }},
	{"delete a Queue", 3, func(s *soak) { s.deleteOne(&v1alpha1.QueueList{}) }},
	{"register a node again under its pods", 2, (*soak).deleteStaticNode},
	{"make a claim template anew", 6, (*soak).recreateTemplate},
	{"refuse a job's later pods", 2, (*soak).refuseLaterPods},
	{"resize a pod", 4, (*soak).resizePod},
}

func (s *soak) watchedResource() string {
	resources := []string{"jobs", "pods", "tickets", "nodes", "resourceclaims", "resourceslices", "queues"}
	return resources[s.random.IntN(len(resources))]
}

// deleteOne deletes a random object, if there is one. The cloud replaces nodes, and the churn Queues.
func (s *soak) deleteOne(list client.ObjectList, options ...client.ListOption) {
	// Drawn first, so that the faults that follow do not depend on what exists.
	pick := s.random.Float64()
	s.List(list, options...)
	items, err := meta.ExtractList(list)
	if err == nil && len(items) > 0 {
		victim := items[int(pick*float64(len(items)))].(client.Object)
		s.journal.note("      deleting %s", victim.GetName())
		err = client.IgnoreNotFound(s.Client.Delete(s.t.Context(), victim))
	}
	s.must(err)
}

// kill crashes the controller and starts another.
func (s *soak) kill() {
	s.waitForRandomPoint()
	s.replicas.killAll()
	s.replicas.start()
}

// waitForRandomPoint returns at a random time, perhaps while the controller loads. More often it
// returns in the middle of a random write: before the API server gets it, or before the
// controller gets the answer.
func (s *soak) waitForRandomPoint() {
	writes, stored, pause := 1+s.random.IntN(60), s.random.IntN(2) == 0, s.upTo(2*time.Second)
	if s.random.IntN(5) == 0 {
		time.Sleep(pause)
		return
	}
	sprung := s.proxy.trap(writes, stored)
	s.waitFor(s.replicas.loaded)
	select {
	case <-sprung:
	case <-time.After(pause + 2*time.Second):
	}
}

// failOver runs two replicas, and takes the leader away by a crash or by a clean stop.
func (s *soak) failOver() {
	s.replicas.killAll()
	lease := &coordinationv1.Lease{ObjectMeta: metav1.ObjectMeta{Namespace: fixture.SystemNamespace, Name: "gpugate"}}
	s.must(client.IgnoreNotFound(s.Client.Delete(s.t.Context(), lease)))
	waitForLeaderBesides := func(previous string) (holder string) {
		s.waitFor(func() error {
			if err := s.Client.Get(s.t.Context(), client.ObjectKeyFromObject(lease), lease); err != nil {
				return err
			}
			if held := lease.Spec.HolderIdentity; held != nil && *held != "" && *held != previous {
				holder = *held
				return nil
			}
			return errors.New("no replica has taken the lease")
		})
		return holder
	}

	leader := s.replicas.start("--leader-elect")
	first := waitForLeaderBesides("")
	s.replicas.start("--leader-elect")
	time.Sleep(time.Second + s.upTo(2*time.Second))
	// A crashed leader's lease takes 15 seconds to run out, so the first and every other one stop cleanly.
	s.replicas.end(leader, s.injected["fail over between two replicas"]%2 == 1)
	waitForLeaderBesides(first)
	s.waitForRandomPoint()
	s.replicas.killAll()
	s.replicas.start()
}

// restartAPIServer leaves the controller running, which must ride it out.
func (s *soak) restartAPIServer() {
	// One that finds no API server at its start exits, for the kubelet to try again.
	s.waitFor(s.replicas.loaded)
	s.RestartAPIServer()
	time.Sleep(s.upTo(5 * time.Second))
}
