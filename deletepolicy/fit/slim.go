package fit

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
)

// Slim returns what matters of a Pod that stays on its Node: what it takes up there, what it repels, whose it is and
// whether it is Ready. That is a fraction of a real Pod, and a large cluster has many.
func Slim(pod *corev1.Pod) corev1.Pod {
	slim := corev1.Pod{
		Namespace: pod.Namespace, Name: pod.Name, Labels: pod.Labels, OwnerReferences: pod.OwnerReferences, DeletionTimestamp: pod.DeletionTimestamp,
		Spec: corev1.PodSpec{
			NodeName: pod.Spec.NodeName, Affinity: pod.Spec.Affinity,
			Containers: []corev1.Container{{Resources: corev1.ResourceRequirements{Requests: requestsOf(pod)}, Ports: hostPortsOf(pod)}},
		},
		Status: corev1.PodStatus{Phase: pod.Status.Phase},
	}
	if i := slices.IndexFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool { return c.Type == corev1.PodReady }); i >= 0 {
		slim.Status.Conditions = []corev1.PodCondition{{Type: corev1.PodReady, Status: pod.Status.Conditions[i].Status}}
	}
	return slim
}
