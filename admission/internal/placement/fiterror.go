package placement

import (
	"cmp"
	"fmt"
	"strings"

	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
)

// fitError is why a pod does not fit on a node. It is cheap to make, and is put into words only on demand.
type fitError struct {
	cause           cause
	subject, detail string
	need, have      int64
	err             error
}

// cause is ordered by how near the node is to taking the pod, farthest first.
type cause int

const (
	noCause cause = iota

	notSelected
	ineligible
	unlabelled
	otherDomain
	volumeElsewhere
	noVolume
	claimElsewhere
	noDevices
	noneSelected
	smallResources
	smallNode
	allocatorFailed
	notUsable
	tainted
	cordoned
	invalidPool
	incompletePool
	taintedDevices
	claimFull
	volumeInUse
	antiAffinityConflict
	affinityUnmet
	skewed
	portTaken
	full
	notSearched
	timedOut
	overcommitted
	unallocatable
	fewResources
	fewDevices
	overLimit
	notYetUsable
)

func (e fitError) none() bool { return e.cause == noCause }

// concernsHost reports whether pods that have no devices may be the cause.
func (e fitError) concernsHost() bool {
	switch e.cause {
	case fewResources:
		return !strings.Contains(e.subject, "/")
	case fewDevices, unallocatable, overLimit:
		return false
	default:
		return e.cause > claimFull
	}
}

// kind drops what predicate does not read, so that nodes can be counted before anything is put into words.
func (e fitError) kind() fitError {
	e.err = nil
	e.have = min(e.have, 1)
	return e
}

func (e fitError) nearerThan(other fitError) bool {
	stage := func(e fitError) cause {
		if e.cause == fewResources {
			return fewDevices
		}
		return e.cause
	}
	covered := func(e fitError) float64 { return float64(e.have) / float64(max(e.need, 1)) }
	return cmp.Or(cmp.Compare(stage(e), stage(other)), cmp.Compare(covered(e), covered(other))) > 0
}

// predicate says what is true of all nodes that fail in this way, in the plural.
func (e fitError) predicate() string {
	switch name := corev1.ResourceName(e.subject); e.cause {
	case notSelected:
		return "do not match the node selector or affinity"
	case ineligible, notUsable, notYetUsable, unallocatable:
		return e.subject
	case unlabelled:
		return "lack the label " + e.subject
	case otherDomain:
		return "are in another " + e.subject
	case volumeElsewhere:
		return fmt.Sprintf("cannot reach the volume of claim %q", e.subject)
	case noVolume:
		return fmt.Sprintf("have no available volume for claim %q", e.subject)
	case volumeInUse:
		return fmt.Sprintf("would share the ReadWriteOncePod claim %q with another pod", e.subject)
	case claimElsewhere:
		return fmt.Sprintf("cannot reach the devices of ResourceClaim %q", e.subject)
	case claimFull:
		return fmt.Sprintf("would take ResourceClaim %q past %d pods", e.subject, resourcev1.ResourceClaimReservedForMaxSize)
	case noDevices:
		return fmt.Sprintf("have no %s devices", e.subject)
	case noneSelected:
		return fmt.Sprintf("have no %s devices that match the claim's selectors", e.subject)
	case smallNode:
		return fmt.Sprintf("have fewer than %d suitable %s devices in all", e.need, e.subject)
	case invalidPool:
		return "have an invalid resource pool"
	case incompletePool:
		return "have not published all of their ResourceSlices"
	case taintedDevices:
		return fmt.Sprintf("have %s devices tainted %s", e.subject, e.detail)
	case fewDevices:
		if e.need == 1 {
			return fmt.Sprintf("have no free %s device", e.subject)
		}
		return fmt.Sprintf("have fewer than %d free %s devices", e.need, e.subject)
	case smallResources:
		if e.have == 0 {
			return "have no " + e.subject
		}
		return fmt.Sprintf("have less than %s %s in all", formatAmount(name, e.need), name)
	case fewResources:
		if name == corev1.ResourcePods {
			return "are at the limit of pods"
		}
		return fmt.Sprintf("have less than %s free %s", formatAmount(name, e.need), name)
	case allocatorFailed:
		return "cannot evaluate the claim"
	case tainted:
		return "have the untolerated taint " + e.subject
	case cordoned:
		return "are cordoned"
	case antiAffinityConflict:
		return "are ruled out by pod anti-affinity on " + e.subject
	case affinityUnmet:
		return "do not satisfy pod affinity on " + e.subject
	case skewed:
		return "would break the topology spread over " + e.subject
	case portTaken:
		return fmt.Sprintf("have host port %d/%s in use", e.need, e.subject)
	case full:
		return "are full"
	case notSearched:
		return "were not tried before the search took too long"
	case timedOut:
		return "took too long to search for devices"
	case overcommitted:
		return "are promised to other pods"
	case overLimit:
		return "would exceed " + e.subject
	}
	return "have room"
}

// advice says what would make the node take the pod, as a predicate in the singular.
func (e fitError) advice() string {
	fact := singular(e.predicate())
	switch name := corev1.ResourceName(e.subject); e.cause {
	case fewDevices:
		return fmt.Sprintf("needs %d more free %s %s", e.need-e.have, e.subject, plural(int(e.need-e.have), "device"))
	case fewResources:
		if name == corev1.ResourcePods {
			return "needs one pod to end"
		}
		return fmt.Sprintf("needs %s more free %s", formatAmount(name, e.need-e.have), name)
	case smallNode:
		return fmt.Sprintf("would fit a claim for %d", e.have)
	case smallResources:
		if e.have > 0 {
			return fmt.Sprintf("would fit a request for %s %s", formatAmount(name, e.have), name)
		}
	case tainted:
		return "needs a toleration for " + e.subject
	case taintedDevices:
		return "needs the claim to tolerate the device taint " + e.detail
	case cordoned:
		return "needs to be uncordoned"
	case invalidPool:
		if e.detail != "" {
			return fact + ": " + e.detail
		}
	case incompletePool:
		return "needs its driver to publish the rest of its pool"
	case noneSelected:
		return fmt.Sprintf("has %s devices, but needs other selectors", e.subject)
	case portTaken:
		return fmt.Sprintf("needs host port %d/%s to be free", e.need, e.subject)
	case overLimit:
		return "fits with more of " + e.subject
	case notYetUsable:
		return "fits once it has started"
	case allocatorFailed:
		return fmt.Sprintf("fails with: %v", e.err)
	case timedOut:
		return fact + "; ask for fewer devices, or in fewer requests"
	case notSelected, ineligible, unlabelled, otherDomain, noDevices, full, notSearched:
		return ""
	}
	return fact
}

var singularVerbs = map[string]string{"are": "is", "have": "has", "do": "does", "lack": "lacks", "were": "was"}

func singular(predicate string) string {
	verb, rest, _ := strings.Cut(predicate, " ")
	if verb, ok := singularVerbs[verb]; ok {
		return verb + " " + strings.ReplaceAll(rest, " their ", " its ")
	}
	return predicate
}

func plural(count int, noun string) string {
	if count == 1 {
		return noun
	}
	return noun + "s"
}
