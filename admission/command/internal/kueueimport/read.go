package kueueimport

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/gpugate/gpugate/admission/internal/kueue"
	"github.com/gpugate/gpugate/admission/internal/objectfile"
)

// configKey holds Kueue's configuration file in its ConfigMap.
const configKey = "controller_manager_config.yaml"

// setup is Kueue's objects by name, which for a LocalQueue is NAMESPACE/NAME.
type setup struct {
	*notes
	clusterQueues  map[string]*clusterQueue
	cohorts        map[string]*cohort
	flavors        map[string]*resourceFlavor
	localQueues    map[string]*localQueue
	checks         map[string]*admissionCheck
	requestConfigs map[string]*provisioningRequestConfig
	config         configuration
}

func read(objects []objectfile.Object) (*setup, error) {
	s := &setup{
		notes: &notes{}, clusterQueues: map[string]*clusterQueue{}, cohorts: map[string]*cohort{}, flavors: map[string]*resourceFlavor{},
		localQueues: map[string]*localQueue{}, checks: map[string]*admissionCheck{}, requestConfigs: map[string]*provisioningRequestConfig{},
	}
	for _, o := range objects {
		if err := s.add(o); err != nil {
			return nil, err
		}
	}
	return s, nil
}

func (s *setup) add(o objectfile.Object) error {
	switch group := kueue.GroupVersion.Group; {
	case o.GVK.Group == "config."+group:
		_, err := o.Into(&s.config)
		return err
	case o.GVK == corev1.SchemeGroupVersion.WithKind("ConfigMap"):
		return s.addConfigMap(o)
	case o.GVK.Group != group && slices.Contains(kinds, o.GVK.Kind):
		return fmt.Errorf("%s: apiVersion is %s, and Kueue's is %s", o, o.GVK.GroupVersion(), kueue.GroupVersion)
	case o.GVK.Group == "" && !objectfile.Scheme.Recognizes(o.GVK):
		return fmt.Errorf("%s: apiVersion %s has no such kind", o, o.GVK.GroupVersion())
	case o.GVK.Group != group:
		return nil
	}
	switch o.GVK.Kind {
	case "ClusterQueue":
		return addTo(s.clusterQueues, o, s.notes)
	case "Cohort":
		return addTo(s.cohorts, o, s.notes)
	case "ResourceFlavor":
		return addTo(s.flavors, o, s.notes)
	case "LocalQueue":
		return addTo(s.localQueues, o, s.notes)
	case "AdmissionCheck":
		return addTo(s.checks, o, s.notes)
	case "ProvisioningRequestConfig":
		return addTo(s.requestConfigs, o, s.notes)
	case "WorkloadPriorityClass":
		s.note(o.GVK.Kind, o.Name, "jobs take their priority from their pods' PriorityClass: create one with the same value")
	case "Workload", "Topology", "MultiKueueCluster", "MultiKueueConfig":
		// Whatever uses these is reported.
	default:
		return fmt.Errorf("%s: Kueue has no such kind; expected one of %s", o, strings.Join(kinds, ", "))
	}
	return nil
}

func (s *setup) addConfigMap(o objectfile.Object) error {
	var configMap corev1.ConfigMap
	if _, err := o.Into(&configMap); err != nil || configMap.Data[configKey] == "" {
		return err
	}
	inner, err := objectfile.Parse(fmt.Sprintf("%s: %s", o, configKey), []byte(configMap.Data[configKey]))
	if err != nil || len(inner) == 0 || inner[0].GVK.Kind != "Configuration" {
		return err
	}
	return s.add(inner[0])
}

func addTo[Spec any](byName map[string]*Spec, o objectfile.Object, n *notes) error {
	var decoded object[Spec]
	unknown, err := o.Into(&decoded)
	if err != nil {
		return err
	}
	name := decoded.Name
	if faults := validation.IsDNS1123Subdomain(name); len(faults) > 0 {
		return fmt.Errorf("%s: metadata.name %q is no valid name", o, name)
	}
	if o.GVK.Kind == "LocalQueue" {
		namespace := cmp.Or(decoded.Namespace, metav1.NamespaceDefault)
		if faults := validation.IsDNS1123Label(namespace); len(faults) > 0 {
			return fmt.Errorf("%s: metadata.namespace %q is no valid name", o, namespace)
		}
		name = namespace + "/" + name
	}
	for _, field := range unknown {
		n.note(o.GVK.Kind, name, "%v is left out", field)
	}
	if byName[name] != nil {
		n.note(o.GVK.Kind, name, "it is given more than once, and the last one counts")
	}
	byName[name] = &decoded.Spec
	return nil
}
