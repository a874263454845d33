package soak

import (
	"fmt"
	"log"
	"os"
	"path/filepath"
	"testing"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"

	"github.com/gpugate/gpugate/api/v1alpha1"
)

// journal has a line for each fault and each change, to explain a failure with.
type journal struct {
	dir string
	log *log.Logger
}

func newJournal(t *testing.T, parent string) *journal {
	dir, err := os.MkdirTemp(parent, "gpugate-soak-")
	if err != nil {
		t.Fatal(err)
	}
	file, err := os.Create(filepath.Join(dir, "journal"))
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		file.Close()
		if t.Failed() || parent != "" {
			t.Logf("the journal and the controllers' logs are in %s", dir)
		} else {
			os.RemoveAll(dir)
		}
	})
	return &journal{dir: dir, log: log.New(file, "", log.Ltime|log.Lmicroseconds)}
}

func (j *journal) note(format string, args ...any) { j.log.Printf(format, args...) }

func (j *journal) record(c change) {
	var kind, state string
	switch o := c.object.(type) {
	case *batchv1.Job:
		kind = "Job"
		state = fmt.Sprintf("%dx%s in %s suspend=%t admission=%s active=%d succeeded=%d failed=%d", *o.Spec.Completions, o.Spec.Template.Labels[gpusLabel],
			o.Labels[v1alpha1.LabelQueue], *o.Spec.Suspend, o.Annotations[v1alpha1.AnnotationAdmission], o.Status.Active, o.Status.Succeeded, o.Status.Failed)
	case *v1alpha1.Ticket:
		kind = "Ticket"
		if admission := o.Status.Admission; admission != nil {
			state = fmt.Sprint(admission.ID, " ", seatsOf(admission), " ")
		}
		for _, condition := range o.Status.Conditions {
			state += fmt.Sprintf("%s(%s) ", condition.Reason, condition.Message)
		}
	case *corev1.Pod:
		kind = "Pod"
		state = fmt.Sprintf("%s gated=%t pin=%s node=%s terminating=%t", o.Status.Phase, isGated(o), pinOf(o), o.Spec.NodeName, o.DeletionTimestamp != nil)
	case *corev1.Node:
		kind = "Node"
		state = fmt.Sprintf("starting=%t gpusReady=%t", isStarting(o), hasReadyGPUs(o))
	case *resourcev1.ResourceClaim:
		kind = "ResourceClaim"
		state = fmt.Sprintf("gpus=%d allocated=%t", gpusClaimed(o), o.Status.Allocation != nil)
	}
	if c.deleted {
		state = "DELETED"
	}
	j.note("%d %s %s %s", c.revision, kind, c.object.GetName(), state)
}
