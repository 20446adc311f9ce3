package webhooks

import (
	"context"
	"maps"
	"strings"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/utils/ptr"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/webhook/admission"

	"github.com/capi-scaledown/capi-scaledown/api"
	"github.com/capi-scaledown/capi-scaledown/internal/retry"
	"github.com/capi-scaledown/capi-scaledown/machine"
	"github.com/capi-scaledown/capi-scaledown/machine/protect"
)

// +kubebuilder:rbac:groups=coordination.k8s.io,resources=leases,verbs=create
// +kubebuilder:rbac:groups=coordination.k8s.io,resources=leases,resourceNames=capi-scaledown-quorum,verbs=get;update

const (
	// reservedFor outlasts any request: after it, an admitted DELETE has either happened or never will.
	reservedFor       = time.Minute
	reservationPrefix = "reserved." + api.Group + "/"
)

// controlPlane guards the last master and etcd's quorum.
//
// An admitted DELETE does not show at once, so each is recorded in a Lease first. The Lease is read before the
// Machines and written only if it has not changed, so of two requests, on any replicas, the second sees the first.
func (h *Handlers) controlPlane(ctx context.Context, req admission.Request, m *clusterv1.Machine) (admission.Response, error) {
	if h.Scope.IsControlPlane(req.UserInfo.Username) || !h.Scope.Includes(m) {
		return allow, nil
	}
	cluster, err := h.Live.Cluster(ctx, m.Namespace, m.Spec.ClusterName)
	if err != nil {
		return allow, client.IgnoreNotFound(err)
	}
	// A reservation for a DELETE that another webhook refuses would only hold up the others. Core repeats its own
	// pick in a covered set, which would hold them up for good.
	if response, err := h.gate(ctx, req, m); err != nil || !response.Allowed {
		return response, err
	}
	reserve := !ptr.Deref(req.DryRun, false) && !protect.Preserved(m, time.Now()).Active
	var hold *protect.Hold
	err = retry.OnRace(func() error {
		lease := &coordinationv1.Lease{Namespace: m.Namespace, Name: api.QuorumLease}
		if err := h.Client.Get(ctx, client.ObjectKeyFromObject(lease), lease); client.IgnoreNotFound(err) != nil {
			return err
		}
		controlPlane, err := h.Live.InspectControlPlane(ctx, cluster)
		if err != nil {
			return err
		}
		controlPlane.Reserved = reservations(lease, controlPlane.Now)
		if hold = controlPlane.Hold(m); hold != nil || controlPlane.TornDown || !reserve {
			return nil
		}
		metav1.SetMetaDataAnnotation(&lease.ObjectMeta, reservationPrefix+string(m.UID), time.Now().UTC().Format(time.RFC3339))
		if lease.ResourceVersion == "" {
			return h.Client.Create(ctx, lease)
		}
		return h.Client.Update(ctx, lease)
	})
	if err != nil {
		return allow, err
	}
	return verdict(hold), nil
}

// memberInfrastructure refuses the delete of a member's InfraMachine, which would destroy its VM past all guards.
func (h *Handlers) memberInfrastructure(ctx context.Context, req admission.Request) (admission.Response, error) {
	return h.onInfrastructureDelete(ctx, req, func(m *clusterv1.Machine) (*protect.Hold, error) {
		if !machine.IsMember(m) || !h.Scope.Includes(m) || h.Scope.IsControlPlane(req.UserInfo.Username) || m.Spec.InfrastructureRef.Kind != req.Kind.Kind {
			return nil, nil
		}
		cluster, err := h.Live.Cluster(ctx, m.Namespace, m.Spec.ClusterName)
		if err != nil {
			return nil, client.IgnoreNotFound(err)
		}
		controlPlane, _, err := h.Live.ControlPlane(ctx, cluster)
		if err != nil {
			return nil, err
		}
		return controlPlane.InfraHold(m), nil
	})
}

// reservations drops those that have run out from lease, and returns the rest.
func reservations(lease *coordinationv1.Lease, now time.Time) sets.Set[types.UID] {
	reserved := sets.New[types.UID]()
	maps.DeleteFunc(lease.Annotations, func(key, value string) bool {
		uid, ours := strings.CutPrefix(key, reservationPrefix)
		at, err := time.Parse(time.RFC3339, value)
		live := ours && err == nil && now.Sub(at) < reservedFor
		if live {
			reserved.Insert(types.UID(uid))
		}
		return ours && !live
	})
	return reserved
}
