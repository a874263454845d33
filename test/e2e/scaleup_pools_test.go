package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"testing"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/gpugate/gpugate/api/v1alpha1"
	"github.com/gpugate/gpugate/internal/autoscalers"
	"github.com/gpugate/gpugate/internal/fixture"
	"github.com/gpugate/gpugate/internal/testenv"
)

func TestScaleUpKeepsASpareNode(t *testing.T) {
	pool := gpuPool("h100")
	spare := pool.GPUPool()
	spare.Spec.SpareNodes = 1
	f := farm{pools: []fixture.Pool{pool}, undeclared: true, objects: []client.Object{spare}}.start(t)
	f.expectBought(purchases{"h100": 1})
	job := wholeNodeJob("train", 1)
	f.Create(job)
	f.expectRunning(job)
	f.expectBought(purchases{"h100": 2})
}

func TestScaleUpKeepsItsPlaceholdersWhenOtherPodsTakeNodes(t *testing.T) {
	pool := gpuPool("h100", machinesHeld, func(p *fixture.Pool) { p.Warm = 2 })
	f := farm{pools: []fixture.Pool{pool}}.start(t)
	job := wholeNodeJob("train", 3)
	f.Create(job)
	f.expectBought(purchases{"h100": 1})
	uids := func() (uids []types.UID) {
		for _, pod := range f.expectPlaceholders(3) {
			uids = append(uids, pod.UID)
		}
		return uids
	}
	before := uids()

	var outsider *batchv1.Job
	for taken := 1; taken <= 2; taken++ {
		outsider = wholeNodeJob(fmt.Sprint("outsider-", taken), 1, fixture.Unqueued)
		f.Create(outsider)
		f.expectBought(purchases{"h100": 1 + taken})
		f.require(testenv.Equal("placeholders", uids(), before))
	}

	// An exclusion cannot be taken back, so a node that is needed again renews them.
	f.Finish(outsider)
	testenv.Eventually(t, func() error {
		return testenv.Equal("a placeholder is the same", slices.Contains(uids(), before[0]), false)
	})
	f.letBoot(pool)
	f.expectRunning(job)
	f.expectBought(purchases{"h100": 3})
}

const strictPolicy = `
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: house-rules}
spec:
  matchConstraints:
    resourceRules: [{apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [CREATE]}]
  validations:
  - message: follow the house rules
    expression: >-
      request.namespace != "gpugate-system" || "team" in object.metadata.?labels.orValue({}) && object.spec.containers.all(c,
      c.image.startsWith("example.com/") && has(c.livenessProbe) && has(c.readinessProbe) && "memory" in c.resources.?limits.orValue({}))
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: house-rules}
spec: {policyName: house-rules, validationActions: [Deny]}
`

func TestScaleUpNamesAPolicyThatRefusesPlaceholdersAndCanMeetIt(t *testing.T) {
	f := farm{pools: []fixture.Pool{gpuPool("h100")}}.start(t)
	f.Apply([]byte(strictPolicy))
	testenv.Eventually(t, func() error {
		_, err := f.Clientset.CoreV1().Pods(fixture.SystemNamespace).Create(t.Context(), fixture.Pod("probe", fixture.InNamespace(fixture.SystemNamespace)),
			metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}})
		return testenv.Equal("the policy is in force", err != nil, true)
	})
	job := wholeNodeJob("train", 1)
	f.Create(job)
	f.WaitForReason(job, v1alpha1.ReasonScaleUpFailed, "no node can be asked for", "follow the house rules")

	config := filepath.Join(t.TempDir(), "config.yaml")
	f.require(os.WriteFile(config, []byte("placeholders: {image: example.com/pause, requests: {cpu: 1m, memory: 8Mi}, labels: {team: platform}}"), 0o600))
	f.flags = []string{"--config=" + config}
	f.crashController()
	f.expectRunning(job)
	f.expectBought(purchases{"h100": 1})
}

func TestASnapshotHoldsTheAutoscalersLimits(t *testing.T) {
	c := testenv.Shared(t)
	pool := gpuPool("h100").GPUPool()
	pool.Spec.MaxNodes = nil
	status := &corev1.ConfigMap{
		ObjectMeta: metav1.ObjectMeta{Namespace: autoscalers.StatusKey.Namespace, Name: autoscalers.StatusKey.Name},
		Data: map[string]string{"other": "hunter2", "status": `nodeGroups: [{name: eks-h100-4f2c, health: {maxSize: 2},
  scaleUp: {status: Backoff, backoffInfo: {errorCode: OutOfResource, errorMessage: account hunter2 has no quota}}}]`},
	}
	c.Create(fixture.Queue("default"), fixture.DeviceClass(fixture.GPUClass), fixture.GPUTemplate(8), pool, status)
	job := cliJobFile(t, "", fixture.Pods(3), fixture.GPUs(8))
	for _, format := range []string{"yaml", "json"} {
		snapshot := runCLI(t, c, "snapshot", "-o", format).expect(0, "OutOfResource").lacks("hunter2", "Warning")
		runCLI(t, c, "explain", "-f", job, "--cluster", cliFile(t, snapshot.stdout)).
			expect(1, "the autoscaler's maximum of 2 for node group eks-h100-4f2c").lacks("Warning")
	}
}
