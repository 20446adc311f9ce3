// Package webhooks holds the admission handlers. config/webhook says which requests reach each, and what happens
// to those while the manager is down.
package webhooks

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"time"

	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/webhook"
	"sigs.k8s.io/controller-runtime/pkg/webhook/admission"

	"github.com/capi-scaledown/capi-scaledown/internal/metrics"
	"github.com/capi-scaledown/capi-scaledown/internal/observe"
	"github.com/capi-scaledown/capi-scaledown/machine"
	"github.com/capi-scaledown/capi-scaledown/machine/protect"
)

// Handlers is what the handlers share.
type Handlers struct {
	// Client does not read from a cache.
	Client       client.Client
	Live, Cached observe.Reader
	Scope        machine.Scope
	// Self is the manager's own user.
	Self string

	owners together[owners]
}

// Guards that are no protect.Rule.
const (
	guardGate          = "scale-down-gate"
	guardPolicyName    = "policy-name"
	guardPolicyInvalid = "policy-invalid"
	guardError         = "error"
)

// The handlers answer before the API server's timeouts for fail-closed and fail-open webhooks.
const (
	closedTimeout = 8 * time.Second
	openTimeout   = 1500 * time.Millisecond
)

type handler func(context.Context, admission.Request) (admission.Response, error)

// Register adds all handlers to server.
func (h *Handlers) Register(server webhook.Server) {
	add := func(path string, timeout time.Duration, handle handler) {
		server.Register(path, &admission.Webhook{Handler: admission.HandlerFunc(func(ctx context.Context, req admission.Request) admission.Response {
			ctx, cancel := context.WithTimeout(ctx, timeout)
			defer cancel()
			response, err := handle(ctx, req)
			if err != nil {
				metrics.Refusals.WithLabelValues(guardError).Inc()
				return admission.Errored(http.StatusInternalServerError, fmt.Errorf("the request could not be checked, so try it again: %w", err))
			}
			return response
		})})
	}
	add("/order-field", closedTimeout, h.orderField)
	add("/policy-annotation", openTimeout, h.policyAnnotation)
	add("/spelling", openTimeout, checkSpelling)
	add("/policy-in-use", openTimeout, h.policyInUse)
	add("/delete-policy", closedTimeout, validatePolicy)
	add("/scale-down", forecastTimeout, h.scaleDown)
	add("/gate-covered", closedTimeout, onMachineDelete(h.gate))
	add("/gate-unlabelled", openTimeout, onMachineDelete(h.gate))
	add("/repeated-mark", closedTimeout, h.repeatedMark)
	add("/preserve", closedTimeout, onMachineDelete(preserve))
	add("/preserve-infrastructure", openTimeout, h.preserveInfrastructure)
	add("/control-plane", closedTimeout, onMachineDelete(h.controlPlane))
	add("/member-infrastructure", openTimeout, h.memberInfrastructure)
	for _, guard := range []string{
		guardGate, guardPolicyName, guardPolicyInvalid, guardError, string(protect.RulePreserve), string(protect.RuleLocalData),
		string(protect.RuleLastMaster), string(protect.RuleQuorum), string(protect.RuleMissingEvidence),
	} {
		metrics.Refusals.WithLabelValues(guard)
	}
}

// onMachineDelete passes the deletes that destroy nothing new. It takes the Machine from the old object, since a
// collection delete has no name in its request.
func onMachineDelete(guard func(context.Context, admission.Request, *clusterv1.Machine) (admission.Response, error)) handler {
	return func(ctx context.Context, req admission.Request) (admission.Response, error) {
		m := &clusterv1.Machine{}
		if err := json.Unmarshal(req.OldObject.Raw, m); err != nil || harmless(m) {
			return allow, err
		}
		return guard(ctx, req, m)
	}
}

func harmless(o client.Object) bool {
	return o.GetDeletionTimestamp() != nil || machine.Has(o, machine.DeleteForMoveAnnotation)
}

var allow = admission.Response{Allowed: true}

// refuse is a plain denial. With a Retry-After, client-go would repeat a request that is stale by then.
func refuse(guard, message string) admission.Response {
	metrics.Refusals.WithLabelValues(guard).Inc()
	return admission.Denied(message)
}

// verdict refuses if there is a hold.
func verdict(hold *protect.Hold) admission.Response {
	if hold == nil {
		return allow
	}
	return refuse(string(hold.Rule), hold.String())
}
