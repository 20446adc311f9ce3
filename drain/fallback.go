package drain

import (
	"fmt"
	"maps"
	"math"
	"slices"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/utils/ptr"

	"github.com/capi-scaledown/capi-scaledown/internal/budget"
)

// How long replacements may make no headway before an app's Pods are evicted without them.
const (
	refusedFor     = 5 * time.Second
	unplaceableFor = 10 * time.Second
	// defaultDeadline stands in for a progressDeadlineSeconds that is switched off.
	defaultDeadline = 10 * time.Minute
)

// obstacle says why no second copy of pod may run, or why it would not be the same Pod without its hash label.
func (t *tenant) obstacle(a *app, pod *corev1.Pod, budgets budget.Index) string {
	switch surge, _ := a.limits(); {
	case a.Spec.Strategy.Type == appsv1.RecreateDeploymentStrategyType:
		return "its Deployment has the strategy Recreate"
	case a.replicas() == 0:
		return "its Deployment is scaled to 0"
	case surge == 0:
		return "its Deployment has a maxSurge of 0"
	}
	if volume := t.exclusiveVolume(pod); volume != "" {
		return fmt.Sprintf("only one Node can use its volume %s", volume)
	}
	if originOf(pod) != nil {
		return ""
	}
	bare := &corev1.Pod{Namespace: pod.Namespace, Labels: maps.Clone(pod.Labels)}
	delete(bare.Labels, hashLabel)
	if !slices.Equal(budgets.Selecting(pod), budgets.Selecting(bare)) {
		return "a disruption budget selects on " + hashLabel
	}
	for _, service := range listed[*corev1.Service](t.services) {
		if service.Spec.Selector[hashLabel] != "" && labels.ValidatedSetSelector(service.Spec.Selector).Matches(labels.Set(pod.Labels)) {
			return fmt.Sprintf("Service %s selects on %s", service.Name, hashLabel)
		}
	}
	for _, set := range listed[*appsv1.ReplicaSet](t.replicaSets) {
		if set.Spec.Selector.MatchLabels[hashLabel] != "" {
			continue
		}
		if selector, err := metav1.LabelSelectorAsSelector(set.Spec.Selector); err == nil && selector.Matches(labels.Set(bare.Labels)) {
			return fmt.Sprintf("ReplicaSet %s would adopt it", set.Name)
		}
	}
	return ""
}

// exclusiveVolume names a volume that a replacement could not mount while pod runs.
func (t *tenant) exclusiveVolume(pod *corev1.Pod) string {
	for _, v := range pod.Spec.Volumes {
		exclusive := v.AWSElasticBlockStore != nil || v.GCEPersistentDisk != nil || v.AzureDisk != nil || v.Cinder != nil ||
			v.VsphereVolume != nil || v.ISCSI != nil || v.RBD != nil || v.FC != nil
		if v.PersistentVolumeClaim != nil {
			claim, found := lookup[*corev1.PersistentVolumeClaim](t.claims, pod.Namespace+"/"+v.PersistentVolumeClaim.ClaimName)
			exclusive = !found || !slices.Contains(claim.Spec.AccessModes, corev1.ReadWriteMany) && !slices.Contains(claim.Spec.AccessModes, corev1.ReadOnlyMany)
		}
		if exclusive {
			return v.Name
		}
	}
	return ""
}

// giveUp has the app's Pods put back and evicted. Those that a budget still holds later get another try.
func (m *appMemory) giveUp(why string, now time.Time) {
	if !now.Before(m.retryAt) {
		m.retryAt = now.Add(m.retry.Step())
	}
	m.gaveUp = why
}

// watchProgress gives up on replacements that do not come.
func (a *app) watchProgress() {
	trouble, patience, placed := a.trouble()
	if trouble == "" || placed > a.placed || a.troubleSince.IsZero() {
		a.troubleSince = a.now
	}
	if !a.rolling() || a.rollingSince.IsZero() {
		a.rollingSince = a.now
	}
	a.placed = placed
	stalled := slices.ContainsFunc(a.Status.Conditions, func(c appsv1.DeploymentCondition) bool {
		return c.Type == appsv1.DeploymentProgressing && c.Status == corev1.ConditionFalse
	})
	late := func(pod *corev1.Pod) bool {
		from := originOf(pod)
		return from != nil && a.now.Sub(from.Since.Time) > a.deadline() && a.now.Sub(a.moved) > a.deadline()
	}
	switch {
	case trouble != "" && a.now.Sub(a.troubleSince) >= patience:
		a.giveUp(trouble, a.now)
	case a.rolling() && (a.Spec.Paused || stalled || a.now.Sub(a.rollingSince) > a.deadline()):
		a.giveUp("its Deployment is in a rollout that is paused, has failed or is too long to wait for", a.now)
	case a.starting > 0 && slices.ContainsFunc(a.detached, late):
		about, _ := worst(a.attached, a.now)
		a.giveUp(fmt.Sprintf("no replacement was Ready within %s (progressDeadlineSeconds)%s", a.deadline(), about), a.now)
	}
}

// trouble says why a replacement has no Node, how long to bear that, and how many Pods have one.
func (a *app) trouble() (why string, patience time.Duration, placed int) {
	var homeless []*corev1.Pod
	for _, pod := range a.attached {
		if pod.Spec.NodeName != "" {
			placed++
		} else if unplaceable(pod) {
			homeless = append(homeless, pod)
		}
	}
	if len(homeless) > 0 {
		about, _ := worst(homeless, a.now)
		return "a replacement cannot be placed" + about, unplaceableFor, placed
	}
	if len(a.attached) >= a.wanted {
		return "", 0, placed
	}
	for _, set := range a.sets {
		for _, c := range set.Status.Conditions {
			if c.Type == appsv1.ReplicaSetReplicaFailure && c.Status == corev1.ConditionTrue {
				return "a replacement cannot be created: " + quote(c.Message), refusedFor, placed
			}
		}
	}
	// Nothing has refused it. The controller manager may be down or at its rate limit, or our watch may lag.
	return "its ReplicaSet has made no replacement", a.deadline(), placed
}

func (a *app) deadline() time.Duration {
	if seconds := ptr.Deref(a.Spec.ProgressDeadlineSeconds, math.MaxInt32); seconds != math.MaxInt32 {
		return time.Duration(seconds) * time.Second
	}
	return defaultDeadline
}
