package history

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capi-scaledown/capi-scaledown/api"
	"github.com/capi-scaledown/capi-scaledown/api/v1alpha1"
	"github.com/capi-scaledown/capi-scaledown/internal/observe"
)

const (
	// maxAttempts bounds the memory that finished entries take while their writes fail.
	maxAttempts = 20
	// lingerFor keeps a finished entry, so that a late note does not open it again.
	lingerFor = time.Minute
	// flushFor is how long a stopping manager goes on writing.
	flushFor = 3 * time.Second
)

// writeUntil stores entries as they fall due, and at the end all that it still holds.
func (j *Journal) writeUntil(ctx context.Context) {
	context.AfterFunc(ctx, j.queue.ShutDown)
	for key, stopped := j.queue.Get(); !stopped && ctx.Err() == nil; key, stopped = j.queue.Get() {
		j.process(ctx, key)
		j.queue.Done(key)
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), flushFor)
	defer cancel()
	j.mu.Lock()
	entries := maps.Clone(j.entries)
	j.mu.Unlock()
	for _, e := range entries {
		_, _ = j.write(ctx, e) // There is no later.
	}
}

func (j *Journal) process(ctx context.Context, key client.ObjectKey) {
	ctx, cancel := context.WithTimeout(ctx, 10*time.Second)
	defer cancel()
	j.mu.Lock()
	e := j.entries[key]
	j.mu.Unlock()
	if e == nil {
		return
	}
	ended := j.endIfOver(ctx, key, e)
	wrote, err := j.write(ctx, e)
	if wrote {
		time.Sleep(writePause)
	}
	if err != nil {
		j.log.Error(err, "Cannot write a MachineRemoval", "MachineRemoval", key)
		if j.queue.NumRequeues(key) < maxAttempts {
			j.queue.AddRateLimited(key)
			return
		}
	}
	if j.queue.Forget(key); ended {
		time.AfterFunc(lingerFor, func() {
			j.mu.Lock()
			defer j.mu.Unlock()
			delete(j.entries, key)
		})
	}
}

// endIfOver ends an entry whose end the watch did not see, and reports whether the entry has ended.
func (j *Journal) endIfOver(ctx context.Context, key client.ObjectKey, e *entry) bool {
	m := &clusterv1.Machine{}
	err := j.machines.Get(ctx, client.ObjectKey{Namespace: key.Namespace, Name: e.machine}, m)
	j.mu.Lock()
	defer j.mu.Unlock()
	switch {
	case apierrors.IsNotFound(err):
		e.end(nil, nil, time.Now())
	case err == nil && !continues(key, m):
		e.end(nil, m, time.Now())
	}
	return e.status.Ended != nil
}

// write stores an entry if it has changed, and reports whether it sent a request. Only the writer uses e.stored.
func (j *Journal) write(ctx context.Context, e *entry) (bool, error) {
	j.mu.Lock()
	record := e.record()
	j.mu.Unlock()
	var err error
	switch {
	case j.retention.MaxCount == 0:
		return false, nil
	case e.stored == nil:
		err = j.client.Create(ctx, record.DeepCopy())
	case equality.Semantic.DeepEqual(e.stored, record):
		return false, nil
	default:
		err = j.client.Patch(ctx, record.DeepCopy(), client.MergeFrom(e.stored))
	}
	switch {
	case apierrors.IsAlreadyExists(err):
		return true, j.adopt(ctx, e, client.ObjectKeyFromObject(record))
	case apierrors.HasStatusCause(err, corev1.NamespaceTerminatingCause):
		return true, nil
	case apierrors.IsNotFound(err):
		e.stored = nil
	case err == nil:
		e.stored = record
	}
	return true, err
}

// adopt goes on with the record that an earlier leader began.
func (j *Journal) adopt(ctx context.Context, e *entry, key client.ObjectKey) error {
	stored := &v1alpha1.MachineRemoval{}
	if err := j.client.Get(ctx, key, stored); err != nil {
		return err
	}
	j.mu.Lock()
	e.absorb(stored)
	j.mu.Unlock()
	e.stored = &v1alpha1.MachineRemoval{
		Namespace: key.Namespace, Name: key.Name, Labels: map[string]string{api.OutcomeLabel: stored.Labels[api.OutcomeLabel]},
		Spec: stored.Spec, Status: stored.Status,
	}
	_, err := j.write(ctx, e)
	return err
}

func (j *Journal) sweepUntil(ctx context.Context) {
	wait.UntilWithContext(ctx, func(ctx context.Context) {
		if err := j.sweep(ctx); err != nil && ctx.Err() == nil {
			j.log.Error(err, "Cannot prune the MachineRemovals")
		}
	}, sweepEvery)
}

// sweep deletes the records that are too old or too many, and takes up those that an earlier leader left open.
func (j *Journal) sweep(ctx context.Context) error {
	list := &metav1.PartialObjectMetadataList{}
	list.SetGroupVersionKind(v1alpha1.GroupVersion.WithKind("MachineRemovalList"))
	records, err := observe.List[metav1.PartialObjectMetadata](ctx, j.client, list, client.InNamespace(j.scope.Namespace))
	for _, record := range records {
		if underWay(record) {
			err = errors.Join(err, j.resume(ctx, client.ObjectKeyFromObject(record)))
		}
	}
	for _, record := range j.retention.expired(records, time.Now()) {
		if err := j.client.Delete(ctx, &v1alpha1.MachineRemoval{ObjectMeta: record.ObjectMeta}); client.IgnoreNotFound(err) != nil {
			return err
		}
		time.Sleep(writePause)
	}
	return err
}

// resume ends an open record whose departure ended while no manager led. One that goes on is the watch's.
func (j *Journal) resume(ctx context.Context, key client.ObjectKey) error {
	stored, m := &v1alpha1.MachineRemoval{}, &clusterv1.Machine{}
	if err := j.client.Get(ctx, key, stored); err != nil {
		return client.IgnoreNotFound(err)
	}
	err := j.machines.Get(ctx, client.ObjectKey{Namespace: key.Namespace, Name: stored.Spec.Machine}, m)
	if client.IgnoreNotFound(err) != nil || err == nil && continues(key, m) {
		return err
	}
	j.mu.Lock()
	defer j.mu.Unlock()
	if j.entries[key] == nil {
		j.entries[key] = &entry{key: key, machine: stored.Spec.Machine, spec: stored.Spec}
		j.entries[key].status.Message = "It ended while no manager led, so its times are too long"
		j.queue.Add(key)
	}
	return nil
}

func underWay(record *metav1.PartialObjectMetadata) bool {
	return record.Labels[api.OutcomeLabel] == string(v1alpha1.OutcomeUnderWay)
}

// expired returns the finished records that are too old, or beyond the newest MaxCount of their namespace.
func (r Retention) expired(records []*metav1.PartialObjectMetadata, now time.Time) []*metav1.PartialObjectMetadata {
	finished := slices.DeleteFunc(slices.Clone(records), underWay)
	slices.SortFunc(finished, func(a, b *metav1.PartialObjectMetadata) int {
		return cmp.Or(b.CreationTimestamp.Compare(a.CreationTimestamp.Time), strings.Compare(a.Name, b.Name))
	})
	kept := map[string]int{}
	return slices.DeleteFunc(finished, func(record *metav1.PartialObjectMetadata) bool {
		kept[record.Namespace]++
		return kept[record.Namespace] <= r.MaxCount && now.Sub(record.CreationTimestamp.Time) <= r.MaxAge
	})
}
