package jobs

import (
	"encoding/json"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// clientSideAppliers are the field managers that apply a whole manifest with an update or a patch.
var clientSideAppliers = []string{"kubectl-client-side-apply", "argocd-controller", "helm", "helm-controller"}

// wasApplied reports whether a field has its value only because a manifest was applied.
// A server-side apply of that field alone is as deliberate as a patch.
func wasApplied(obj metav1.Object, path []string) (applied bool) {
	for _, entry := range obj.GetManagedFields() {
		var fields map[string]any
		if entry.FieldsV1 == nil || json.Unmarshal(entry.FieldsV1.GetRawBytes(), &fields) != nil {
			continue
		}
		hasOthers := false
		for i, name := range path {
			hasOthers = hasOthers || i > 0 && len(fields) > 1
			fields, _ = fields["f:"+name].(map[string]any)
		}
		if fields == nil {
			continue
		}
		applied = entry.Operation == metav1.ManagedFieldsOperationApply && hasOthers || slices.Contains(clientSideAppliers, entry.Manager)
		if !applied {
			return false
		}
	}
	return applied
}
