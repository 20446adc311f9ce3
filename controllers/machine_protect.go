package controllers

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/cluster-api/controllers/external"
	"sigs.k8s.io/cluster-api/util"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capi-scaledown/capi-scaledown/api"
	"github.com/capi-scaledown/capi-scaledown/internal/facts"
	"github.com/capi-scaledown/capi-scaledown/machine"
)

// protection is what a Machine must carry so that its VM survives a DELETE that got past the webhooks.
type protection struct {
	machine.Preservation
	infraLabelled bool
	hook          bool
	// hold is why the hook stays on a deleting Machine.
	hold    *machine.Hold
	recheck time.Duration
}

// protection always returns something safe to apply, also with an error.
func (r *machineReconciler) protection(ctx context.Context, cluster *clusterv1.Cluster, m *clusterv1.Machine) (protection, error) {
	now := time.Now()
	p := protection{Preservation: machine.Preserved(m, now), infraLabelled: m.Labels[api.PreservedLabel] != ""}
	var labelErr, guardErr error
	if p.infraLabelled != p.Active {
		if labelErr = r.labelInfraMachine(ctx, m, p.Active); labelErr == nil || apierrors.IsNotFound(labelErr) && !p.Active {
			p.infraLabelled = p.Active
		}
	}
	switch {
	case p.Active:
		p.hook, p.hold, p.recheck = true, machine.PreserveHold(m, now), max(0, p.Until.Sub(now))
	case util.IsControlPlaneMachine(m):
		if p.hook, p.hold, guardErr = r.guardControlPlane(ctx, cluster, m); guardErr != nil {
			p.hook = true
		}
		if p.hold != nil {
			p.recheck = 5 * time.Second
		}
	}
	return p, errors.Join(client.IgnoreNotFound(labelErr), guardErr)
}

func (p protection) apply(labels, annotations map[string]string) {
	toggle(labels, api.PreservedLabel, "true", p.infraLabelled)
	toggle(annotations, api.TerminateHook, api.Owner, p.hook)
	// The value tells our skip-remediation from a user's.
	if value, set := annotations[clusterv1.MachineSkipRemediationAnnotation]; !set || value == api.Owner {
		toggle(annotations, clusterv1.MachineSkipRemediationAnnotation, api.Owner, p.Active)
	}
}

// labelInfraMachine puts the InfraMachine under the webhook that fails closed, or takes it out.
func (r *machineReconciler) labelInfraMachine(ctx context.Context, m *clusterv1.Machine, preserved bool) error {
	infra, err := external.GetObjectFromContractVersionedRef(ctx, r.Client, m.Spec.InfrastructureRef, m.Namespace)
	if err != nil {
		return fmt.Errorf("labelling the InfraMachine: %w", err)
	}
	return editMetadata(ctx, r.Client, infra, func(labels, _ map[string]string) { toggle(labels, api.PreservedLabel, "true", preserved) })
}

// guardControlPlane keeps the pre-terminate hook on a control-plane Machine until core is about to destroy the VM
// and the rules allow it. The hook must be there beforehand: core can get from DELETE to the VM in milliseconds.
func (r *machineReconciler) guardControlPlane(ctx context.Context, cluster *clusterv1.Cluster, m *clusterv1.Machine) (hook bool, hold *machine.Hold, err error) {
	if machine.DeleteAllowed(m) || machine.PastHooks(m) || cluster.DeletionTimestamp != nil {
		return false, nil, nil
	}
	// The kubeadm control plane minds quorum itself and must not need this manager, so only its last Machine is held.
	owner := metav1.GetControllerOfNoCopy(m)
	kubeadm := owner != nil && owner.Kind == "KubeadmControlPlane"
	if kubeadm {
		members, err := facts.Machines(ctx, r.Cached.Management, facts.InControlPlane(cluster)...)
		if err != nil || slices.ContainsFunc(members, func(other *clusterv1.Machine) bool {
			return other.UID != m.UID && other.DeletionTimestamp == nil && other.Status.NodeRef.IsDefined()
		}) {
			return false, nil, err
		}
	}
	if m.DeletionTimestamp == nil ||
		machine.Has(m, api.TerminateHook) && machine.DeletionStage(m) != clusterv1.MachineDeletingWaitingForPreTerminateHookReason {
		return true, nil, nil
	}
	controlPlane, err := r.Live.ControlPlane(ctx, cluster, m)
	if err != nil {
		return true, nil, err
	}
	controlPlane.QuorumElsewhere = controlPlane.QuorumElsewhere || kubeadm
	hold = controlPlane.Hold(m)
	return hold != nil, hold, nil
}

func (r *machineReconciler) reportProtection(ctx context.Context, m *clusterv1.Machine, p protection) error {
	if p.Warning != "" && *r.warned.of(m) != p.Warning {
		if err := r.foldedWarning(ctx, m, "PreserveValueUnreadable", p.Warning); err != nil {
			return err
		}
		*r.warned.of(m) = p.Warning
	}
	if m.DeletionTimestamp == nil {
		return nil
	}
	c := metav1.Condition{Type: api.HeldCondition}
	if p.hold != nil {
		c.Status, c.Reason, c.Message = metav1.ConditionTrue, api.ReasonProtected, p.hold.String()
	}
	return r.setCondition(ctx, m, c)
}
