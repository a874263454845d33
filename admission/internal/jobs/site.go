package jobs

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strconv"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/gpugate/gpugate/api/v1alpha1"
)

// site is the place of one pod template in a job.
type site struct {
	name  string
	rule  *compiledRule
	scope *scope
	// template is part of the job, not a copy.
	template map[string]any
}

// sites finds the job's pod templates, in a fixed order.
func (k *compiledKind) sites(obj *unstructured.Unstructured) ([]site, error) {
	var sites []site
	for _, rule := range k.rules {
		items, err := rule.items(obj.Object)
		if err != nil {
			return nil, err
		}
		for _, item := range items {
			s := newScope(obj.Object)
			s.variables["item"], s.variables["name"] = item.fields, item.name
			if !evaluate(s, rule.when, true) {
				continue
			}
			template, ok := lookUp(item.fields, rule.Template).(map[string]any)
			if !ok {
				return nil, fmt.Errorf("pod set %q has no pod template at %s", item.name, rule.Template)
			}
			sites = append(sites, site{name: item.name, rule: rule, scope: s, template: template})
		}
	}
	return sites, nil
}

type item struct {
	name   string
	fields any
}

func (r *compiledRule) items(job map[string]any) ([]item, error) {
	if r.Each == "" {
		return []item{{cmp.Or(r.Name, MainPodSet), job}}, nil
	}
	var items []item
	switch each := lookUp(job, r.Each).(type) {
	case nil:
	case map[string]any:
		for _, name := range slices.Sorted(maps.Keys(each)) {
			items = append(items, item{name, each[name]})
		}
	case []any:
		for i, fields := range each {
			name, _ := lookUp(fields, r.NameFrom).(string)
			items = append(items, item{cmp.Or(name, strconv.Itoa(i)), fields})
		}
	default:
		return nil, fmt.Errorf("%s is neither a list nor a map", r.Each)
	}
	return items, nil
}

// lookUp returns the value at a dotted path, or nil.
func lookUp(value any, dotted string) any {
	for _, field := range path(dotted) {
		fields, _ := value.(map[string]any)
		value = fields[field]
	}
	return value
}

func (s site) read(job *Job) error {
	var template corev1.PodTemplateSpec
	if err := decode(s.template, &template); err != nil {
		return err
	}
	added := additions{
		labels:  evaluate(s.scope, s.rule.labels, map[string]string(nil)),
		volumes: mountedClaims(&template.Spec, evaluate(s.scope, s.rule.volumeClaims, map[string]string(nil))),
	}
	// An apply replaces an atomic list, and with it gpugate's annotations. If the manifest has
	// the gate, the pods are still held, and are known by their labels.
	isKnown := isMarked(&template, job, s.name) || len(added.labels) > 0 && template.Annotations[v1alpha1.AnnotationOwner] == ""
	if !job.Suspended && (!isKnown || !slices.ContainsFunc(template.Spec.SchedulingGates, isOurGate)) {
		// The template was added or replaced since, so no admission covers its pods.
		job.Admission = ""
	}
	dropUnknownMounts(&template.Spec)
	var sidecars []corev1.ResourceRequirements
	if err := decode(evaluateJSON(s.scope, s.rule.sidecars), &sidecars); err != nil {
		return fmt.Errorf("sidecars: %w", err)
	}
	for i, resources := range sidecars {
		if len(template.Spec.Containers) > 0 {
			template.Spec.Containers = append(template.Spec.Containers, corev1.Container{
				Name:      fmt.Sprintf("operator-sidecar-%d", i),
				Image:     template.Spec.Containers[0].Image,
				Resources: resources,
				// Pod Security judges the dry run as it does the user's container.
				SecurityContext: template.Spec.Containers[0].SecurityContext,
			})
		}
	}
	set := PodSet{
		Name:   s.name,
		Labels: added.labels,
		Count:  int(evaluate(s.scope, s.rule.count, int64(1))),
		Late:   evaluate(s.scope, s.rule.late, false),
	}
	job.addPodSet(set, &template, added)
	return s.scope.err
}

// mountedClaims returns a volume for each of the claims, by volume name, that the pod mounts and lacks.
func mountedClaims(spec *corev1.PodSpec, claims map[string]string) []corev1.Volume {
	lacking := sets.New[string]()
	for _, container := range slices.Concat(spec.InitContainers, spec.Containers) {
		for _, mount := range container.VolumeMounts {
			lacking.Insert(mount.Name)
		}
	}
	for _, volume := range spec.Volumes {
		lacking.Delete(volume.Name)
	}
	var volumes []corev1.Volume
	for _, name := range sets.List(lacking.Intersection(sets.KeySet(claims))) {
		source := corev1.VolumeSource{PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{ClaimName: claims[name]}}
		volumes = append(volumes, corev1.Volume{Name: name, VolumeSource: source})
	}
	return volumes
}

// dropUnknownMounts drops the mounts of volumes that the job's controller adds,
// without which the template would fail its dry run.
func dropUnknownMounts(spec *corev1.PodSpec) {
	unknown := func(mount corev1.VolumeMount) bool {
		return !slices.ContainsFunc(spec.Volumes, func(v corev1.Volume) bool { return v.Name == mount.Name })
	}
	for _, containers := range [][]corev1.Container{spec.InitContainers, spec.Containers} {
		for i := range containers {
			containers[i].VolumeMounts = slices.DeleteFunc(containers[i].VolumeMounts, unknown)
		}
	}
}
