package placement

import (
	"cmp"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/version"
)

// placeCase is a gang on a cluster that also has the basics.
type placeCase struct {
	name    string
	server  string
	cluster []runtime.Object
	pod     *corev1.Pod
	count   int
	request func(*Request)

	// One of these is set: the nodes of a fit, or part of the message.
	on, noFit, invalid string
}

func runPlaceCases(t *testing.T, cases []placeCase) {
	for _, c := range cases {
		t.Run(c.name, func(t *testing.T) {
			features, err := FeaturesFor(version.MustParse(cmp.Or(c.server, "1.37")), nil)
			if err != nil {
				t.Fatal(err)
			}
			inputs := objects(c.cluster, c.pod)
			var originals []runtime.Object
			for _, object := range inputs {
				originals = append(originals, object.DeepCopyObject())
			}
			request := gang(max(c.count, 1), c.pod)
			if c.request != nil {
				c.request(&request)
			}
			view := newClusterWith(features, basics(), c.cluster).View()
			for _, round := range []string{"cold", "warm"} {
				result := view.Place(t.Context(), request)
				message := result.Message()
				if result.Fits != (c.on != "") || (result.Invalid != nil) != (c.invalid != "") || result.TimedOut {
					t.Fatalf("%s: fits %t, invalid %t, timed out %t: %s", round, result.Fits, result.Invalid != nil, result.TimedOut, message)
				}
				if got := nodesOf(result.Assignments); result.Fits && got != c.on {
					t.Errorf("%s: placed on %q, want %q", round, got, c.on)
				}
				if want := c.noFit + c.invalid; !strings.Contains(message, want) {
					t.Errorf("%s: message is %q, want it to contain %q", round, message, want)
				}
			}
			if !equality.Semantic.DeepEqual(inputs, originals) {
				t.Error("an input was modified")
			}
		})
	}
}
