package jobs

import (
	_ "embed"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/validation"
	"sigs.k8s.io/yaml"
)

// Kind describes a kind of job. What gpugate writes is given as a path of field
// names joined by dots. What it only reads is a CEL expression over `job`
// and `conditions`, the types of the job's conditions that are True.
//
// Job and Pod are read by code, and take no field besides the first three.
type Kind struct {
	APIVersion string `json:"apiVersion"`
	Kind       string `json:"kind"`
	// Resource is the plural name in the kind's URL.
	Resource string `json:"resource"`

	// Suspend is the path of the boolean that stops the job and removes its pods.
	Suspend string `json:"suspend,omitempty"`
	// PodSets say where the pod templates are.
	PodSets []PodSetRule `json:"podSets,omitempty"`
	// Child takes the place of PodSets for a kind that has no templates of its own.
	Child *ChildRule `json:"child,omitempty"`

	// Stopped says whether the job's controller has acted on a suspension. The
	// default is true. It is not asked about a job that has never been edited.
	Stopped string `json:"stopped,omitempty"`
	// Finished says whether the job has ended for good. The default is false.
	Finished string `json:"finished,omitempty"`
	// PriorityClass names the job's PriorityClass. The default is the first
	// that a template names.
	PriorityClass string `json:"priorityClass,omitempty"`
	// DeadlineSeconds is the longest that the job may run, or 0.
	DeadlineSeconds string `json:"deadlineSeconds,omitempty"`
	// ManagedBy names the controller that runs the job, if not its usual one.
	ManagedBy string `json:"managedBy,omitempty"`
	// Refuse lists the uses of the kind that cannot be queued.
	Refuse []Refusal `json:"refuse,omitempty"`
}

// PodSetRule finds one pod set, or one for each entry of a list or map. Its
// expressions also see that entry as `item` and the pod set's name as `name`.
type PodSetRule struct {
	// Each is the path of the list or map. Without it, `item` is the job.
	Each string `json:"each,omitempty"`
	// Name is the pod set's name. The default is a map entry's key, else "main".
	Name string `json:"name,omitempty"`
	// NameFrom is the path of the name in a list's entry.
	NameFrom string `json:"nameFrom,omitempty"`
	// Template is the path of the pod template in `item`.
	Template string `json:"template"`
	// When says whether the pod set exists. The default is true.
	When string `json:"when,omitempty"`
	// Count is how many pods the job wants at once from now on. The default is 1.
	Count string `json:"count,omitempty"`
	// Late says whether the pods are made only after others have started or ended.
	Late string `json:"late,omitempty"`
	// Labels are those that the job's controller adds to each pod, as a map.
	Labels string `json:"labels,omitempty"`
	// Sidecars are the containers that it adds, as a list of their resources.
	Sidecars string `json:"sidecars,omitempty"`
	// VolumeClaims are the PersistentVolumeClaims that it adds to a pod that mounts
	// them, as a map from the volume's name to the claim's.
	VolumeClaims string `json:"volumeClaims,omitempty"`
}

// ChildRule is for a job whose controller renders it into a job of another
// kind, which it controls, even while it is suspended.
type ChildRule struct {
	// APIVersion and Kind name one of the other kinds.
	APIVersion string `json:"apiVersion"`
	Kind       string `json:"kind"`
	// Patches is the path of the job's list of changes to that child.
	Patches string `json:"patches"`
	// Patch is gpugate's entry in that list. It sees `templates`, a list of
	// each pod set's name and the part of a template that gpugate needs merged in.
	Patch string `json:"patch"`
	// PatchKey is the field that tells the list's entries apart.
	PatchKey string `json:"patchKey"`
}

// Refusal gives the jobs for which When is true a Problem.
type Refusal struct {
	When    string `json:"when"`
	Message string `json:"message"`
}

// The kinds that are read by code.
var (
	BatchJob = schema.GroupVersionKind{Group: "batch", Version: "v1", Kind: "Job"}
	PlainPod = schema.GroupVersionKind{Version: "v1", Kind: "Pod"}
)

//go:embed kinds.yaml
var builtinKinds []byte

// BuiltinKinds returns the kinds that need no configuration.
func BuiltinKinds() []Kind {
	var kinds []Kind
	if err := yaml.UnmarshalStrict(builtinKinds, &kinds); err != nil {
		panic(fmt.Sprintf("kinds.yaml: %v", err))
	}
	return kinds
}

// GroupVersionKind returns the kind's name.
func (k *Kind) GroupVersionKind() schema.GroupVersionKind {
	return schema.FromAPIVersionAndKind(k.APIVersion, k.Kind)
}

// GroupVersionResource returns the kind's place in the API.
func (k *Kind) GroupVersionResource() schema.GroupVersionResource {
	return k.GroupVersionKind().GroupVersion().WithResource(k.Resource)
}

// Custom reports whether the kind is a custom resource, which its fields describe.
func (k *Kind) Custom() bool {
	gvk := k.GroupVersionKind()
	return gvk != BatchJob && gvk != PlainPod
}

// Validate reports what is wrong with the description, naming the field.
func (k *Kind) Validate() error {
	_, err := compile(*k)
	return err
}

// checkFields checks everything but the expressions.
func (k *Kind) checkFields() error {
	var errs []error
	require := func(ok bool, format string, args ...any) {
		if !ok {
			errs = append(errs, fmt.Errorf(format, args...))
		}
	}
	requirePath := func(field, value string) {
		require(!slices.Contains(path(value), "") && !strings.ContainsAny(value, "[]* "),
			"%s: want field names joined by dots, such as spec.suspend, not %q", field, value)
	}

	require(k.Kind != "", "kind: required")
	require(len(validation.IsDNS1035Label(k.Resource)) == 0, "resource: want the plural in lower case, not %q", k.Resource)
	if !k.Custom() {
		bare := Kind{APIVersion: k.APIVersion, Kind: k.Kind, Resource: strings.ToLower(k.Kind) + "s"}
		require(reflect.DeepEqual(*k, bare), "is built in, so it takes only apiVersion, kind and resource: %s", bare.Resource)
		return errors.Join(errs...)
	}

	gvk := k.GroupVersionKind()
	require(strings.Contains(gvk.Group, ".") && gvk.Version != "", "apiVersion: want a custom resource's GROUP/VERSION, not %q", k.APIVersion)
	requirePath("suspend", k.Suspend)
	require((len(k.PodSets) > 0) != (k.Child != nil), "want either podSets or child")
	for i, rule := range k.PodSets {
		field := fmt.Sprintf("podSets[%d]", i)
		requirePath(field+".template", rule.Template)
		if rule.Each != "" {
			requirePath(field+".each", rule.Each)
			require(rule.Name == "", "%s.name: each entry needs its own; use nameFrom", field)
		}
		if rule.NameFrom != "" {
			requirePath(field+".nameFrom", rule.NameFrom)
		}
	}
	if k.Child != nil {
		requirePath("child.patches", k.Child.Patches)
		require(k.Child.Patch != "" && k.Child.PatchKey != "", "child: want patch and patchKey")
	}
	for i, refusal := range k.Refuse {
		require(refusal.When != "" && refusal.Message != "", "refuse[%d]: want when and message", i)
	}
	return errors.Join(errs...)
}

func path(dotted string) []string { return strings.Split(dotted, ".") }
