package controllers

import (
	"context"
	"sync"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/event"

	"github.com/capi-scaledown/capi-scaledown/controllers/history"
	"github.com/capi-scaledown/capi-scaledown/drain"
	"github.com/capi-scaledown/capi-scaledown/internal/metrics"
	"github.com/capi-scaledown/capi-scaledown/machine"
)

// Handover passes Machines between the two halves of a scale-down: choosing says when a drain may run, and the
// departure says when it has ended. Both follow from what is stored, so a new leader only takes a moment longer.
type Handover struct {
	// ToDeparture carries Machines, and ToChoosing Clusters.
	ToDeparture, ToChoosing chan event.GenericEvent

	drainer drain.Drainer

	mu sync.Mutex
	// choosing holds the Clusters whose victims are being chosen and cordoned.
	choosing sets.Set[client.ObjectKey]
	// cleared holds the leaving Machines that may be drained.
	cleared map[client.ObjectKey]*clearance
}

type clearance struct {
	uid     types.UID
	drained bool
}

// NewHandover bounds the evictions in flight per workload cluster.
func NewHandover(evictionConcurrency int, journal *history.Journal) *Handover {
	h := &Handover{
		ToDeparture: make(chan event.GenericEvent, 1024), ToChoosing: make(chan event.GenericEvent, 1024),
		choosing: sets.New[client.ObjectKey](), cleared: map[client.ObjectKey]*clearance{},
	}
	h.drainer.Concurrency = evictionConcurrency
	h.drainer.Changed = func(m client.ObjectKey) { notify(h.ToDeparture, m) }
	h.drainer.Evicted = func(e drain.Eviction) {
		metrics.Evictions.WithLabelValues(e.Machine.Namespace, e.Machine.Spec.ClusterName, string(e.Result)).Inc()
		if e.Result == drain.Evicted {
			journal.Moved(e.Machine, client.ObjectKeyFromObject(e.Pod).String())
			metrics.Replaced.WithLabelValues(e.Machine.Namespace, e.Machine.Spec.ClusterName).Add(metrics.Bool(e.Replaced))
		}
	}
	return h
}

// OnNote says where the drains' remarks go. It must be called before the first drain.
func (h *Handover) OnNote(noted func(m *clusterv1.Machine, about client.Object, kind drain.Note, message string)) {
	h.drainer.Noted = noted
}

func notify(to chan<- event.GenericEvent, key client.ObjectKey) {
	to <- event.GenericEvent{Object: &metav1.PartialObjectMetadata{Namespace: key.Namespace, Name: key.Name}}
}

func clusterOf(m *clusterv1.Machine) client.ObjectKey {
	return client.ObjectKey{Namespace: m.Namespace, Name: m.Spec.ClusterName}
}

// Choose keeps new drains of a Cluster from starting, so that no Pod moves to a Node that goes next. The function
// that it returns ends that, and lets the drains of the Machines that it is given run.
func (h *Handover) Choose(cluster client.ObjectKey) (done func(going []*clusterv1.Machine)) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.choosing.Insert(cluster)
	return func(going []*clusterv1.Machine) {
		h.mu.Lock()
		h.choosing.Delete(cluster)
		for _, m := range going {
			if h.clearanceOf(m) == nil && machine.Leaving(m) != nil {
				h.cleared[client.ObjectKeyFromObject(m)] = &clearance{uid: m.UID}
			}
		}
		h.mu.Unlock()
		for _, m := range going {
			notify(h.ToDeparture, client.ObjectKeyFromObject(m))
		}
	}
}

func (h *Handover) clearanceOf(m *clusterv1.Machine) *clearance {
	if c := h.cleared[client.ObjectKeyFromObject(m)]; c != nil && c.uid == m.UID {
		return c
	}
	return nil
}

// State says whether a leaving Machine may be drained, and whether its drain has ended.
func (h *Handover) State(m *clusterv1.Machine) (cleared, drained bool) {
	h.mu.Lock()
	defer h.mu.Unlock()
	c := h.clearanceOf(m)
	return c != nil, c != nil && c.drained
}

// Choosing reports whether more victims may be about to join m.
func (h *Handover) Choosing(m *clusterv1.Machine) bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.choosing.Has(clusterOf(m))
}

// Drain starts or updates a drain, unless its Machine has been withdrawn, which a cache may not show yet.
func (h *Handover) Drain(ctx context.Context, request drain.Request) (drain.Progress, error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if request.Machine.DeletionTimestamp == nil && h.clearanceOf(request.Machine) == nil {
		return drain.Progress{Moved: time.Now()}, nil
	}
	return h.drainer.Drain(ctx, request)
}

// SetDrained records whether a leaving Machine's Node is empty, and has choosing look at one that now is.
func (h *Handover) SetDrained(m *clusterv1.Machine, drained bool) {
	h.mu.Lock()
	c := h.clearanceOf(m)
	news := c != nil && drained && !c.drained
	if c != nil {
		c.drained = drained
	}
	h.mu.Unlock()
	if news {
		notify(h.ToChoosing, clusterOf(m))
	}
}

// Stop ends a Machine's drain. It may start again.
func (h *Handover) Stop(m client.ObjectKey) { h.drainer.Stop(m) }

// Revoke ends a Machine's drain until it is cleared again.
func (h *Handover) Revoke(m client.ObjectKey) {
	h.mu.Lock()
	delete(h.cleared, m)
	h.mu.Unlock()
	h.Stop(m)
}
