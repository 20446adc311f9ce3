// Package controllers holds what the reconcilers in its subpackages share. They gather facts, ask the pure packages, and act.
package controllers

import (
	"cmp"
	"context"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/events"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/cluster-api/controllers/clustercache"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capi-scaledown/capi-scaledown/api"
	"github.com/capi-scaledown/capi-scaledown/controllers/history"
	"github.com/capi-scaledown/capi-scaledown/internal/observe"
	"github.com/capi-scaledown/capi-scaledown/internal/text"
	"github.com/capi-scaledown/capi-scaledown/machine"
	"github.com/capi-scaledown/capi-scaledown/machine/protect"
)

// +kubebuilder:rbac:groups=cluster.x-k8s.io,resources=clusters;machinedeployments;machinesets;machinedrainrules,verbs=get;list;watch
// +kubebuilder:rbac:groups=cluster.x-k8s.io,resources=machines,verbs=get;list;watch;patch;delete
// +kubebuilder:rbac:groups=cluster.x-k8s.io,resources=clusters/status;machinesets/status;machines/status,verbs=patch
// +kubebuilder:rbac:groups=scaledown.cluster.x-k8s.io,resources=deletepolicies,verbs=get;list;watch
// +kubebuilder:rbac:groups=scaledown.cluster.x-k8s.io,resources=deletepolicies/status,verbs=patch
// +kubebuilder:rbac:groups=infrastructure.cluster.x-k8s.io;vmware.infrastructure.cluster.x-k8s.io,resources=*,verbs=get;patch
// +kubebuilder:rbac:groups=controlplane.cluster.x-k8s.io,resources=*,verbs=get
// +kubebuilder:rbac:groups=apiextensions.k8s.io,resources=customresourcedefinitions,verbs=get
// +kubebuilder:rbac:groups="",resources=secrets;namespaces,verbs=get
// +kubebuilder:rbac:groups="",resources=events,verbs=get;create;patch
// +kubebuilder:rbac:groups=events.k8s.io,resources=events,verbs=create;patch
// +kubebuilder:rbac:groups=authentication.k8s.io,resources=tokenreviews,verbs=create
// +kubebuilder:rbac:groups=authorization.k8s.io,resources=subjectaccessreviews,verbs=create

// Env is what the reconcilers share.
type Env struct {
	// Client does not read from a cache.
	Client client.Client
	// Live is for decisions that destroy, and Cached for all else.
	Live, Cached observe.Reader
	Clusters     clustercache.ClusterCache
	Recorder     events.EventRecorder
	Scope        machine.Scope
	Handover     *Handover
	History      *history.Journal
}

// Listed is how many Machines a condition names.
const Listed = 10

// Subject is a Machine with its Cluster and its set, which may be nil.
type Subject struct {
	Machine *clusterv1.Machine
	Set     *clusterv1.MachineSet
	Cluster *clusterv1.Cluster
}

// Load reads a Machine from the cache. It is nil if the Machine or its Cluster is gone, paused or not this manager's.
func (e Env) Load(ctx context.Context, key client.ObjectKey) (*Subject, error) {
	s := &Subject{Machine: &clusterv1.Machine{}}
	err := e.Cached.Management.Get(ctx, key, s.Machine)
	if err == nil {
		s.Cluster, err = e.Cached.Cluster(ctx, key.Namespace, s.Machine.Spec.ClusterName)
	}
	if err == nil {
		s.Set, err = e.Cached.Set(ctx, s.Machine)
	}
	if err != nil || machine.Frozen(s.Cluster, s.Machine) {
		return nil, client.IgnoreNotFound(err)
	}
	// A Machine can outlast its set. What the manager has put on it, it still sees to.
	if orphan := s.Set == nil && s.Machine.Labels[api.CoveredLabel] != ""; !orphan && !e.Scope.Manages(s.Machine, s.Set) {
		return nil, nil
	}
	return s, nil
}

// PreserveHolds says which of the Machines are preserved.
func PreserveHolds(machines []*clusterv1.Machine) []string {
	var holds []string
	for _, m := range machines {
		if h := protect.PreserveHold(m, time.Now()); h != nil {
			holds = append(holds, h.String())
		}
	}
	slices.Sort(holds)
	return holds
}

// Cover gives a Machine the label and the drain hook of a covered one, or takes them off. A leaving Machine gets no
// hook, which would cost core another look after the DELETE. Nor does a deleting one, as it may have been released.
func Cover(m *clusterv1.Machine, covered bool, labels, annotations map[string]string) {
	if m.DeletionTimestamp == nil || !covered {
		Toggle(labels, api.CoveredLabel, "true", covered)
		if _, leaving := annotations[api.LeavingAnnotation]; !leaving || !covered {
			Toggle(annotations, api.DrainHook, api.Owner, covered)
		}
	}
}

// Event records an Event, cut to the size that the API accepts. A set's Warning goes to its MachineDeployment too.
func (e Env) Event(on, related client.Object, eventType, reason, message string) {
	e.Recorder.Eventf(on, related, eventType, reason, "ScaleDown", "%s", text.Clip(message, 1024))
	if set, isSet := on.(*clusterv1.MachineSet); isSet && eventType == corev1.EventTypeWarning {
		e.DeploymentEvent(set, cmp.Or[client.Object](related, set), eventType, reason, message)
	}
}

// DeploymentEvent records an Event on a set's MachineDeployment, if it has one.
func (e Env) DeploymentEvent(set *clusterv1.MachineSet, related client.Object, eventType, reason, message string) {
	if owner := metav1.GetControllerOfNoCopy(set); owner != nil && owner.Kind == "MachineDeployment" {
		e.Event(&clusterv1.MachineDeployment{Namespace: set.Namespace, Name: owner.Name, UID: owner.UID}, related, eventType, reason, message)
	}
}

// Result ends the reconcile of one object. A write that met a newer object is no failure: its event comes first.
func Result(after time.Duration, err error) (ctrl.Result, error) {
	if Stale(err) {
		return ctrl.Result{RequeueAfter: time.Second}, nil
	}
	if err != nil {
		return ctrl.Result{}, err
	}
	return ctrl.Result{RequeueAfter: after}, nil
}

// Stale reports whether a write failed because its object has changed or gone since it was read.
func Stale(err error) bool { return apierrors.IsConflict(err) || apierrors.IsNotFound(err) }
