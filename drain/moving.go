package drain

import (
	"context"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// still is a snapshot of Pods that were read before any drain. It takes a DaemonSet Pod's owner to exist.
func still(subject Subject, pods []*corev1.Pod, namespaces map[string]*corev1.Namespace) snapshot {
	s := snapshot{
		Subject: subject, pods: pods, namespaces: map[string]*corev1.Namespace{},
		findDaemonSet: func(context.Context, client.ObjectKey) error { return nil },
	}
	for _, pod := range pods {
		if s.namespaces[pod.Namespace] = namespaces[pod.Namespace]; namespaces[pod.Namespace] == nil {
			s.namespaces[pod.Namespace] = &corev1.Namespace{
				Name: pod.Namespace, Labels: map[string]string{corev1.LabelMetadataName: pod.Namespace}}
		}
	}
	return s
}

// Staying returns those of a Node's Pods that its drain would leave. All others move.
func Staying(ctx context.Context, subject Subject, pods []*corev1.Pod, namespaces map[string]*corev1.Namespace) ([]*corev1.Pod, error) {
	v, err := still(subject, pods, namespaces).judge(ctx)
	return slices.DeleteFunc(slices.Clone(pods), func(pod *corev1.Pod) bool {
		return !slices.ContainsFunc(v.skipped, func(s *corev1.Pod) bool { return s.Namespace == pod.Namespace && s.Name == pod.Name })
	}), err
}
