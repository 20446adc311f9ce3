package drain

import (
	"context"
	"time"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capi-scaledown/capi-scaledown/internal/budget"
)

// Result is the outcome of one eviction request.
type Result string

// The results.
const (
	Evicted Result = "evicted"
	// Refused is the API server's 429: a budget has no room, or the server is busy.
	Refused Result = "refused"
	Gone    Result = "gone"
	Failed  Result = "failed"
)

// Results lists the results.
var Results = []Result{Evicted, Refused, Gone, Failed}

// askEvery paces the evictions that a budget is expected to refuse, as core does. Some operators take the request
// itself as their cue to move the Pod.
const askEvery = 20 * time.Second

// attempt is the state of one Pod's eviction. It is touched only during a turn.
type attempt struct {
	began              time.Time
	inFlight, accepted bool
	err, putBackErr    error
	// retry paces requests after an error, and futile those for a Pod with several budgets.
	retry, futile                       wait.Backoff
	retryAt, askAt, putBackAt, detachAt time.Time
	// detachErr is why the last detaching failed, and failingSince when the first did.
	detachErr                   error
	failingSince, detachAgainAt time.Time
}

func (r *round) attempt(pod *corev1.Pod) *attempt {
	if r.attempts[pod.UID] == nil {
		r.attempts[pod.UID] = &attempt{began: r.now, retry: doubling(250*time.Millisecond, 30*time.Second), futile: doubling(askEvery, 5*time.Minute)}
	}
	return r.attempts[pod.UID]
}

func (a *attempt) underWay() bool { return a.inFlight || a.accepted }

// evict sends an eviction if one is due, and says why the Pod is still there. from is the app of a detached Pod.
func (r *round) evict(ctx context.Context, pod *corev1.Pod, from *app) Blocker {
	a, budgets := r.attempt(pod), r.budgetsIn(pod.Namespace).Charged(pod)
	claimed := false
	if wait := a.retryAt.Sub(r.now); wait > 0 {
		r.next = min(r.next, wait)
	} else if !a.underWay() {
		claimed = len(budgets) == 1 && r.claim(budgets[0], a.err == nil)
		if claimed || len(budgets) == 0 || from == nil && r.asksAnyway(a, budgets) {
			r.send(ctx, pod, from, budgets, claimed)
		}
	}
	switch {
	case a.accepted || a.err == nil && (claimed || len(budgets) == 0):
		return blocker(pod, CauseShutdown, "being evicted").passing()
	case len(budgets) > 1:
		return budgetBlocker(pod, budgets)
	case a.err != nil:
		return blocker(pod, CauseEvictionFailed, "its eviction failed: %s; if that does not pass, see the owner of the webhook or policy that refuses", quote(a.err.Error()))
	case from != nil && from.starting > 0:
		return from.blocker(pod, awaitingReplacement)
	}
	return r.explain(pod, budgets[0])
}

// claim takes room in a budget, unless it is another drain's. queues says whether others should then leave some.
func (r *round) claim(b *policyv1.PodDisruptionBudget, queues bool) (granted bool) {
	if free := r.workload.ledger.free(b); free > 0 && free > r.reserved(b.UID) && !r.misleads(b) {
		var wait time.Duration
		if granted, wait = r.workload.ledger.claim(b, r.standing, r.now); wait > 0 {
			r.next = min(r.next, wait)
		}
	}
	if !granted && queues {
		r.wants[b.UID]++
	}
	return granted
}

func (r *round) misleads(b *policyv1.PodDisruptionBudget) bool {
	t := r.workload.tenants[b.Namespace]
	if _, known := r.misleading[b.UID]; !known {
		r.misleading[b.UID] = t != nil && t.misleads(b, r.now)
	}
	return r.misleading[b.UID]
}

// asksAnyway says whether to send an eviction that its budgets seem to forbid.
func (r *round) asksAnyway(a *attempt, budgets []*policyv1.PodDisruptionBudget) bool {
	if r.now.Before(a.askAt) {
		return false
	}
	if len(budgets) > 1 {
		a.askAt = r.now.Add(a.futile.Step())
		return true
	}
	// While a budget lets Pods go, each gets its turn. One more request would only jump the queue.
	b := budgets[0]
	if budget.Room(b) > 0 || r.now.Sub(r.workload.ledger.of(b).lastStart) < askEvery || r.misleads(b) {
		return false
	}
	a.askAt = r.now.Add(askEvery)
	return true
}

// send evicts in the background.
func (r *round) send(ctx context.Context, pod *corev1.Pod, from *app, budgets []*policyv1.PodDisruptionBudget, claimed bool) {
	a, w := r.attempt(pod), r.workload
	a.inFlight = true
	r.returns.moved(pod, r.now)
	asking := len(budgets) == 1 && !claimed
	if asking {
		w.ledger.of(budgets[0]).asking++
	}
	request := func(ctx context.Context) error { return w.evict(ctx, pod, r.unreachable) }
	send := func() error { return request(ctx) }
	if from != nil {
		from.leave(pod)
		// Were the Pod put back first, its ReplicaSet could delete the replacement as well.
		send = func() error { return r.write(ctx, request) }
	}
	go func() {
		err := w.inSlot(ctx, send)
		if ctx.Err() == nil {
			r.drainer.Evicted(Eviction{Machine: r.request.Machine, Pod: pod, Result: resultOf(err), Replaced: from != nil})
		}
		w.turn.Lock()
		defer w.turn.Unlock()
		a.finish(err)
		if claimed {
			w.ledger.settle(budgets[0], err == nil || apierrors.HasStatusCause(err, policyv1.DisruptionBudgetCause))
		} else if asking {
			w.ledger.of(budgets[0]).asking--
		}
		if from != nil && !a.accepted {
			from.leaving.Delete(pod.UID)
		}
		if r.wake(); len(budgets) > 0 {
			w.wakeAll()
		}
	}()
}

func (a *attempt) finish(err error) {
	a.inFlight, a.accepted, a.err = false, client.IgnoreNotFound(err) == nil, client.IgnoreNotFound(err)
	switch {
	case apierrors.HasStatusCause(err, policyv1.DisruptionBudgetCause):
		// The budget's next change is the signal. The pause only covers a budget that looks free and is not.
		a.err, a.retryAt = nil, time.Now().Add(stagger)
	case a.err != nil:
		a.retryAt = time.Now().Add(a.retry.Step())
	}
}

func (w *workload) evict(ctx context.Context, pod *corev1.Pod, unreachable bool) error {
	eviction := &policyv1.Eviction{
		Namespace: pod.Namespace, Name: pod.Name,
		DeleteOptions: &metav1.DeleteOptions{Preconditions: metav1.NewUIDPreconditions(string(pod.UID))},
	}
	if unreachable {
		eviction.DeleteOptions.GracePeriodSeconds = new(int64(1)) // As core: no kubelet will end it.
	}
	// With retries, client-go would sleep through a Retry-After while it holds the slot.
	return w.clients.CoreV1().RESTClient().Post().Namespace(pod.Namespace).Resource("pods").Name(pod.Name).SubResource("eviction").
		Body(eviction).MaxRetries(0).Timeout(requestTimeout).Do(ctx).Error()
}

func resultOf(err error) Result {
	switch {
	case err == nil:
		return Evicted
	case apierrors.IsNotFound(err):
		return Gone
	case apierrors.IsTooManyRequests(err):
		return Refused
	}
	return Failed
}
