package readiness

import (
	"errors"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/gpugate/gpugate/readiness/internal/decide"
)

func TestOnlyARefusalOrALastingErrorEndsFencing(t *testing.T) {
	var (
		busy      = apierrors.NewServiceUnavailable("busy")
		forbidden = apierrors.NewForbidden(schema.GroupResource{}, "fence", errors.New("no"))
		invalid   = apierrors.NewInvalid(schema.GroupKind{}, "fence", nil)
		fences    = []decide.Fence{{Name: "fence", Node: &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: "a"}}}}
	)
	for name, test := range map[string]struct {
		// writes are 10 seconds apart.
		writes []error
		want   error
	}{
		"a short outage":            {[]error{busy, busy, busy}, nil},
		"two short outages":         {[]error{busy, busy, nil, busy, busy}, nil},
		"a long outage":             {[]error{busy, busy, busy, errBackingOff}, busy},
		"a long outage that ends":   {[]error{busy, busy, busy, busy, nil}, nil},
		"forbidden":                 {[]error{forbidden}, forbidden},
		"forbidden after an outage": {[]error{busy, forbidden, errBackingOff}, forbidden},
		"invalid":                   {[]error{invalid}, invalid},
	} {
		var r reconciler
		for i, err := range test.writes {
			r.noteFenceErrors(fences, []error{err}, time.Unix(int64(10*i), 0))
		}
		if got := r.fenceErrors["a"]; !errors.Is(got, test.want) {
			t.Errorf("%s: got %v, want %v", name, got, test.want)
		}
	}
}
