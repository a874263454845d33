package e2e

import (
	"encoding/pem"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"

	admissionregistrationv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/gpugate/gpugate/api/v1alpha1"
	"github.com/gpugate/gpugate/internal/fixture"
	"github.com/gpugate/gpugate/internal/testenv"
)

func TestATicketsLabelsAndOwnerArePutBack(t *testing.T) {
	f := newFixedFleet(t, nil, 8)
	job := f.run("job", fixture.GPUs(8))
	before := f.Ticket(job)
	ticket := before.DeepCopy()
	f.Update(ticket, func() {
		ticket.Labels = map[string]string{"team": "vision"}
		ticket.OwnerReferences = nil
	})
	testenv.Eventually(t, func() error {
		f.Get(ticket)
		return errors.Join(
			testenv.Equal("labels", ticket.Labels, map[string]string{v1alpha1.LabelJob: "job", v1alpha1.LabelQueue: "default", "team": "vision"}),
			testenv.Equal("owners", ticket.OwnerReferences, before.OwnerReferences))
	})
}

const ownedPodsOnly = `
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: owned-pods-only}
spec:
  matchConstraints:
    resourceRules: [{apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [CREATE]}]
  validations:
  - expression: >-
      object.metadata.?ownerReferences.orValue([]).exists(owner,
      owner.kind == "Job" && owner.name == object.metadata.?labels[?"batch.kubernetes.io/job-name"].orValue(""))
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: owned-pods-only}
spec: {policyName: owned-pods-only, validationActions: [Deny]}
`

func TestAJobRunsWhereAPolicyRefusesPodsWithNoOwner(t *testing.T) {
	f := newFixedFleet(t, nil, 8)
	f.Apply([]byte(ownedPodsOnly))
	testenv.Eventually(t, func() error {
		err := f.Client.Create(t.Context(), fixture.Pod("bare"), client.DryRunAll)
		return testenv.Equal("the policy is in force", strings.Contains(fmt.Sprint(err), "owned-pods-only"), true)
	})
	f.run("job", fixture.GPUs(8))
}

func TestAWebhookThatHangsDelaysOnlyItsNamespace(t *testing.T) {
	for resource, operation := range map[string]admissionregistrationv1.OperationType{
		"pods":    admissionregistrationv1.Create,
		"tickets": admissionregistrationv1.Create,
		"jobs":    admissionregistrationv1.Update,
	} {
		t.Run(resource, func(t *testing.T) {
			f := newFixedFleet(t, nil, 8)
			f.controller.Kill()
			f.Create(fixture.Namespace("slow"))
			for i := range 48 {
				f.submit(fmt.Sprint("job-", i), fixture.InNamespace("slow"), fixture.Limit(corev1.ResourceCPU, fmt.Sprint(i+1, "m")))
			}
			webhook := f.addHangingWebhook("slow", resource, operation)
			f.StartController()
			testenv.Eventually(t, func() error { return testenv.Equal("16 requests hang", webhook.arrived.Load() >= 16, true) })

			f.run("elsewhere", fixture.GPUs(8))
			if ended := webhook.ended.Load(); ended > 0 {
				t.Errorf("the job started only after %d requests had timed out", ended)
			}
		})
	}
}

// hangingWebhook counts the requests that it never answers.
type hangingWebhook struct{ arrived, ended atomic.Int32 }

func (w *hangingWebhook) ServeHTTP(response http.ResponseWriter, request *http.Request) {
	if body, _ := io.ReadAll(request.Body); strings.Contains(string(body), `"configmaps"`) {
		response.WriteHeader(http.StatusTeapot)
		return
	}
	w.arrived.Add(1)
	<-request.Context().Done()
	w.ended.Add(1)
}

// addHangingWebhook returns once the API server calls the webhook, which a refused ConfigMap shows.
func (f *fixedFleet) addHangingWebhook(namespace, resource string, operation admissionregistrationv1.OperationType) *hangingWebhook {
	webhook := &hangingWebhook{}
	server := httptest.NewTLSServer(webhook)
	f.t.Cleanup(func() {
		server.CloseClientConnections()
		server.Close()
	})
	rule := func(resource string, operation admissionregistrationv1.OperationType) admissionregistrationv1.RuleWithOperations {
		return admissionregistrationv1.RuleWithOperations{
			Operations: []admissionregistrationv1.OperationType{operation},
			Rule:       admissionregistrationv1.Rule{APIGroups: []string{"*"}, APIVersions: []string{"*"}, Resources: []string{resource}},
		}
	}
	f.Create(&admissionregistrationv1.ValidatingWebhookConfiguration{
		ObjectMeta: metav1.ObjectMeta{Name: "hangs"},
		Webhooks: []admissionregistrationv1.ValidatingWebhook{{
			Name: "hangs.example.com",
			ClientConfig: admissionregistrationv1.WebhookClientConfig{
				URL: &server.URL, CABundle: pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw}),
			},
			Rules:                   []admissionregistrationv1.RuleWithOperations{rule(resource, operation), rule("configmaps", admissionregistrationv1.Create)},
			NamespaceSelector:       &metav1.LabelSelector{MatchLabels: map[string]string{corev1.LabelMetadataName: namespace}},
			SideEffects:             new(admissionregistrationv1.SideEffectClassNone),
			TimeoutSeconds:          new(int32(30)),
			AdmissionReviewVersions: []string{"v1"},
		}},
	})
	testenv.Eventually(f.t, func() error {
		err := f.Client.Create(f.t.Context(), &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: "probe"}}, client.DryRunAll)
		return testenv.Equal("the webhook is called", strings.Contains(fmt.Sprint(err), "hangs.example.com"), true)
	})
	return webhook
}
