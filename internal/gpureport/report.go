// Package gpureport is what the probe tells other programs about single GPUs,
// and how to find those GPUs among a ResourceSlice's devices. It does no I/O.
package gpureport

import (
	"cmp"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/gpugate/gpugate/api/v1alpha1"
	"github.com/gpugate/gpugate/internal/gpuoperator"
)

// GPU identifies a physical GPU. Either field may be unknown.
type GPU struct {
	UUID string `json:"uuid,omitempty"`
	// PCI is spelled as in sysfs: 0000:1a:00.0.
	PCI string `json:"pci,omitempty"`
}

// Is reports whether both have the same UUID or the same PCI address.
func (g GPU) Is(other GPU) bool {
	return g.UUID != "" && strings.EqualFold(g.UUID, other.UUID) || g.PCI != "" && strings.EqualFold(g.PCI, other.PCI)
}

// String names the GPU for people.
func (g GPU) String() string {
	if g.UUID != "" && g.PCI != "" {
		return fmt.Sprintf("%s at %s", g.UUID, g.PCI)
	}
	return cmp.Or(g.UUID, "the GPU at "+g.PCI)
}

// Failure is a GPU that has failed.
type Failure struct {
	GPU
	// Reason is that of the probe's first blocking finding on the GPU, such as GPULost.
	Reason string `json:"reason"`
}

// Partitioned is a GPU that has MIG instances.
type Partitioned struct {
	GPU
	Instances int `json:"instances"`
}

// Report is the value of v1alpha1.AnnotationGPUReport. Its JSON is a public contract.
type Report struct {
	// GPUs is how many the node has, the failed ones included.
	GPUs   int       `json:"gpus"`
	Failed []Failure `json:"failed,omitempty"`
	// NodeFault is the reason of a fault that is not confined to the failed GPUs.
	NodeFault   string        `json:"nodeFault,omitempty"`
	Partitioned []Partitioned `json:"partitioned,omitempty"`
}

// Encode returns the annotation's value, which is empty if no GPU stands out.
func (r Report) Encode() string {
	if len(r.Failed)+len(r.Partitioned) == 0 {
		return ""
	}
	encoded, _ := json.Marshal(r) // Strings and numbers always encode.
	return string(encoded)
}

// Of returns the node's report. One that is missing or garbled says nothing.
func Of(node *corev1.Node) Report {
	var report Report
	annotation := node.Annotations[v1alpha1.AnnotationGPUReport]
	if annotation == "" || json.Unmarshal([]byte(annotation), &report) != nil {
		return Report{}
	}
	// The condition has the last word, since a probe that writes no report may have taken over.
	if !slices.ContainsFunc(node.Status.Conditions, isNotReady) {
		report.Failed, report.NodeFault = nil, ""
	}
	return report
}

func isNotReady(c corev1.NodeCondition) bool {
	return c.Type == v1alpha1.ConditionGPUReady && c.Status == corev1.ConditionFalse
}

// IsPaused reports whether the probe leaves the node's driver alone while that is changed. It also
// reads the labels that the probe goes by, because Node Problem Detector publishes no reason.
func IsPaused(node *corev1.Node) bool {
	return slices.ContainsFunc(node.Status.Conditions, func(c corev1.NodeCondition) bool {
		return c.Type == v1alpha1.ConditionGPUReady && c.Status == corev1.ConditionUnknown &&
			(c.Reason == v1alpha1.ReasonPaused || gpuoperator.PausedBy(node.Labels) != "")
	})
}

// Failed returns the GPUs that the node's probe reports as failed, whether or
// not a ReadinessRule has acted on that.
func Failed(node *corev1.Node) []Failure { return Of(node).Failed }
