package webhooks

import (
	"context"
	"encoding/json"
	"fmt"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/webhook/admission"

	"github.com/capi-scaledown/capi-scaledown/api"
	"github.com/capi-scaledown/capi-scaledown/api/v1alpha1"
	"github.com/capi-scaledown/capi-scaledown/internal/text"
	"github.com/capi-scaledown/capi-scaledown/machine"
)

// gate decides on deletes in covered sets, by who asks.
func (h *Handlers) gate(ctx context.Context, req admission.Request, m *clusterv1.Machine) (admission.Response, error) {
	set, err := h.Live.Set(ctx, m)
	if err != nil || set == nil || set.DeletionTimestamp != nil || !h.Scope.Includes(set) {
		return allow, err
	}
	cluster, err := h.Live.Cluster(ctx, set.Namespace, set.Spec.ClusterName)
	if err != nil || cluster.DeletionTimestamp != nil {
		return allow, client.IgnoreNotFound(err)
	}
	policyName, covered := machine.PolicyName(set, cluster)
	if !covered {
		return allow, nil
	}
	count, err := h.Cached.Count(ctx, set)
	switch user := req.UserInfo.Username; {
	case err != nil:
		return allow, err
	case user == h.Self && pinned(req):
		// Our own DELETE may come late: after replicas rose again, or from a leader that has been replaced.
		if count.Owed() == 0 {
			return refuse(guardGate, fmt.Sprintf("MachineSet %s has no surplus Machine any more", set.Name)), nil
		}
		return allow, nil
	case h.Scope.IsCore(user) && !machine.IsRemediation(m, count.Surplus > 0):
		return refuse(guardGate, fmt.Sprintf("delete policy %.64q chooses the Machines that MachineSet %s loses, so Cluster API's own choice is refused. "+
			"This is expected; the set's %s condition shows the progress. To opt out: %s",
			policyName, set.Name, api.ScaleDownCondition, optOutCommand(set))), nil
	case h.Scope.IsCore(user) || user == h.Scope.UnknownCore(set):
		if h.Live.PolicyOrDefault(ctx, set.Namespace, policyName).LocalData == v1alpha1.LocalDataIgnore {
			return allow, nil
		}
		return verdict(h.Live.Observe(ctx, cluster, []*clusterv1.Machine{m}, machine.Volumes)[0].RemediationHold()), nil
	}
	return allow.WithWarnings(h.dataLossWarnings(ctx, cluster, m)...), nil
}

// pinned tells the controller's DELETE from that of a person who shares its kubeconfig.
func pinned(req admission.Request) bool {
	var options metav1.DeleteOptions
	return json.Unmarshal(req.Options.Raw, &options) == nil && options.Preconditions != nil && options.Preconditions.ResourceVersion != nil
}

func (h *Handlers) dataLossWarnings(ctx context.Context, cluster *clusterv1.Cluster, m *clusterv1.Machine) []string {
	f := h.Cached.Observe(ctx, cluster, []*clusterv1.Machine{m}, machine.Volumes)[0]
	if f.Unreadable != nil && !f.Nodeless() {
		return []string{fmt.Sprintf("Machine %s may hold node-local data: its cluster's volumes cannot be read", m.Name)}
	}
	if claims := f.LocalClaims(nil); len(claims) > 0 {
		return []string{fmt.Sprintf("the node-local data of %s is lost with Machine %s", text.List(claims, ", ", 10), m.Name)}
	}
	return nil
}

// optOutCommand names the set's MachineDeployment, if it has one, since core copies that one's annotations.
func optOutCommand(set *clusterv1.MachineSet) string {
	kind, name := "MachineSet", set.Name
	if owner := metav1.GetControllerOfNoCopy(set); owner != nil && owner.Kind == "MachineDeployment" {
		kind, name = owner.Kind, owner.Name
	}
	return annotateNone(kind, set.Namespace, name)
}

func annotateNone(kind, namespace, name string) string {
	return fmt.Sprintf("kubectl annotate --overwrite -n %s %s %s %s=%s", namespace, strings.ToLower(kind), name, api.DeletePolicyAnnotation, api.NoPolicy)
}
