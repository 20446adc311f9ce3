package fit_test

import (
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"sigs.k8s.io/yaml"
)

// with applies pieces of YAML to an object.
func with[T any](object *T, pieces ...string) *T {
	for _, piece := range pieces {
		if err := yaml.UnmarshalStrict([]byte(piece), object); err != nil {
			panic(err)
		}
	}
	return object
}

// node has 4 CPUs. The first letter of its name is its zone.
func node(name string, pieces ...string) *corev1.Node {
	return with(&corev1.Node{
		Name: name, Labels: map[string]string{"host": name, "zone": name[:1]},
		Status: corev1.NodeStatus{Allocatable: corev1.ResourceList{
			corev1.ResourceCPU: resource.MustParse("4"), corev1.ResourceMemory: resource.MustParse("8Gi"), corev1.ResourcePods: resource.MustParse("110"),
		}},
	}, pieces...)
}

// pod belongs to the app that its name begins with, up to a dash.
func pod(name, node, cpu string, pieces ...string) *corev1.Pod {
	app, _, _ := strings.Cut(name, "-")
	return with(&corev1.Pod{
		Namespace: "shop", Name: name, Labels: map[string]string{"app": app},
		Spec: corev1.PodSpec{NodeName: node, Containers: []corev1.Container{{
			Resources: corev1.ResourceRequirements{Requests: corev1.ResourceList{corev1.ResourceCPU: resource.MustParse(cpu)}},
		}}},
	}, pieces...)
}

func moves(pod *corev1.Pod) bool { return pod.Labels["app"] != "daemon" }

func near(app, key string) string {
	return "spec: {affinity: {podAffinity: {requiredDuringSchedulingIgnoredDuringExecution: [{topologyKey: " + key + ", labelSelector: {matchLabels: {app: " + app + "}}}]}}}"
}

func apart(app, key string) string {
	return strings.Replace(near(app, key), "podAffinity", "podAntiAffinity", 1)
}

func spread(app, key, more string) string {
	return "spec: {topologySpreadConstraints: [{maxSkew: 1, whenUnsatisfiable: DoNotSchedule, topologyKey: " + key + ", labelSelector: {matchLabels: {app: " + app + "}}, " + more + "}]}"
}
