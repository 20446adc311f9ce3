package controllers

import (
	"context"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/cluster-api/controllers/clustercache"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/event"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/predicate"

	"github.com/capi-scaledown/capi-scaledown/internal/observe"
	"github.com/capi-scaledown/capi-scaledown/machine"
)

// IntentChanged passes all but updates that touch only an object's status.
var IntentChanged = predicate.Or[client.Object](predicate.GenerationChangedPredicate{}, predicate.AnnotationChangedPredicate{}, predicate.LabelChangedPredicate{})

// OnIntent is IntentChanged as an option of a watch.
var OnIntent = builder.WithPredicates(IntentChanged)

// MachineChanged passes what IntentChanged does, and a change in a Machine's set, its Node or what one of the
// aspects says of it.
func MachineChanged(aspects ...func(*clusterv1.Machine) string) predicate.Predicate {
	return predicate.Or(IntentChanged, predicate.Funcs{UpdateFunc: func(e event.UpdateEvent) bool {
		before, after := e.ObjectOld.(*clusterv1.Machine), e.ObjectNew.(*clusterv1.Machine)
		return before.Status.NodeRef != after.Status.NodeRef || !equality.Semantic.DeepEqual(before.OwnerReferences, after.OwnerReferences) ||
			slices.ContainsFunc(aspects, func(aspect func(*clusterv1.Machine) string) bool { return aspect(before) != aspect(after) })
	}})
}

// ToCluster reconciles the Cluster that an object is labelled with.
var ToCluster = handler.EnqueueRequestsFromMapFunc(func(_ context.Context, o client.Object) []ctrl.Request {
	return []ctrl.Request{{Namespace: o.GetNamespace(), Name: o.GetLabels()[clusterv1.ClusterNameLabel]}}
})

// ToClustersOfNamespace reconciles the Clusters that may use a DeletePolicy.
func (e Env) ToClustersOfNamespace() handler.EventHandler {
	return handler.EnqueueRequestsFromMapFunc(func(ctx context.Context, o client.Object) []ctrl.Request {
		return requests(observe.List[clusterv1.Cluster](ctx, e.Cached.Management, &clusterv1.ClusterList{}, client.InNamespace(o.GetNamespace())))
	})
}

// ToMachines reconciles the Machines in an object's namespace that selector picks.
func (e Env) ToMachines(selector func(client.Object) []client.ListOption) handler.EventHandler {
	return handler.EnqueueRequestsFromMapFunc(func(ctx context.Context, o client.Object) []ctrl.Request {
		return requests(observe.Machines(ctx, e.Cached.Management, append(selector(o), client.InNamespace(o.GetNamespace()))...))
	})
}

// OfCluster selects the Machines of a Cluster, or those in the same Cluster as one of its objects.
func OfCluster(o client.Object) []client.ListOption {
	name := o.GetLabels()[clusterv1.ClusterNameLabel]
	if _, isCluster := o.(*clusterv1.Cluster); isCluster {
		name = o.GetName()
	}
	return []client.ListOption{client.MatchingLabels{clusterv1.ClusterNameLabel: name}}
}

// OfSet selects the Machines of a MachineSet.
func OfSet(set client.Object) []client.ListOption {
	return []client.ListOption{client.MatchingLabels(set.(*clusterv1.MachineSet).Spec.Selector.MatchLabels)}
}

// Itself maps an object to its own reconcile.
func Itself(_ context.Context, o client.Object) []ctrl.Request {
	return []ctrl.Request{{NamespacedName: client.ObjectKeyFromObject(o)}}
}

// WatchWorkload makes changes to a kind in a workload cluster reconcile its Cluster. A reconnect drops all such
// watches, and adding one again does nothing.
func (e Env) WatchWorkload(ctx context.Context, c controller.Controller, cluster client.ObjectKey, name string, kind client.Object, filter predicate.Predicate) error {
	return e.Clusters.Watch(ctx, cluster, clustercache.NewWatcher(clustercache.WatcherOptions{
		Name: name, Watcher: c, Kind: kind, Predicates: []predicate.Predicate{filter},
		EventHandler: handler.EnqueueRequestsFromMapFunc(func(context.Context, client.Object) []ctrl.Request { return []ctrl.Request{{NamespacedName: cluster}} }),
	}))
}

// NodeChanged passes a change in a Node's metadata, its spec or its readiness.
var NodeChanged = predicate.Or(IntentChanged, predicate.Funcs{UpdateFunc: func(e event.UpdateEvent) bool {
	before, after := e.ObjectOld.(*corev1.Node), e.ObjectNew.(*corev1.Node)
	return !equality.Semantic.DeepEqual(before.Spec, after.Spec) || machine.NodeReady(before) != machine.NodeReady(after)
}})

func requests[T client.Object](objects []T, err error) []ctrl.Request {
	if err != nil {
		ctrl.Log.Error(err, "Cannot map an event")
	}
	all := make([]ctrl.Request, len(objects))
	for i, object := range objects {
		all[i].NamespacedName = client.ObjectKeyFromObject(object)
	}
	return all
}
