package sandbox

import (
	"maps"
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capi-scaledown/capi-scaledown/internal/budget"
	"github.com/capi-scaledown/capi-scaledown/internal/observe"
)

// PodEdit changes a Pod, or the template of an app's Pods, before it is created.
type PodEdit func(*corev1.Pod)

// Labelled adds a label.
func Labelled(key, value string) PodEdit {
	return func(pod *corev1.Pod) { metav1.SetMetaDataLabel(&pod.ObjectMeta, key, value) }
}

// Annotated adds an annotation.
func Annotated(key, value string) PodEdit {
	return func(pod *corev1.Pod) { metav1.SetMetaDataAnnotation(&pod.ObjectMeta, key, value) }
}

// OnHost selects the Nodes whose label has one of the values.
func OnHost(label string, values ...string) corev1.NodeSelectorTerm {
	return corev1.NodeSelectorTerm{MatchExpressions: []corev1.NodeSelectorRequirement{{Key: label, Operator: corev1.NodeSelectorOpIn, Values: values}}}
}

// NewPod returns a Pod with the label app=name that runs on this fleet's workers. It does not exist yet.
func (f *Fleet) NewPod(name string, edits ...PodEdit) *corev1.Pod {
	pod := &corev1.Pod{
		Namespace: f.Name, Name: name, Labels: map[string]string{"app": name},
		Spec: corev1.PodSpec{NodeSelector: map[string]string{FleetLabel: f.Name}, Containers: []corev1.Container{{Name: "main", Image: "simulated"}}},
	}
	for _, edit := range edits {
		edit(pod)
	}
	return pod
}

// AddPod adds a Pod with no owner to m's Node, and does not wait for it.
func (f *Fleet) AddPod(name string, m *clusterv1.Machine, edits ...PodEdit) *corev1.Pod {
	pod := f.NewPod(name, edits...)
	pod.Spec.NodeName = m.Name
	f.Must(f.Workload.Create(f.Ctx, pod))
	return pod
}

// template turns a Pod into a controller's selector and template.
func template(pod *corev1.Pod) (*metav1.LabelSelector, corev1.PodTemplateSpec) {
	return &metav1.LabelSelector{MatchLabels: maps.Clone(pod.Labels)},
		corev1.PodTemplateSpec{Labels: pod.Labels, Annotations: pod.Annotations, Spec: pod.Spec}
}

// NewApp returns a Deployment that does not exist yet.
func (f *Fleet) NewApp(name string, replicas int32, edits ...PodEdit) *appsv1.Deployment {
	app := &appsv1.Deployment{Namespace: f.Name, Name: name, Spec: appsv1.DeploymentSpec{Replicas: &replicas}}
	app.Spec.Selector, app.Spec.Template = template(f.NewPod(name, edits...))
	return app
}

// AddApp adds a Deployment, and does not wait for it.
func (f *Fleet) AddApp(name string, replicas int32, edits ...PodEdit) {
	f.Must(f.Workload.Create(f.Ctx, f.NewApp(name, replicas, edits...)))
}

// AddDaemonSet adds a DaemonSet, and does not wait for it.
func (f *Fleet) AddDaemonSet(name string) {
	set := &appsv1.DaemonSet{Namespace: f.Name, Name: name}
	set.Spec.Selector, set.Spec.Template = template(f.NewPod(name))
	f.Must(f.Workload.Create(f.Ctx, set))
}

// Pods returns the fleet's Pods.
func (f *Fleet) Pods() []*corev1.Pod {
	pods, err := observe.List[corev1.Pod](f.Ctx, f.Workload, &corev1.PodList{}, client.InNamespace(f.Name))
	f.Must(err)
	return pods
}

// AwaitPods waits until the fleet has n Pods, all Ready.
func (f *Fleet) AwaitPods(n int) {
	f.Await("the Pods of "+f.Name, func() bool {
		pods := f.Pods()
		return len(pods) == n && !slices.ContainsFunc(pods, func(pod *corev1.Pod) bool { return !budget.Ready(pod) })
	})
}

// AddBudget adds a disruption budget over the Pods with the label app=app, and waits for its status.
func (f *Fleet) AddBudget(name, app string, minAvailable int) *policyv1.PodDisruptionBudget {
	return f.addBudget(name, app, policyv1.PodDisruptionBudgetSpec{MinAvailable: new(intstr.FromInt(minAvailable))})
}

// AllowDown is AddBudget for a budget that sets maxUnavailable, and is named after its app.
func (f *Fleet) AllowDown(app string, maxUnavailable int) *policyv1.PodDisruptionBudget {
	return f.addBudget(app, app, policyv1.PodDisruptionBudgetSpec{MaxUnavailable: new(intstr.FromInt(maxUnavailable))})
}

func (f *Fleet) addBudget(name, app string, spec policyv1.PodDisruptionBudgetSpec) *policyv1.PodDisruptionBudget {
	spec.Selector = &metav1.LabelSelector{MatchLabels: map[string]string{"app": app}}
	b := &policyv1.PodDisruptionBudget{Namespace: f.Name, Name: name, Spec: spec}
	f.Must(f.Workload.Create(f.Ctx, b))
	f.Await("budget "+name, func() bool {
		f.Must(f.Workload.Get(f.Ctx, client.ObjectKeyFromObject(b), b))
		return b.Status.ObservedGeneration > 0
	})
	return b
}

// AddAttachment attaches a volume of that name, which must be unique in the workload server, to m's Node.
func (f *Fleet) AddAttachment(name string, m *clusterv1.Machine) *storagev1.VolumeAttachment {
	attachment := &storagev1.VolumeAttachment{Name: name, Spec: storagev1.VolumeAttachmentSpec{
		Attacher: "sim.example", NodeName: m.Name, Source: storagev1.VolumeAttachmentSource{PersistentVolumeName: &name},
	}}
	f.Must(f.Workload.Create(f.Ctx, attachment))
	attachment.Status.Attached = true
	f.Must(f.Workload.Status().Update(f.Ctx, attachment))
	return attachment
}

// AddVolume adds a claim of that name, bound to a CSI volume that the Nodes selected by term can reach.
func (f *Fleet) AddVolume(name string, term corev1.NodeSelectorTerm) *corev1.PersistentVolumeClaim {
	size, modes := corev1.ResourceList{corev1.ResourceStorage: resource.MustParse("1Gi")}, []corev1.PersistentVolumeAccessMode{corev1.ReadWriteOnce}
	volume := &corev1.PersistentVolume{Name: f.Name + "-" + name, Spec: corev1.PersistentVolumeSpec{
		Capacity: size, AccessModes: modes, ClaimRef: &corev1.ObjectReference{Kind: "PersistentVolumeClaim", Namespace: f.Name, Name: name},
		PersistentVolumeSource: corev1.PersistentVolumeSource{CSI: &corev1.CSIPersistentVolumeSource{Driver: "sim.example", VolumeHandle: name}},
		NodeAffinity:           &corev1.VolumeNodeAffinity{Required: &corev1.NodeSelector{NodeSelectorTerms: []corev1.NodeSelectorTerm{term}}},
	}}
	claim := &corev1.PersistentVolumeClaim{Namespace: f.Name, Name: name, Spec: corev1.PersistentVolumeClaimSpec{
		AccessModes: modes, VolumeName: volume.Name, Resources: corev1.VolumeResourceRequirements{Requests: size},
	}}
	f.Must(f.Workload.Create(f.Ctx, volume))
	f.Must(f.Workload.Create(f.Ctx, claim))
	f.Await("volume "+name, func() bool {
		f.Must(f.Workload.Get(f.Ctx, client.ObjectKeyFromObject(volume), volume))
		return volume.Status.Phase == corev1.VolumeBound
	})
	return claim
}
