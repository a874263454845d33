package e2e

import (
	"os"
	"path/filepath"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/gpugate/gpugate/api/v1alpha1"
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
