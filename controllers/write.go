package controllers

import (
	"context"
	"errors"
	"maps"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	utilerrors "k8s.io/apimachinery/pkg/util/errors"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/cluster-api/util/conditions"
	"sigs.k8s.io/cluster-api/util/patch"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"

	"github.com/capi-scaledown/capi-scaledown/api"
)

// EditMetadata writes what edit changes in object's labels and annotations, unless object has changed since it was read.
func EditMetadata(ctx context.Context, c client.Writer, object client.Object, edit func(labels, annotations map[string]string)) error {
	labels, annotations, changed := edited(object, edit)
	if !changed {
		return nil
	}
	locked := client.MergeFromWithOptions(object.DeepCopyObject().(client.Object), client.MergeFromWithOptimisticLock{})
	object.SetLabels(labels)
	object.SetAnnotations(annotations)
	return c.Patch(ctx, object, locked)
}

// ShowMetadata is EditMetadata for what only the manager writes, and writes again on any change. It does not mind
// that object has changed, only that it is the same one. object is not changed.
func ShowMetadata(ctx context.Context, c client.Writer, object client.Object, edit func(labels, annotations map[string]string)) error {
	before, after := object.DeepCopyObject().(client.Object), object.DeepCopyObject().(client.Object)
	labels, annotations, _ := edited(object, edit)
	after.SetLabels(labels)
	after.SetAnnotations(annotations)
	before.SetUID("") // The patch then names the UID, which the API server lets nobody change.
	return client.IgnoreNotFound(c.Patch(ctx, after, client.MergeFrom(before)))
}

// Edits reports whether EditMetadata would write anything.
func Edits(object client.Object, edit func(labels, annotations map[string]string)) bool {
	_, _, changed := edited(object, edit)
	return changed
}

func edited(object client.Object, edit func(labels, annotations map[string]string)) (labels, annotations map[string]string, changed bool) {
	labels, annotations = map[string]string{}, map[string]string{}
	maps.Copy(labels, object.GetLabels())
	maps.Copy(annotations, object.GetAnnotations())
	edit(labels, annotations)
	return labels, annotations, !maps.Equal(labels, object.GetLabels()) || !maps.Equal(annotations, object.GetAnnotations())
}

// Toggle sets key to value, or removes it.
func Toggle(entries map[string]string, key, value string, on bool) {
	if on {
		entries[key] = value
	} else {
		delete(entries, key)
	}
}

type conditioned interface {
	client.Object
	conditions.Setter
}

// SetCondition writes conditions if they differ. One with no status is removed. object is not changed.
func (e Env) SetCondition(ctx context.Context, object conditioned, wanted ...metav1.Condition) error {
	changed, differs := object.DeepCopyObject().(conditioned), false
	all := changed.GetConditions()
	for _, c := range wanted {
		if c.ObservedGeneration = object.GetGeneration(); c.Status == "" {
			differs = meta.RemoveStatusCondition(&all, c.Type) || differs
		} else {
			differs = meta.SetStatusCondition(&all, c) || differs
		}
	}
	if !differs {
		return nil
	}
	changed.SetConditions(all)
	return e.PatchStatus(ctx, object, changed)
}

// PatchStatus writes the difference between two statuses, beside what core writes there meanwhile.
func (e Env) PatchStatus(ctx context.Context, before, after client.Object) error {
	helper, err := patch.NewHelper(before, e.Client)
	if err != nil {
		return err
	}
	err = helper.Patch(ctx, after, patch.WithForceOverwriteConditions{})
	if all := utilerrors.Aggregate(nil); errors.As(err, &all) {
		return utilerrors.FilterOut(all, apierrors.IsNotFound)
	}
	return err
}

// FoldedWarning keeps one Warning per Machine and reason, and rewrites it. A recorder would add one for each new
// message, and cut it to 1 KiB.
func (e Env) FoldedWarning(ctx context.Context, m *clusterv1.Machine, reason, message string) error {
	event := &corev1.Event{Namespace: m.Namespace, Name: string(m.UID) + "." + strings.ToLower(reason)}
	_, err := controllerutil.CreateOrPatch(ctx, e.Client, event, func() error {
		if event.Message == message {
			return nil
		}
		event.InvolvedObject = corev1.ObjectReference{
			APIVersion: clusterv1.GroupVersion.String(), Kind: "Machine", Namespace: m.Namespace, Name: m.Name, UID: m.UID,
		}
		event.Type, event.Reason, event.Message, event.Source.Component = corev1.EventTypeWarning, reason, message, api.Owner
		event.Count, event.LastTimestamp = event.Count+1, metav1.Now()
		if event.FirstTimestamp.IsZero() {
			event.FirstTimestamp = event.LastTimestamp
		}
		return nil
	})
	if apierrors.HasStatusCause(err, corev1.NamespaceTerminatingCause) {
		return nil
	}
	return err
}
