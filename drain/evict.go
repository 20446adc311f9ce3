package drain

import (
	"context"
	"math"
	"time"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/tools/cache"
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

// attempt is the state of one Pod's eviction.
type attempt struct {
	inFlight, accepted bool
	err                error
	// retry paces requests after an error.
	retry   wait.Backoff
	retryAt time.Time
	// probe paces requests for a Pod whose budgets seem to forbid it, in case the API server sees it otherwise.
	probe   wait.Backoff
	probeAt time.Time
}

func newAttempt(now time.Time) *attempt {
	a := &attempt{
		retry: wait.Backoff{Duration: 250 * time.Millisecond, Factor: 2, Steps: math.MaxInt, Cap: 30 * time.Second},
		probe: wait.Backoff{Duration: 15 * time.Second, Factor: 2, Jitter: 0.5, Steps: math.MaxInt, Cap: 5 * time.Minute},
	}
	a.probeAt = now.Add(a.probe.Step())
	return a
}

// evictAll starts every eviction that can succeed now, and says why each Pod is still there.
func (d *drain) evictAll(ctx context.Context, request Request, v verdicts, unreachable bool) []Blocker {
	now := time.Now()
	if unreachable {
		d.next = min(d.next, tick/5) // Its Pods never vanish; they count as gone by the clock.
	}
	var blockers []Blocker
	budgets := map[string]budget.Index{}
	for _, pod := range v.evict {
		if budgets[pod.Namespace] == nil {
			budgets[pod.Namespace] = budget.NewIndex(indexed[*policyv1.PodDisruptionBudget](d.workload.budgets, cache.NamespaceIndex, pod.Namespace))
		}
		blockers = append(blockers, d.evict(ctx, request, pod, budgets[pod.Namespace].Charged(pod), unreachable))
	}
	for _, pod := range v.terminating {
		blockers = append(blockers, terminatingBlocker(pod, now))
	}
	for _, pod := range v.later {
		blockers = append(blockers, blocker(pod, CauseOrder, "waiting its turn, after the Pods that MachineDrainRules put first"))
	}
	for _, pod := range v.awaited {
		blockers = append(blockers, awaitedBlocker(pod))
	}
	for _, pod := range v.remaining() {
		d.seen.Insert(pod.UID)
	}
	d.noteLostOwners(ctx, blockers, now)
	return blockers
}

func (d *drain) evict(ctx context.Context, request Request, pod *corev1.Pod, budgets []*policyv1.PodDisruptionBudget, unreachable bool) Blocker {
	now := time.Now()
	if d.attempts[pod.UID] == nil {
		d.attempts[pod.UID] = newAttempt(now)
	}
	a := d.attempts[pod.UID]
	if wait := a.retryAt.Sub(now); wait > 0 {
		d.next = min(d.next, wait)
	} else if !a.inFlight && !a.accepted {
		if claimed, due := d.due(a, budgets, now); due {
			a.inFlight = true
			d.inBackground(ctx, func() func() {
				result, err := d.workload.evict(ctx, pod, claimed, unreachable)
				if ctx.Err() == nil {
					d.drainer.Evicted(client.ObjectKeyFromObject(request.Cluster), result)
				}
				return func() { a.finish(result, err) }
			})
		}
	}
	blocked := len(budgets) > 1 || len(budgets) == 1 && budget.Room(budgets[0]) == 0
	switch {
	case !a.accepted && (blocked || len(budgets) == 1 && a.err == nil):
		return budgetBlocker(pod, budgets)
	case a.err != nil:
		return blocker(pod, CauseEvictionFailed, "its eviction failed: %v", a.err)
	}
	return blocker(pod, CauseShutdown, "being evicted")
}

// due says whether to send an eviction now, and which budget's room was claimed for it.
func (d *drain) due(a *attempt, budgets []*policyv1.PodDisruptionBudget, now time.Time) (*policyv1.PodDisruptionBudget, bool) {
	if len(budgets) == 0 {
		return nil, true
	}
	if len(budgets) == 1 {
		granted, wait := d.workload.ledger.claim(budgets[0], now)
		if granted {
			return budgets[0], true
		}
		if wait > 0 {
			d.next = min(d.next, wait)
			return nil, false
		}
	}
	if now.Before(a.probeAt) {
		return nil, false
	}
	a.probeAt = now.Add(a.probe.Step())
	return nil, true
}

func (a *attempt) finish(result Result, err error) {
	a.inFlight, a.accepted, a.err = false, result == Evicted || result == Gone, err
	switch {
	case apierrors.HasStatusCause(err, policyv1.DisruptionBudgetCause):
		// The budget's next change is the signal. The pause only covers a budget that looks free and is not.
		a.err, a.retryAt = nil, time.Now().Add(stagger)
	case err != nil:
		a.retryAt = time.Now().Add(a.retry.Step())
	}
}

// evict sends one eviction, once a slot is free.
func (w *workload) evict(ctx context.Context, pod *corev1.Pod, claimed *policyv1.PodDisruptionBudget, unreachable bool) (result Result, err error) {
	if claimed != nil {
		defer func() {
			w.ledger.settle(claimed, result == Evicted || apierrors.HasStatusCause(err, policyv1.DisruptionBudgetCause))
			w.wakeAll()
		}()
	}
	select {
	case w.slots <- struct{}{}:
		defer func() { <-w.slots }()
	case <-ctx.Done():
		return Failed, ctx.Err()
	}
	eviction := &policyv1.Eviction{
		ObjectMeta:    metav1.ObjectMeta{Namespace: pod.Namespace, Name: pod.Name},
		DeleteOptions: &metav1.DeleteOptions{Preconditions: metav1.NewUIDPreconditions(string(pod.UID))},
	}
	if unreachable {
		eviction.DeleteOptions.GracePeriodSeconds = new(int64(1)) // As core: no kubelet will end it.
	}
	// With retries, client-go would sleep through a Retry-After while it holds the slot.
	err = w.clients.CoreV1().RESTClient().Post().Namespace(pod.Namespace).Resource("pods").Name(pod.Name).SubResource("eviction").
		Body(eviction).MaxRetries(0).Timeout(requestTimeout).Do(ctx).Error()
	switch {
	case err == nil:
		return Evicted, nil
	case apierrors.IsNotFound(err):
		return Gone, nil
	case apierrors.IsTooManyRequests(err):
		return Refused, err
	}
	return Failed, err
}
