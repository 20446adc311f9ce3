package drain

import (
	"context"
	"sync"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/cache"
	ctrlcache "sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// requestTimeout bounds every request but the watches.
const requestTimeout = 10 * time.Second

const byNode = "node"

// workload is what the drains of one cluster share. It lives as long as one of them.
type workload struct {
	config *rest.Config
	// clients serves watches and evictions, and objects all other requests.
	clients *kubernetes.Clientset
	objects client.Client
	cancel  context.CancelFunc
	// slots has one entry per eviction in flight.
	slots  chan struct{}
	ledger ledger

	budgets, attachments, namespaces, daemonSets *watch

	mu     sync.Mutex
	drains map[*drain]struct{}
}

func watchWorkload(ctx context.Context, connection Connection, concurrency int) (*workload, error) {
	own := rest.CopyConfig(connection.Config)
	own.Timeout, own.QPS, own.ContentType = 0, -1, runtime.ContentTypeProtobuf // The slots are the limit.
	clients, err := kubernetes.NewForConfig(own)
	if err != nil {
		return nil, err
	}
	w := &workload{
		config: connection.Config, clients: clients, objects: connection.Client,
		slots: make(chan struct{}, concurrency), drains: map[*drain]struct{}{},
	}
	ctx, w.cancel = context.WithCancel(ctx)
	all := fields.Everything()
	w.budgets = startWatch(ctx, clients.PolicyV1().RESTClient(), "poddisruptionbudgets", &policyv1.PodDisruptionBudget{}, all, w.wakeAll,
		cache.Indexers{cache.NamespaceIndex: cache.MetaNamespaceIndexFunc})
	w.attachments = startWatch(ctx, clients.StorageV1().RESTClient(), "volumeattachments", &storagev1.VolumeAttachment{}, all, w.wakeAll,
		cache.Indexers{byNode: func(o any) ([]string, error) { return []string{o.(*storagev1.VolumeAttachment).Spec.NodeName}, nil }})
	w.namespaces = startWatch(ctx, clients.CoreV1().RESTClient(), "namespaces", &corev1.Namespace{}, all, w.wakeAll, nil)
	w.daemonSets = startWatch(ctx, clients.AppsV1().RESTClient(), "daemonsets", &appsv1.DaemonSet{}, all, w.wakeAll, nil)
	return w, nil
}

func (w *workload) join(d *drain) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.drains[d] = struct{}{}
}

func (w *workload) leave(d *drain) (last bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if delete(w.drains, d); len(w.drains) > 0 {
		return false
	}
	w.cancel()
	return true
}

func (w *workload) wakeAll() {
	w.mu.Lock()
	defer w.mu.Unlock()
	for d := range w.drains {
		d.wake()
	}
}

// findDaemonSet asks the API server before it calls a DaemonSet gone, as its Pods would then be evicted.
func (w *workload) findDaemonSet(ctx context.Context, key client.ObjectKey) error {
	if _, found := lookup[*appsv1.DaemonSet](w.daemonSets, key.String()); found {
		return nil
	}
	return w.objects.Get(ctx, key, &appsv1.DaemonSet{})
}

// watch is an informer that remembers why it is not up to date.
type watch struct {
	cache.SharedIndexInformer

	mu       sync.Mutex
	err      error
	errAtVer string
}

func startWatch(ctx context.Context, from cache.Getter, resource string, kind runtime.Object, selector fields.Selector, changed func(), indexers cache.Indexers) *watch {
	w := &watch{SharedIndexInformer: cache.NewSharedIndexInformer(cache.NewListWatchFromClient(from, resource, "", selector), kind, 0, indexers)}
	// These calls fail only on an informer that has started.
	_ = w.SetTransform(ctrlcache.TransformStripManagedFields())
	_ = w.SetWatchErrorHandler(func(_ *cache.Reflector, err error) {
		w.mu.Lock()
		defer w.mu.Unlock()
		w.err, w.errAtVer = err, w.LastSyncResourceVersion()
	})
	_, _ = w.AddEventHandler(cache.ResourceEventHandlerFuncs{
		AddFunc: func(any) { changed() }, UpdateFunc: func(_, _ any) { changed() }, DeleteFunc: func(any) { changed() },
	})
	go w.RunWithContext(ctx)
	go func() {
		if cache.WaitFor(ctx, "", w.HasSyncedChecker()) {
			changed()
		}
	}()
	return w
}

// failure is the error that broke the watch, until it has read anything again.
func (w *watch) failure() error {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.errAtVer != w.LastSyncResourceVersion() {
		return nil
	}
	return w.err
}

func lookup[T any](w *watch, key string) (T, bool) {
	item, _, _ := w.GetStore().GetByKey(key) // The store is in memory and cannot fail.
	object, found := item.(T)
	return object, found
}

func indexed[T any](w *watch, index, value string) []T {
	items, _ := w.GetIndexer().ByIndex(index, value) // The index exists.
	return typed[T](items)
}

func typed[T any](items []any) []T {
	objects := make([]T, len(items))
	for i, item := range items {
		objects[i] = item.(T)
	}
	return objects
}
