package jobtrace

import (
	"context"
	"fmt"

	batchv1 "k8s.io/api/batch/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// List reads one namespace, or all if it is empty. Only the Jobs are needed: the
// warnings name the other kinds that the user may not list.
func List(ctx context.Context, c client.Client, namespace string) (o *Objects, warnings []string, err error) {
	o = &Objects{}
	within := client.InNamespace(namespace)
	if err := c.List(ctx, &o.Jobs, within); apierrors.IsForbidden(err) && namespace == "" {
		return nil, nil, fmt.Errorf("%w; name one namespace with -n", err)
	} else if err != nil {
		return nil, nil, fmt.Errorf("listing Jobs: %w", err)
	}

	for _, kind := range []struct {
		name    string
		list    client.ObjectList
		options []client.ListOption
		without string
	}{
		{"Pods", &o.Pods, []client.ListOption{within, client.HasLabels{batchv1.ControllerUidLabel}}, "durations include the time that pods were pending"},
		{"ResourceClaimTemplates", &o.Templates, []client.ListOption{within}, "the Jobs that use one are left out"},
		{"ResourceClaims", &o.Claims, []client.ListOption{within}, "the Jobs that name one are left out"},
		{"DeviceClasses", &o.DeviceClasses, nil, "a class of GPUs is known only by its name"},
		{"PriorityClasses", &o.PriorityClasses, nil, "their values are missing"},
		{"Queues", &o.Queues, nil, "every priority annotation counts"},
	} {
		switch err := c.List(ctx, kind.list, kind.options...); {
		case apierrors.IsForbidden(err):
			warnings = append(warnings, fmt.Sprintf("you may not list %s, so %s", kind.name, kind.without))
		case err != nil && !meta.IsNoMatchError(err):
			return nil, nil, fmt.Errorf("listing %s: %w", kind.name, err)
		}
	}
	return o, warnings, nil
}
