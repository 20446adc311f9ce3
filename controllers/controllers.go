// Package controllers holds the reconcilers. They gather facts, ask the pure packages, and act.
package controllers

import (
	"context"
	"errors"
	"sync"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/events"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/cluster-api/controllers/clustercache"
	"sigs.k8s.io/cluster-api/util/annotations"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capi-scaledown/capi-scaledown/internal/facts"
	"github.com/capi-scaledown/capi-scaledown/internal/scope"
	"github.com/capi-scaledown/capi-scaledown/internal/text"
	"github.com/capi-scaledown/capi-scaledown/machine"
)

// +kubebuilder:rbac:groups=cluster.x-k8s.io,resources=clusters;machinesets;machinedrainrules,verbs=get;list;watch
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
	Live, Cached facts.Reader
	Clusters     clustercache.ClusterCache
	Recorder     events.EventRecorder
	Scope        scope.Scope
	// EvictionConcurrency bounds the evictions in flight per workload cluster.
	EvictionConcurrency int
}

// Setup adds all reconcilers to mgr.
func Setup(mgr ctrl.Manager, env Env) error {
	return errors.Join(
		(&setReconciler{Env: env}).setup(mgr),
		(&machineReconciler{Env: env}).setup(mgr),
		(&clusterReconciler{Env: env}).setup(mgr),
		(&policyReconciler{Env: env}).setup(mgr),
	)
}

// load reads an object and its Cluster from the cache. The Cluster is nil if either is gone or out of scope.
func (e Env) load(ctx context.Context, key client.ObjectKey, object client.Object) (*clusterv1.Cluster, error) {
	if err := e.Cached.Management.Get(ctx, key, object); err != nil || !e.Scope.Includes(object) {
		return nil, client.IgnoreNotFound(err)
	}
	cluster, err := e.Cached.Cluster(ctx, key.Namespace, clusterNameOf(object))
	if err != nil {
		return nil, client.IgnoreNotFound(err)
	}
	return cluster, nil
}

// frozen reports whether nothing may happen to object.
func frozen(cluster *clusterv1.Cluster, object client.Object) bool {
	return annotations.IsPaused(cluster, object) || machine.Has(object, machine.DeleteForMoveAnnotation)
}

// event records an Event, cut to the size that the API accepts.
func (e Env) event(on, related client.Object, eventType, reason, message string) {
	e.Recorder.Eventf(on, related, eventType, reason, "ScaleDown", "%s", text.Clip(message, 1024))
}

// memory holds what a reconciler may forget without harm, per object.
type memory[T any] struct {
	mu      sync.Mutex
	entries map[client.ObjectKey]*memo[T]
}

type memo[T any] struct {
	uid   types.UID
	value T
}

// of returns object's entry. Only that object's reconcile may use it.
func (m *memory[T]) of(object client.Object) *T {
	m.mu.Lock()
	defer m.mu.Unlock()
	key := client.ObjectKeyFromObject(object)
	if m.entries == nil {
		m.entries = map[client.ObjectKey]*memo[T]{}
	}
	if m.entries[key] == nil || m.entries[key].uid != object.GetUID() {
		m.entries[key] = &memo[T]{uid: object.GetUID()}
	}
	return &m.entries[key].value
}

func (m *memory[T]) forget(key client.ObjectKey) {
	m.mu.Lock()
	defer m.mu.Unlock()
	delete(m.entries, key)
}
