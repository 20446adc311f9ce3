package webhooks

import (
	"context"
	"encoding/json"

	"gomodules.xyz/jsonpatch/v2"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/cluster-api/util/conditions"
	"sigs.k8s.io/controller-runtime/pkg/webhook/admission"

	"github.com/capi-scaledown/capi-scaledown/api"
)

// coreUser sees the writes of a MachineSet's status that only core makes. If their user is not known as core, the
// gate would let that user's choice pass and both would delete. It records the user within the same write, where
// the leader finds it.
func (h *Handlers) coreUser(_ context.Context, req admission.Request) (admission.Response, error) {
	set := &clusterv1.MachineSet{}
	if err := json.Unmarshal(req.Object.Raw, set); err != nil {
		return allow, err
	}
	user, recorded := req.UserInfo.Username, conditions.GetMessage(set, api.UnknownCoreCondition)
	switch known := h.Scope.IsCore(user); {
	case !h.Scope.Includes(set) || known && recorded == "" || !known && recorded == user:
		return allow, nil
	case known:
		conditions.Delete(set, api.UnknownCoreCondition)
	default:
		conditions.Set(set, metav1.Condition{Type: api.UnknownCoreCondition, Status: metav1.ConditionTrue, Reason: api.ReasonUnknownCoreUser, Message: user})
	}
	return admission.Patched("", jsonpatch.NewOperation("add", "/status/conditions", set.Status.Conditions)), nil
}
