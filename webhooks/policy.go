package webhooks

import (
	"context"
	"encoding/json"
	"slices"

	"sigs.k8s.io/controller-runtime/pkg/webhook/admission"

	"github.com/capi-scaledown/capi-scaledown/api/v1alpha1"
	"github.com/capi-scaledown/capi-scaledown/deletepolicy"
)

// validatePolicy refuses a DeletePolicy that does not compile.
func validatePolicy(_ context.Context, req admission.Request) (admission.Response, error) {
	stored := &v1alpha1.DeletePolicy{}
	if err := json.Unmarshal(req.Object.Raw, stored); err != nil {
		return refuse(guardPolicyInvalid, err.Error()), nil
	}
	policy, errs := deletepolicy.Compile(stored)
	if len(errs) > 0 {
		return refuse(guardPolicyInvalid, errs.ToAggregate().Error()), nil
	}
	if !slices.Contains(policy.Criteria(), "Marked") {
		return allow.WithWarnings("spec.order does not list the criterion Marked, so a Machine with the delete-machine annotation does not go first"), nil
	}
	return allow, nil
}
