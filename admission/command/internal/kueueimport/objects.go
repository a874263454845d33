package kueueimport

import (
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// These types have every field of the specs in Kueue 0.19's v1beta1 and v1beta2, so that any
// other is reported as unknown. A field of type any is only tested for presence.

type object[Spec any] struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata"`

	Spec   Spec `json:"spec"`
	Status any  `json:"status"`
}

type clusterQueue struct {
	shares `json:",inline"`

	CohortName string `json:"cohortName"`
	// Cohort and AdmissionChecks are v1beta1's.
	Cohort                  string   `json:"cohort"`
	AdmissionChecks         []string `json:"admissionChecks"`
	AdmissionChecksStrategy struct {
		AdmissionChecks []checkRule `json:"admissionChecks"`
	} `json:"admissionChecksStrategy"`
	QueueingStrategy  string                `json:"queueingStrategy"`
	NamespaceSelector *metav1.LabelSelector `json:"namespaceSelector"`
	StopPolicy        string                `json:"stopPolicy"`
	FlavorFungibility struct {
		WhenCanBorrow  string `json:"whenCanBorrow"`
		WhenCanPreempt string `json:"whenCanPreempt"`
		Preference     string `json:"preference"`
	} `json:"flavorFungibility"`
	Preemption struct {
		WithinClusterQueue  string `json:"withinClusterQueue"`
		ReclaimWithinCohort string `json:"reclaimWithinCohort"`
		BorrowWithinCohort  struct {
			Policy               string `json:"policy"`
			MaxPriorityThreshold any    `json:"maxPriorityThreshold"`
		} `json:"borrowWithinCohort"`
	} `json:"preemption"`
	AdmissionScope struct {
		AdmissionMode string `json:"admissionMode"`
	} `json:"admissionScope"`
	ConcurrentAdmissionPolicy any `json:"concurrentAdmissionPolicy"`
}

type checkRule struct {
	Name      string   `json:"name"`
	OnFlavors []string `json:"onFlavors"`
}

type cohort struct {
	shares `json:",inline"`

	ParentName string `json:"parentName"`
	// Parent is v1alpha1's.
	Parent string `json:"parent"`
}

// shares is what ClusterQueues and Cohorts have in common.
type shares struct {
	ResourceGroups []struct {
		CoveredResources []string `json:"coveredResources"`
		Flavors          []struct {
			Name      string          `json:"name"`
			Resources []resourceQuota `json:"resources"`
		} `json:"flavors"`
	} `json:"resourceGroups"`
	FairSharing fairSharing `json:"fairSharing"`
}

type resourceQuota struct {
	Name           string             `json:"name"`
	NominalQuota   *resource.Quantity `json:"nominalQuota"`
	BorrowingLimit *resource.Quantity `json:"borrowingLimit"`
	LendingLimit   *resource.Quantity `json:"lendingLimit"`
}

type fairSharing struct {
	Weight *resource.Quantity `json:"weight"`
}

type resourceFlavor struct {
	NodeLabels   map[string]string   `json:"nodeLabels"`
	NodeTaints   []corev1.Taint      `json:"nodeTaints"`
	Tolerations  []corev1.Toleration `json:"tolerations"`
	TopologyName string              `json:"topologyName"`
}

type localQueue struct {
	ClusterQueue string      `json:"clusterQueue"`
	StopPolicy   string      `json:"stopPolicy"`
	FairSharing  fairSharing `json:"fairSharing"`
}

type admissionCheck struct {
	ControllerName    string `json:"controllerName"`
	RetryDelayMinutes any    `json:"retryDelayMinutes"`
	Parameters        struct {
		APIGroup string `json:"apiGroup"`
		Kind     string `json:"kind"`
		Name     string `json:"name"`
	} `json:"parameters"`
}

type provisioningRequestConfig struct {
	ProvisioningClassName string            `json:"provisioningClassName"`
	Parameters            map[string]string `json:"parameters"`
	ManagedResources      any               `json:"managedResources"`
	RetryStrategy         any               `json:"retryStrategy"`
	PodSetUpdates         any               `json:"podSetUpdates"`
	PodSetMergePolicy     any               `json:"podSetMergePolicy"`
}

// configuration has only the part of Kueue's configuration file that bears on queues.
type configuration struct {
	ManageJobsWithoutQueueName bool `json:"manageJobsWithoutQueueName"`
	WaitForPodsReady           *struct {
		// Enable is v1beta1's. In v1beta2 to be present is to be enabled.
		Enable         *bool `json:"enable"`
		BlockAdmission bool  `json:"blockAdmission"`
	} `json:"waitForPodsReady"`
	FairSharing *struct {
		Enable *bool `json:"enable"`
	} `json:"fairSharing"`
	AdmissionFairSharing struct {
		UsageHalfLifeTime *metav1.Duration `json:"usageHalfLifeTime"`
		ResourceWeights   any              `json:"resourceWeights"`
	} `json:"admissionFairSharing"`
	Resources struct {
		Transformations     []any `json:"transformations"`
		DeviceClassMappings []struct {
			Name             string   `json:"name"`
			DeviceClassNames []string `json:"deviceClassNames"`
			Sources          []any    `json:"sources"`
		} `json:"deviceClassMappings"`
	} `json:"resources"`
}
