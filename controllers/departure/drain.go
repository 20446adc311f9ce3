package departure

import (
	"cmp"
	"context"
	"errors"
	"math"
	"time"

	"k8s.io/utils/ptr"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capi-scaledown/capi-scaledown/deletepolicy"
	"github.com/capi-scaledown/capi-scaledown/drain"
	"github.com/capi-scaledown/capi-scaledown/machine"
)

// timer is one of a Machine's two timeouts. It does not run before its start is set, or without a limit.
type timer struct {
	start   time.Time
	seconds *int32
}

func (t timer) limited() bool { return ptr.Deref(t.seconds, 0) > 0 }

func (t timer) left() time.Duration {
	if t.start.IsZero() || !t.limited() {
		return math.MaxInt64
	}
	return time.Until(t.start.Add(time.Duration(*t.seconds) * time.Second))
}

func (t timer) expired() bool { return t.left() <= 0 }

// startOf is the stored time, else the remembered one, else now. A stored time may have lost its fraction of a second.
func startOf(stored, remembered time.Time) time.Time {
	if stored.IsZero() || stored.Equal(remembered.Truncate(time.Second)) {
		return cmp.Or(remembered, time.Now())
	}
	return stored
}

// stored returns the times that the timeouts count from. A deleting Machine has them in core's own fields, so they
// also hold if core takes over.
func (d *departure) stored() (drainStart, detachStart time.Time) {
	if d.leaving != nil {
		return d.leaving.Start, d.leaving.Detaching
	}
	status := ptr.Deref(d.Machine.Status.Deletion, clusterv1.MachineDeletionStatus{})
	return status.NodeDrainStartTime.Time, status.WaitForNodeVolumeDetachStartTime.Time
}

func (d *departure) mustEvict() bool {
	return !d.nothingToDrain && machine.Drained(d.Machine, d.Cluster) && !d.evicting.expired()
}

func (d *departure) mustDetach() bool {
	return !d.nothingToDrain && !machine.Has(d.Machine, clusterv1.ExcludeWaitForNodeVolumeDetachAnnotation) && !d.detaching.expired()
}

func (d *departure) evict(ctx context.Context) (outcome, error) {
	if d.nothingToDrain {
		return done, nil
	}
	drainStart, detachStart := d.stored()
	d.memory.drainStart = startOf(drainStart, d.memory.drainStart)
	d.evicting = timer{d.memory.drainStart, d.Machine.Spec.Deletion.NodeDrainTimeoutSeconds}
	d.detaching = timer{cmp.Or(d.memory.detachStart, detachStart), d.Machine.Spec.Deletion.NodeVolumeDetachTimeoutSeconds}
	if !d.mustEvict() || d.advance(ctx).Stage > drain.Unrouting {
		return done, nil
	}
	return d.waitFor(ctx, d.evicting)
}

func (d *departure) detach(ctx context.Context) (outcome, error) {
	if !d.mustDetach() || d.advance(ctx).Stage == drain.Done {
		return done, nil
	}
	d.memory.detachStart = cmp.Or(d.detaching.start, time.Now())
	d.detaching.start = d.memory.detachStart
	return d.waitFor(ctx, d.detaching)
}

func (d *departure) waitFor(ctx context.Context, t timer) (outcome, error) {
	d.Handover.SetDrained(d.Machine, false)
	return outcome{waits: true, recheck: min(poll, max(t.left(), time.Millisecond))}, d.reportDrain(ctx)
}

// advance hands the drain the latest facts, once per look. A failure shows in the report, while the timeouts run on.
func (d *departure) advance(ctx context.Context) *drain.Progress {
	if d.progress != nil {
		return d.progress
	}
	request, err := d.request(ctx)
	var progress drain.Progress
	if err == nil {
		progress, err = d.Handover.Drain(ctx, request)
	}
	if err == nil {
		d.memory.blindSince = time.Time{}
	} else {
		d.Handover.Stop(client.ObjectKeyFromObject(d.Machine))
		d.memory.blindSince = cmp.Or(d.memory.blindSince, time.Now())
		progress = drain.Progress{Err: err, Moved: d.memory.blindSince}
	}
	d.progress = &progress
	return d.progress
}

// drainPolicy keeps the last known settings while the policy cannot be used. With none known, the Pods that ask not
// to be disrupted are awaited, as the policy may have said so.
func (d *departure) drainPolicy(ctx context.Context) deletepolicy.Drain {
	if policy, err := d.Cached.Policy(ctx, d.Machine.Namespace, d.policy); err == nil {
		d.memory.settings = &policy.Drain
	}
	return ptr.Deref(d.memory.settings, deletepolicy.Drain{WaitForDoNotDisrupt: true})
}

func (d *departure) request(ctx context.Context) (request drain.Request, err error) {
	rules, cluster := &clusterv1.MachineDrainRuleList{}, client.ObjectKeyFromObject(d.Cluster)
	if err := d.Cached.Management.List(ctx, rules, client.InNamespace(d.Machine.Namespace)); err != nil {
		return request, err
	}
	request = drain.Request{
		Cluster: d.Cluster, Machine: d.Machine.DeepCopy(), Rules: rules.Items,
		Evict: d.mustEvict(), AwaitDetach: d.mustDetach(), Policy: d.drainPolicy(ctx),
	}
	if request.Config, err = d.Clusters.GetRESTConfig(ctx, cluster); err != nil {
		return request, err
	}
	// Watches would back off for up to a minute. New ones, when it answers again, are quicker.
	if d.Clusters.GetHealthCheckingState(ctx, cluster).ConsecutiveFailures > 1 {
		return request, errors.New("it does not answer health probes")
	}
	request.Client, err = d.Clusters.GetUncachedClient(ctx, cluster)
	return request, err
}
