package oracle

import (
	"fmt"
	"math/rand/v2"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/capi-scaledown/capi-scaledown/deletepolicy/fit"
)

const (
	gpu         = "example.com/gpu"
	fleetLabel  = "fleet"
	daemonLabel = "daemon"
)

// fleet is a small cluster that follows from a seed. Fleets share one scheduler, and are kept apart: each has
// namespaces and topology labels of its own, and its Pods select its Nodes.
type fleet struct {
	fit.Snapshot
	*rand.Rand
	name, zoneKey, hostKey string
}

func newFleet(seed uint64) *fleet {
	f := &fleet{Rand: rand.New(rand.NewPCG(seed, 0)), name: fmt.Sprint("f", seed)} //nolint:gosec // It must repeat.
	f.zoneKey, f.hostKey = f.name+"/zone", f.name+"/host"
	for _, team := range []string{"red", "blue"} {
		f.Namespaces = append(f.Namespaces, &corev1.Namespace{Name: f.name + "-" + team, Labels: map[string]string{"team": team}})
	}
	var capacity int64
	for range 5 + f.IntN(6) {
		capacity += f.addNode().Status.Allocatable.Cpu().MilliValue()
	}
	// The Pods get their first places by leaving a Node that holds them all.
	const pen = "pen"
	for app, wanted := 0, capacity*int64(20+f.IntN(50))/100; wanted > 0; app++ {
		wanted -= f.addApp(app, pen)
	}
	start := f.Snapshot
	start.Nodes = append(slices.Clip(f.Nodes), &corev1.Node{Name: pen})
	for _, m := range fit.New(start).Take(pen, moves) {
		// A few are put anywhere. Rules bind only when a Pod is scheduled, so real clusters break them too.
		if m.Pod.Spec.NodeName = m.To; f.IntN(25) == 0 {
			m.Pod.Spec.NodeName = pick(f, f.Nodes...).Name
		}
	}
	f.Pods = slices.DeleteFunc(f.Pods, func(p *corev1.Pod) bool { return p.Spec.NodeName == "" })
	if f.IntN(3) == 0 {
		f.addAppOnEveryNode()
	}
	for range f.IntN(3) {
		f.addNode()
	}
	return f
}

func moves(pod *corev1.Pod) bool { return pod.Labels[daemonLabel] == "" }

func pick[T any](f *fleet, from ...T) T { return from[f.IntN(len(from))] }

func (f *fleet) addNode() *corev1.Node {
	name, cores := fmt.Sprint(f.name, "-n", len(f.Nodes)), pick[int64](f, 2, 4, 4, 8)
	node := &corev1.Node{
		Name: name, Labels: map[string]string{
			fleetLabel: f.name, f.hostKey: name, "disk": pick(f, "ssd", "ssd", "hdd"), "generation": fmt.Sprint(1 + f.IntN(4)),
		},
		Spec: corev1.NodeSpec{Unschedulable: f.IntN(25) == 0},
		Status: corev1.NodeStatus{Allocatable: corev1.ResourceList{
			corev1.ResourceCPU: *resource.NewQuantity(cores, resource.DecimalSI), corev1.ResourceMemory: mebibytes(cores * pick[int64](f, 1024, 2048, 4096)),
			corev1.ResourcePods: resource.MustParse(pick(f, "5", "110", "110", "110", "110")), gpu: resource.MustParse(pick(f, "0", "0", "1", "2")),
			seat(name): resource.MustParse("1000"),
		}},
	}
	if f.IntN(12) > 0 {
		zone := pick(f, "a", "b", "c")
		node.Labels[f.zoneKey], node.Labels[corev1.LabelTopologyZone] = zone, zone
	}
	if f.IntN(6) == 0 {
		node.Spec.Taints = []corev1.Taint{{Key: "dedicated", Value: pick(f, "x", "y"), Effect: pick(f, corev1.TaintEffectNoSchedule, corev1.TaintEffectNoExecute, corev1.TaintEffectPreferNoSchedule)}}
	}
	if node.Spec.Unschedulable {
		node.Spec.Taints = append(node.Spec.Taints, cordon)
	}
	if f.Nodes = append(f.Nodes, node); f.IntN(3) == 0 {
		// Other Pods may be drawn to it, repelled by it, or counted with it, until its Node has gone.
		daemon := f.newPod(name, 0, f.Namespaces[0].Name, 100)
		daemon.Spec.NodeName, daemon.Labels[daemonLabel] = name, "true"
		f.Pods = append(f.Pods, daemon)
	}
	return node
}

// cordon is the taint that the controller manager gives a cordoned Node.
var cordon = corev1.Taint{Key: corev1.TaintNodeUnschedulable, Effect: corev1.TaintEffectNoSchedule}

// seat is a resource that only one Node has. Requesting it pins a Pod there. A node selector would also change which
// domains the Pod is spread over.
func seat(node string) corev1.ResourceName { return corev1.ResourceName("seat.example.com/" + node) }

func mebibytes(n int64) resource.Quantity { return *resource.NewQuantity(n<<20, resource.BinarySI) }

func (f *fleet) container(name string, millicores int64) corev1.Container {
	return corev1.Container{Name: name, Image: "none", Resources: corev1.ResourceRequirements{Limits: corev1.ResourceList{}, Requests: corev1.ResourceList{
		corev1.ResourceCPU: *resource.NewMilliQuantity(millicores, resource.DecimalSI), corev1.ResourceMemory: mebibytes(millicores * pick[int64](f, 1, 1, 2, 3)),
	}}}
}

func (f *fleet) newPod(name string, app int, namespace string, millicores int64) *corev1.Pod {
	return &corev1.Pod{
		Name: name, Namespace: namespace, Labels: map[string]string{"app": fmt.Sprint("a", app), "tier": pick(f, "web", "db", "batch")},
		Spec: corev1.PodSpec{
			Containers: []corev1.Container{f.container("main", millicores)}, NodeSelector: map[string]string{fleetLabel: f.name},
			TerminationGracePeriodSeconds: new(int64(0)),
			Affinity:                      &corev1.Affinity{NodeAffinity: &corev1.NodeAffinity{}, PodAffinity: &corev1.PodAffinity{}, PodAntiAffinity: &corev1.PodAntiAffinity{}},
		},
	}
}

// addApp adds the replicas of an app with up to three traits, and returns about how much CPU they request.
func (f *fleet) addApp(app int, node string) int64 {
	millicores, replicas := pick[int64](f, 100, 100, 250, 250, 500, 500, 750, 1000, 1500), 1+f.IntN(4)
	if millicores <= 250 {
		replicas += f.IntN(len(f.Nodes))
	}
	template := f.newPod("", app, pick(f, f.Namespaces[0], f.Namespaces[0], f.Namespaces[1]).Name, millicores)
	for _, i := range f.Perm(len(traits))[:pick(f, 0, 1, 1, 1, 2, 3)] {
		traits[i](f, template)
	}
	for i := range replicas {
		pod := template.DeepCopy()
		pod.Name, pod.Spec.NodeName, pod.Labels["revision"] = fmt.Sprint("a", app, "-", i), node, pick(f, "1", "1", "2")
		if len(pod.Spec.Volumes) > 0 {
			f.addVolume(pod)
		}
		f.Pods = append(f.Pods, pod)
	}
	return millicores * int64(replicas)
}

// addAppOnEveryNode adds an app that is spread as evenly as can be, for which a cordoned Node leaves a hole.
func (f *fleet) addAppOnEveryNode() {
	template := f.newPod("", -1, f.Namespaces[0].Name, 50)
	template.Spec.TopologySpreadConstraints = []corev1.TopologySpreadConstraint{{
		MaxSkew: 1, TopologyKey: pick(f, f.hostKey, f.hostKey, f.zoneKey), WhenUnsatisfiable: corev1.DoNotSchedule,
		LabelSelector:    &metav1.LabelSelector{MatchLabels: map[string]string{"app": template.Labels["app"]}},
		NodeTaintsPolicy: pick(f, nil, nil, new(corev1.NodeInclusionPolicyHonor)),
	}}
	for _, node := range f.Nodes {
		pod := template.DeepCopy()
		pod.Name, pod.Spec.NodeName = "even-"+node.Name, node.Name
		f.Pods = append(f.Pods, pod)
	}
}

func (f *fleet) addVolume(pod *corev1.Pod) {
	name, size, modes := f.name+"-"+pod.Name, corev1.ResourceList{corev1.ResourceStorage: mebibytes(1)}, []corev1.PersistentVolumeAccessMode{corev1.ReadWriteOnce}
	volume := &corev1.PersistentVolume{Name: name, Spec: corev1.PersistentVolumeSpec{
		Capacity: size, AccessModes: modes, PersistentVolumeSource: corev1.PersistentVolumeSource{CSI: &corev1.CSIPersistentVolumeSource{Driver: "disk.example.com", VolumeHandle: name}},
	}}
	switch f.IntN(6) {
	case 0:
		volume.Labels = map[string]string{pick(f, corev1.LabelTopologyZone, corev1.LabelFailureDomainBetaZone): pick(f, "a", "b", "a__c")}
	case 1:
		volume.Spec.NodeAffinity = &corev1.VolumeNodeAffinity{Required: nodesWith(f.hostKey, corev1.NodeSelectorOpIn, pick(f, f.Nodes...).Name, pick(f, f.Nodes...).Name)}
	default:
		volume.Spec.NodeAffinity = &corev1.VolumeNodeAffinity{Required: nodesWith(f.zoneKey, corev1.NodeSelectorOpIn, pick(f, "a", "b", "c"))}
	}
	pod.Spec.Volumes[0].PersistentVolumeClaim = &corev1.PersistentVolumeClaimVolumeSource{ClaimName: name}
	f.Volumes, f.Claims = append(f.Volumes, volume), append(f.Claims, &corev1.PersistentVolumeClaim{
		Name: name, Namespace: pod.Namespace, Annotations: map[string]string{"pv.kubernetes.io/bind-completed": "yes"},
		Spec: corev1.PersistentVolumeClaimSpec{VolumeName: name, AccessModes: modes, Resources: corev1.VolumeResourceRequirements{Requests: size}},
	})
}
