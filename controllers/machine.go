package controllers

import (
	"context"
	"errors"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/util/workqueue"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/cluster-api/util"
	"sigs.k8s.io/cluster-api/util/conditions"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/event"
	"sigs.k8s.io/controller-runtime/pkg/predicate"
	"sigs.k8s.io/controller-runtime/pkg/source"

	"github.com/capi-scaledown/capi-scaledown/api"
	"github.com/capi-scaledown/capi-scaledown/drain"
	"github.com/capi-scaledown/capi-scaledown/internal/metrics"
	"github.com/capi-scaledown/capi-scaledown/machine"
)

// machineReconciler keeps the hooks on Machines, drains the covered ones, and holds the protected ones.
type machineReconciler struct {
	Env
	drainer drain.Drainer
	drains  memory[drainMemory]
	// warned is the last unreadable preserve-instance value that got its Warning.
	warned memory[string]
}

func (r *machineReconciler) setup(mgr ctrl.Manager) error {
	r.drainer.Concurrency = r.EvictionConcurrency
	r.drainer.Evicted = func(cluster client.ObjectKey, result drain.Result) {
		metrics.Evictions.WithLabelValues(cluster.Namespace, cluster.Name, string(result)).Inc()
	}
	drainEvents := source.Func(func(_ context.Context, queue workqueue.TypedRateLimitingInterface[ctrl.Request]) error {
		r.drainer.Changed = func(m client.ObjectKey) { queue.Add(ctrl.Request{NamespacedName: m}) }
		return nil
	})
	cache, machines := r.Cached.Management, &clusterv1.MachineList{}
	ofSet := func(set client.Object) []client.ListOption {
		return []client.ListOption{client.MatchingLabels(set.(*clusterv1.MachineSet).Spec.Selector.MatchLabels)}
	}
	coverageOrChoice := predicate.Funcs{UpdateFunc: func(e event.UpdateEvent) bool {
		before, after := e.ObjectOld.(*clusterv1.MachineSet), e.ObjectNew.(*clusterv1.MachineSet)
		return predicate.AnnotationChangedPredicate{}.Update(e) || choosing(before) && !choosing(after)
	}}
	controlPlane := func(m client.Object) []client.ListOption {
		return append(sameCluster(m), client.HasLabels{clusterv1.MachineControlPlaneLabel})
	}
	isControlPlane := predicate.NewPredicateFuncs(func(m client.Object) bool { return util.IsControlPlaneMachine(m.(*clusterv1.Machine)) })
	return ctrl.NewControllerManagedBy(mgr).Named("machine").
		WithOptions(controller.Options{MaxConcurrentReconciles: 32}).
		For(&clusterv1.Machine{}).
		Watches(&clusterv1.Machine{}, enqueue(related(cache, machines, controlPlane)), builder.WithPredicates(isControlPlane, intentChanged)).
		Watches(&clusterv1.MachineSet{}, enqueue(related(cache, machines, ofSet)), builder.WithPredicates(coverageOrChoice)).
		Watches(&clusterv1.Cluster{}, enqueue(related(cache, machines, sameCluster)), onIntent).
		// A running drain reads the rules every second. This only has their cache ready for the first.
		Watches(&clusterv1.MachineDrainRule{}, enqueue(func(context.Context, client.Object) []ctrl.Request { return nil })).
		WatchesRawSource(drainEvents).
		Complete(r)
}

func (r *machineReconciler) Reconcile(ctx context.Context, req ctrl.Request) (ctrl.Result, error) {
	after, err := r.reconcile(ctx, req.NamespacedName)
	if apierrors.IsConflict(err) || apierrors.IsNotFound(err) {
		return ctrl.Result{RequeueAfter: time.Second}, nil // The newer Machine's event comes first.
	}
	if err != nil {
		return ctrl.Result{}, err
	}
	return ctrl.Result{RequeueAfter: after}, nil
}

func (r *machineReconciler) reconcile(ctx context.Context, key client.ObjectKey) (time.Duration, error) {
	m := &clusterv1.Machine{}
	cluster, err := r.load(ctx, key, m)
	if err != nil {
		return 0, err
	}
	if cluster == nil || frozen(cluster, m) {
		r.stopDrain(key)
		r.warned.forget(key)
		return 0, nil
	}
	set, err := r.Cached.Set(ctx, m)
	if err != nil {
		return 0, err
	}
	_, covered := machine.PolicyName(set, cluster)
	if set == nil && machine.SetRef(m) != nil {
		covered = m.Labels[api.CoveredLabel] != "" // Its set is gone, or not in the cache yet.
	}
	p, protectErr := r.protection(ctx, cluster, m)
	if err := editMetadata(ctx, r.Client, m, func(labels, annotations map[string]string) {
		cover(m, covered, labels, annotations)
		p.apply(labels, annotations)
	}); err != nil {
		return 0, err
	}
	protectErr = errors.Join(protectErr, r.reportProtection(ctx, m, p))
	if m.DeletionTimestamp == nil {
		return p.recheck, protectErr
	}
	if !machine.Has(m, api.DrainHook) {
		released := r.drains.of(m).released
		r.stopDrain(key)
		if wait := time.Until(released.Add(settleFor)); wait > 0 {
			r.drains.of(m).released = released // The Machine may be gone by then, which saves core a look at it.
			return wait, protectErr
		}
		return p.recheck, errors.Join(protectErr, r.closeReport(ctx, m, covered))
	}
	after, err := r.drain(ctx, cluster, set, m)
	return util.LowestNonZeroResult(ctrl.Result{RequeueAfter: after}, ctrl.Result{RequeueAfter: p.recheck}).RequeueAfter, errors.Join(protectErr, err)
}

// cover adds or removes the label and the drain hook. A deleting Machine gets no hook, as it may have been released.
func cover(m *clusterv1.Machine, covered bool, labels, annotations map[string]string) {
	if m.DeletionTimestamp == nil || !covered {
		toggle(labels, api.CoveredLabel, "true", covered)
		toggle(annotations, api.DrainHook, api.Owner, covered)
	}
}

// closeReport ends the report of a drain that core has taken over.
func (r *machineReconciler) closeReport(ctx context.Context, m *clusterv1.Machine, covered bool) error {
	c := metav1.Condition{Type: api.DrainedCondition}
	if covered && conditions.Has(m, c.Type) {
		c.Status, c.Reason, c.Message = metav1.ConditionTrue, api.ReasonReleased, "Cluster API has taken over"
	}
	return r.setCondition(ctx, m, c)
}
