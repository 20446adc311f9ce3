package drain

import (
	"context"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// attached names the volumes that must leave the Node. As in core, these are its VolumeAttachments and its
// status.volumesAttached, less the volumes of Pods that the drain skips.
func (d *drain) attached(ctx context.Context, node *corev1.Node, skipped []*corev1.Pod) ([]string, error) {
	attachments, inStatus := sets.New[string](), sets.New[string]()
	for _, a := range indexed[*storagev1.VolumeAttachment](d.workload.attachments, byNode, node.Name) {
		if a.Status.Attached {
			attachments.Insert(ptr.Deref(a.Spec.Source.PersistentVolumeName, a.Name))
		}
	}
	for _, volume := range node.Status.VolumesAttached {
		inStatus.Insert(string(volume.Name))
	}
	if len(attachments)+len(inStatus) == 0 {
		return nil, nil
	}
	exempt, err := d.exemptVolumes(ctx, skipped)
	// A CSI volume shows in both, under different names. List it once.
	if waiting := attachments.Difference(exempt); len(waiting) > 0 {
		return sets.List(waiting), err
	}
	return sets.List(inStatus.Difference(exempt)), err
}

func (d *drain) exemptVolumes(ctx context.Context, skipped []*corev1.Pod) (sets.Set[string], error) {
	exempt := sets.New[string]()
	for _, pod := range skipped {
		for _, volume := range pod.Spec.Volumes {
			if volume.PersistentVolumeClaim == nil {
				continue
			}
			claim := client.ObjectKey{Namespace: pod.Namespace, Name: volume.PersistentVolumeClaim.ClaimName}
			if _, known := d.exempt[claim]; !known {
				names, err := d.workload.attachmentNames(ctx, claim)
				if client.IgnoreNotFound(err) != nil {
					return exempt, err
				}
				d.exempt[claim] = names
			}
			exempt.Insert(d.exempt[claim]...)
		}
	}
	return exempt, nil
}

func (w *workload) attachmentNames(ctx context.Context, key client.ObjectKey) ([]string, error) {
	claim, volume := &corev1.PersistentVolumeClaim{}, &corev1.PersistentVolume{}
	if err := w.objects.Get(ctx, key, claim); err != nil || claim.Spec.VolumeName == "" {
		return nil, err
	}
	if err := w.objects.Get(ctx, client.ObjectKey{Name: claim.Spec.VolumeName}, volume); err != nil {
		return nil, err
	}
	if csi := volume.Spec.CSI; csi != nil {
		return []string{volume.Name, fmt.Sprintf("kubernetes.io/csi/%s^%s", csi.Driver, csi.VolumeHandle)}, nil
	}
	return []string{volume.Name}, nil
}
