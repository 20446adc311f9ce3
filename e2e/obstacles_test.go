package e2e

import (
	"errors"
	"fmt"
	"sync"
	"testing"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/rand"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capi-scaledown/capi-scaledown/e2e/sandbox"
)

// obstacle is an admission rule of somebody else's.
type obstacle struct {
	server    *sandbox.Server
	operation admissionv1.OperationType
	resource  string
	// when is CEL for the requests that it refuses, besides the probe.
	when string
	// probe is a request for an object with the name, as a dry run. It shows when the rule has come into force.
	name  string
	probe func(client.Client) error
}

// obstruct puts an obstacle up, and returns what takes it down.
func (w *world) obstruct(t *testing.T, o obstacle) (remove func()) {
	const prober, refusal = "prober", "refused by an obstacle"
	meta := metav1.ObjectMeta{Name: w.Name + "-" + rand.String(5)}
	policy := &admissionv1.ValidatingAdmissionPolicy{ObjectMeta: meta, Spec: admissionv1.ValidatingAdmissionPolicySpec{
		MatchConstraints: &admissionv1.MatchResources{ResourceRules: []admissionv1.NamedRuleWithOperations{{
			ResourceNames: []string{o.name},
			Operations:    []admissionv1.OperationType{o.operation},
			APIGroups:     []string{"*"}, APIVersions: []string{"*"}, Resources: []string{o.resource},
		}}},
		Validations: []admissionv1.Validation{{Expression: fmt.Sprintf("request.userInfo.username != %q && !(%s)", prober, o.when), Message: refusal}},
	}}
	binding := &admissionv1.ValidatingAdmissionPolicyBinding{ObjectMeta: meta, Spec: admissionv1.ValidatingAdmissionPolicyBindingSpec{
		PolicyName: meta.Name, ValidationActions: []admissionv1.ValidationAction{admissionv1.Deny},
	}}
	w.Must(errors.Join(o.server.Create(w.Ctx, policy), o.server.Create(w.Ctx, binding)))
	remove = sync.OnceFunc(func() { w.Must(errors.Join(o.server.Delete(w.Ctx, binding), o.server.Delete(w.Ctx, policy))) })
	t.Cleanup(remove)
	probing, err := o.server.As(prober)
	w.Must(err)
	w.Eventually(o.probe).WithArguments(client.NewDryRunClient(probing)).Should(refusedWith(refusal))
	return remove
}

var touch = sandbox.MergePatch(`{"metadata":{"labels":{"probed":"true"}}}`)

func (w *world) deleteOf(m *clusterv1.Machine, when string) obstacle {
	return obstacle{w.Management, admissionv1.Delete, "machines", when, m.Name, func(c client.Client) error { return c.Delete(w.Ctx, m) }}
}

func (w *world) editOf(m *clusterv1.Machine, when string) obstacle {
	return obstacle{w.Management, admissionv1.Update, "machines", when, m.Name, func(c client.Client) error { return c.Patch(w.Ctx, m.DeepCopy(), touch) }}
}

func (w *world) statusOf(m *clusterv1.Machine, when string) obstacle {
	return obstacle{w.Management, admissionv1.Update, "machines/status", when, m.Name, func(c client.Client) error { return c.Status().Patch(w.Ctx, m.DeepCopy(), touch) }}
}

// cordonOf refuses to cordon or uncordon m's Node.
func (w *world) cordonOf(m *clusterv1.Machine) obstacle {
	return obstacle{w.Workload, admissionv1.Update, "nodes", "has(object.spec.unschedulable) != has(oldObject.spec.unschedulable)", m.Name,
		func(c client.Client) error { return c.Patch(w.Ctx, w.node(m), touch) }}
}
