package lean_test

import (
	"context"
	"fmt"
	"testing"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/tools/pager"

	"github.com/gpugate/gpugate/internal/lean"
)

func TestEachPageIsTransformedBeforeTheNextIsRead(t *testing.T) {
	var steps []string
	source := &cache.ListWatch{ListWithContextFunc: func(_ context.Context, options metav1.ListOptions) (runtime.Object, error) {
		steps = append(steps, fmt.Sprintf("list from %q at %q", options.Continue, options.ResourceVersion))
		page := &corev1.PodList{Items: make([]corev1.Pod, 1)}
		page.ResourceVersion = "7"
		if options.Continue == "" {
			page.Continue = "second"
		}
		return page, nil
	}}
	lists := lean.Lists(source, func(any) (any, error) {
		steps = append(steps, "transform")
		return &metav1.PartialObjectMetadata{}, nil
	})

	list, _, err := pager.New(cache.ToListerWithContext(lists).ListWithContext).List(t.Context(), metav1.ListOptions{ResourceVersion: "0"})
	if err != nil {
		t.Fatal(err)
	}
	items, _ := meta.ExtractList(list)
	version, _ := meta.NewAccessor().ResourceVersion(list)
	steps = append(steps, fmt.Sprintf("%d of %T at %s", len(items), items[0], version))
	want := []string{`list from "" at ""`, "transform", `list from "second" at ""`, "transform", "2 of *v1.PartialObjectMetadata at 7"}
	if diff := cmp.Diff(want, steps); diff != "" {
		t.Error(diff)
	}
}
