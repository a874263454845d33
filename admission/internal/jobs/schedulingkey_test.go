package jobs

import (
	"cmp"
	"fmt"
	"testing"
)

// variant is what a Job's template has besides one bare container.
type variant struct{ namespace, metadata, spec, container string }

func (v variant) podSet(t *testing.T, name string) PodSet {
	t.Helper()
	return read(t, fmt.Sprintf(`{apiVersion: batch/v1, kind: Job, metadata: {namespace: %s, name: %s, uid: uid-%[2]s},
		spec: {template: {metadata: {%s}, spec: {containers: [{name: main, %s}], %s}}}}`,
		cmp.Or(v.namespace, "team"), name, v.metadata, v.container, v.spec)).PodSets[0]
}

func TestJobsShareASchedulingKeyWhenTheyAgreeInWhatSchedulingReads(t *testing.T) {
	spread := func(rule string) variant {
		return variant{spec: `topologySpreadConstraints: [{maxSkew: 1, topologyKey: zone, ` + rule + `}]`}
	}
	repel := func(rule string) variant {
		return variant{spec: `affinity: {podAntiAffinity: {preferredDuringSchedulingIgnoredDuringExecution: [{weight: 1, podAffinityTerm: {` + rule + `}}]}}`}
	}
	twice := func(v variant) [2]variant { return [2]variant{v, v} }
	for name, test := range map[string]struct {
		jobs  [2]variant
		equal bool
	}{
		"the program":       {[2]variant{{container: `image: a, imagePullPolicy: Always, command: [a], args: [b], workingDir: /c`}}, true},
		"the environment":   {[2]variant{{container: `env: [{name: A, value: b}], envFrom: [{secretRef: {name: c}}]`}}, true},
		"time limits":       {[2]variant{{spec: `activeDeadlineSeconds: 5, terminationGracePeriodSeconds: 9`}}, true},
		"the DNS name":      {[2]variant{{spec: `hostname: a, subdomain: b`}}, true},
		"a container port":  {[2]variant{{container: `ports: [{containerPort: 80}]`}}, true},
		"a ConfigMap":       {[2]variant{{spec: `volumes: [{name: v, configMap: {name: a}}]`, container: `volumeMounts: [{name: v, mountPath: /v}]`}}, true},
		"an unread name":    {twice(spread(`labelSelector: {matchLabels: {app: a}}`)), true},
		"a name in keys":    {twice(spread(`matchLabelKeys: [job-name]`)), false},
		"a selected name":   {twice(spread(`labelSelector: {matchLabels: {job-name: first}}`)), false},
		"a mismatched UID":  {twice(repel(`mismatchLabelKeys: [controller-uid]`)), false},
		"an excluded name":  {twice(repel(`labelSelector: {matchExpressions: [{key: job-name, operator: NotIn, values: [first]}]}`)), false},
		"the namespace":     {[2]variant{{namespace: "other"}}, false},
		"a user's label":    {[2]variant{{metadata: `labels: {app: first}`}, {metadata: `labels: {app: second}`}}, false},
		"an annotation":     {[2]variant{{metadata: `annotations: {sidecar.istio.io/proxyCPU: "2"}`}}, false},
		"requests":          {[2]variant{{container: `resources: {requests: {cpu: 1}}`}}, false},
		"a device claim":    {[2]variant{{spec: `resourceClaims: [{name: c, resourceClaimTemplateName: a}]`}}, false},
		"a volume claim":    {[2]variant{{spec: `volumes: [{name: v, persistentVolumeClaim: {claimName: a}}]`}}, false},
		"a host path":       {[2]variant{{spec: `volumes: [{name: v, hostPath: {path: /}}]`}}, false},
		"a host port":       {[2]variant{{container: `ports: [{containerPort: 80, hostPort: 80}]`}}, false},
		"a host's network":  {[2]variant{{spec: `hostNetwork: true`, container: `ports: [{containerPort: 80}]`}, {spec: `hostNetwork: true`}}, false},
		"a service account": {[2]variant{{spec: `serviceAccountName: a`}}, false},
		"privilege":         {[2]variant{{container: `securityContext: {privileged: true}`}}, false},
	} {
		first, second := test.jobs[0].podSet(t, "first"), test.jobs[1].podSet(t, "second")
		if got := first.SchedulingKey == second.SchedulingKey; got != test.equal {
			t.Errorf("%s: the keys are equal: %t, want %t", name, got, test.equal)
		}
	}
}

func TestARoleThatTheControllerLabelsIsPartOfTheSchedulingKey(t *testing.T) {
	sets := func(name string) []PodSet {
		return read(t, `{apiVersion: kubeflow.org/v1, kind: PyTorchJob, metadata: {name: `+name+`},
			spec: {pytorchReplicaSpecs: {Master: {template: TEMPLATE}, Worker: {template: TEMPLATE}}}}`).PodSets
	}
	a, b := sets("a"), sets("b")
	if a[0].SchedulingKey == a[1].SchedulingKey || a[1].SchedulingKey != b[1].SchedulingKey {
		t.Error("workers should share a key with another job's workers, and not with their master")
	}
}

func TestReplicasOfAStatefulSetShareASchedulingKey(t *testing.T) {
	replica := func(index string) PodSet {
		return read(t, `{apiVersion: v1, kind: Pod, spec: {containers: [{name: main}]}, metadata: {name: db-`+index+`,
			labels: {app: db, statefulset.kubernetes.io/pod-name: db-`+index+`, apps.kubernetes.io/pod-index: "`+index+`"}}}`).PodSets[0]
	}
	if replica("0").SchedulingKey != replica("1").SchedulingKey {
		t.Error("the keys differ")
	}
}
