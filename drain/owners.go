package drain

import (
	"context"
	"fmt"
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

const (
	// firstOwnerCheck spares a drain that goes well any look at owners.
	firstOwnerCheck = 3 * time.Second
	ownerRecheck    = time.Minute
)

type ownerCheck struct {
	due  time.Time
	gone bool
}

// noteLostOwners adds to each blocker whose Pod nothing will replace, since no budget gets its room back then.
func (d *drain) noteLostOwners(ctx context.Context, blockers []Blocker, now time.Time) {
	for i := range blockers {
		b := &blockers[i]
		if b.owner == nil {
			b.Detail += "; it has no owner, so nothing will replace it: delete it if it is a leftover"
			continue
		}
		if d.owners[b.owner.UID] == nil {
			d.owners[b.owner.UID] = &ownerCheck{due: now.Add(firstOwnerCheck)}
		}
		check, owner := d.owners[b.owner.UID], *b.owner
		if check.gone {
			b.Detail += fmt.Sprintf("; its owner %s %s is gone, so nothing will replace it: delete it if it is a leftover", owner.Kind, owner.Name)
		} else if now.After(check.due) && b.Cause != CauseShutdown && b.Cause != CauseOrder {
			check.due = now.Add(ownerRecheck)
			namespace, _, _ := strings.Cut(b.Pod, "/")
			d.inBackground(ctx, func() func() {
				gone := d.workload.ownerGone(ctx, namespace, owner)
				return func() { check.gone = gone }
			})
		}
	}
}

// ownerGone is true only when the API server says so.
func (w *workload) ownerGone(ctx context.Context, namespace string, owner metav1.OwnerReference) bool {
	object := &metav1.PartialObjectMetadata{APIVersion: owner.APIVersion, Kind: owner.Kind}
	err := w.objects.Get(ctx, client.ObjectKey{Namespace: namespace, Name: owner.Name}, object)
	return apierrors.IsNotFound(err) || meta.IsNoMatchError(err) || err == nil && object.UID != owner.UID
}
