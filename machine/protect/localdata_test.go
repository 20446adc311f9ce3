package protect_test

import (
	"testing"
	"time"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"github.com/capi-scaledown/capi-scaledown/api"
	"github.com/capi-scaledown/capi-scaledown/machine"
	. "github.com/capi-scaledown/capi-scaledown/machine/fixture"
	"github.com/capi-scaledown/capi-scaledown/machine/protect"
)

func tiedBy(label string) Trait {
	return func(h *Host) {
		h.Node.Labels[label] = "m"
		h.Volumes = append(h.Volumes, Volume("data-m", label, "m"))
	}
}

func of(driver string) Trait {
	return func(h *Host) {
		h.Volumes[0].Spec.CSI = &corev1.CSIPersistentVolumeSource{Driver: driver, VolumeHandle: "handle"}
	}
}

func mounts(carina string) Trait {
	return Runs(PodAnnotation(api.CarinaMigrationAnnotation, carina), func(pod *corev1.Pod) {
		pod.Spec.Volumes = []corev1.Volume{{PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{ClaimName: "data-m"}}}
	})
}

func TestLocalDataHold(t *testing.T) {
	chose := func(value string) metav1.ObjectMeta {
		return metav1.ObjectMeta{Annotations: map[string]string{api.AllowDataLossAnnotation: value}}
	}
	for name, tc := range map[string]struct {
		traits []Trait
		claim  metav1.ObjectMeta
		held   bool
	}{
		"no volume":                {},
		"by host name":             {traits: []Trait{LocalData}, held: true},
		"Carina's":                 {traits: []Trait{tiedBy("topology.carina.storage.io/node")}, held: true},
		"TopoLVM's":                {traits: []Trait{tiedBy("topology.topolvm.io/node")}, held: true},
		"an unknown driver's":      {traits: []Trait{tiedBy("example.com/disk-owner")}, held: true},
		"zonal, alone in its zone": {traits: []Trait{tiedBy(corev1.LabelTopologyZone)}},
		"a driver's own zone":      {traits: []Trait{tiedBy("topology.ebs.csi.aws.com/zone")}},
		"local, tied by zone": {traits: []Trait{tiedBy(corev1.LabelTopologyZone), func(h *Host) {
			h.Volumes[0].Spec.Local = &corev1.LocalVolumeSource{}
		}}, held: true},
		"by the Node's name field": {traits: []Trait{tiedBy("metadata.name"), func(h *Host) {
			term := &h.Volumes[0].Spec.NodeAffinity.Required.NodeSelectorTerms[0]
			term.MatchFields, term.MatchExpressions = term.MatchExpressions, nil
		}}, held: true},
		"on a network, with odd keys": {traits: []Trait{tiedBy("csi-powerstore.dellemc.com/192.0.2.7-iscsi"), of("csi-powerstore.dellemc.com")}},
		"Rook's Ceph, by rack":        {traits: []Trait{tiedBy("topology.rook.io/rack"), of("rook-ceph.rbd.csi.ceph.com")}},
		"an unknown CSI driver's":     {traits: []Trait{tiedBy("example.com/rack"), of("san.example.com")}, held: true},
		"restored":                    {traits: []Trait{LocalData, Restored, func(h *Host) { h.Volumes[0].Status.Phase = "" }}, held: true},
		"released":                    {traits: []Trait{LocalData, func(h *Host) { h.Volumes[0].Status.Phase = corev1.VolumeReleased }}},
		"NotReady":                    {traits: []Trait{LocalData, NotReady}, held: true},
		"Node gone":                   {traits: []Trait{LocalData, NodeGone}, held: true},
		"marked by a person":          {traits: []Trait{LocalData, Marked}},
		"marked by the autoscaler":    {traits: []Trait{LocalData, Autoscaled}, held: true},
		"allow-delete":                {traits: []Trait{LocalData, Annotated(api.AllowDeleteAnnotation, "TRUE")}},
		"allow-delete is false":       {traits: []Trait{LocalData, Annotated(api.AllowDeleteAnnotation, "false")}, held: true},
		"claim opts in":               {traits: []Trait{LocalData}, claim: chose(" True")},
		"one of two opts in": {traits: []Trait{LocalData, func(h *Host) {
			h.Volumes = append(h.Volumes, Volume("other", corev1.LabelHostname, "m"))
		}}, claim: chose("true"), held: true},
		"Pod opts in":                 {traits: []Trait{LocalData, mounts("true")}},
		"one of two Pods opts in":     {traits: []Trait{LocalData, mounts(""), mounts("true")}, held: true},
		"Pod opts in, claim opts out": {traits: []Trait{LocalData, mounts("true")}, claim: chose("false"), held: true},
		"ephemeral":                   {traits: []Trait{LocalData}, claim: metav1.ObjectMeta{OwnerReferences: []metav1.OwnerReference{{Kind: "Pod", Controller: new(true)}}}},
	} {
		t.Run(name, func(t *testing.T) {
			machines, w := Workload(New("m", tc.traits...))
			tc.claim.Namespace, tc.claim.Name = "apps", "data-m"
			w.Claims = []*corev1.PersistentVolumeClaim{{ObjectMeta: tc.claim}}
			NewWithT(t).Expect(protect.LocalDataHold(machine.Observe(machines, w, Now)[0], nil) != nil).To(Equal(tc.held))
		})
	}
}

func TestReplicatedVolumeKeepsItsLastNode(t *testing.T) {
	g := NewWithT(t)
	a := New("a", func(h *Host) { h.Volumes = append(h.Volumes, Volume("mirrored", corev1.LabelHostname, "a", "b")) })

	g.Expect(Observe(a, New("b"))[0].LocalClaims(nil)).To(BeEmpty())
	g.Expect(Observe(a, New("b"))[0].LocalClaims(sets.New("b"))).To(ConsistOf("apps/mirrored"))
	for i, unsafe := range []Trait{Deleting, NodeGone, NotReady, Silent(time.Minute), Leaving(0), Marked, Autoscaled, Failed, Annotated(api.AllowDeleteAnnotation, "")} {
		g.Expect(Observe(a, New("b", unsafe))[0].LocalClaims(nil)).To(ConsistOf("apps/mirrored"), "trait %d", i)
	}
}

// Core may give up on deleting a Node, and Nodes may have been read before a Machine went.
func TestNodeThatOutlivesItsMachineHasNoSafeCopy(t *testing.T) {
	g, b := NewWithT(t), New("b")
	machines, w := Workload(New("a", func(h *Host) { h.Volumes = append(h.Volumes, Volume("mirrored", corev1.LabelHostname, "a", "b")) }), b)
	w.Machines = machines[:1]
	g.Expect(machine.Observe(w.Machines, w, Now)[0].LocalClaims(nil)).To(BeEmpty(), "a Node that never had a Machine")

	b.Node.Annotations = map[string]string{clusterv1.ClusterNameAnnotation: b.Machine.Spec.ClusterName}

	g.Expect(machine.Observe(w.Machines, w, Now)[0].LocalClaims(nil)).To(ConsistOf("apps/mirrored"))
	w.Machines = machines
	g.Expect(machine.Observe(w.Machines, w, Now)[0].LocalClaims(nil)).To(BeEmpty(), "while its Machine is there")
}

func TestUsersNameMoreNetworkDrivers(t *testing.T) {
	cluster := &clusterv1.Cluster{Annotations: map[string]string{api.NetworkDriversAnnotation: "a.example, SAN.example.com\r\n"}}
	NewWithT(t).Expect(machine.LocalVolumes(cluster, New("m", LocalData, of("san.example.com")).Volumes)).To(BeEmpty())
	NewWithT(t).Expect(machine.LocalVolumes(cluster, New("m", LocalData, of("lvm.example.com")).Volumes)).To(HaveLen(1))
}

func TestDataOutlastsWhatShowsIt(t *testing.T) {
	const label = "example.com/disks"
	lostLabel := func(h *Host) { delete(h.Node.Labels, label); Record(h) }
	for name, tc := range map[string]struct {
		recorded bool
		then     []Trait
		// bystander says whether a Machine with no data is held too, when the same befalls it.
		bystander bool
	}{
		"the Node is deleted":             {true, []Trait{NodeGone}, false},
		"and the status is lost":          {true, []Trait{NodeGone, Restored}, false},
		"the Node loses the label":        {true, []Trait{lostLabel}, false},
		"it is deleted before it is seen": {false, []Trait{NodeGone}, true},
	} {
		t.Run(name, func(t *testing.T) {
			hosts := []*Host{New("data"), New("other")}
			hosts[0].Node.Labels[label], hosts[0].Volumes = "shelf-7", []*corev1.PersistentVolume{Volume("v", label, "shelf-7")}
			if tc.recorded {
				Record(hosts...)
			}
			for _, trait := range tc.then {
				trait(hosts[0])
				trait(hosts[1])
			}
			observed := Observe(hosts...)
			NewWithT(t).Expect(protect.LocalDataHold(observed[0], nil)).NotTo(BeNil())
			NewWithT(t).Expect(protect.LocalDataHold(observed[1], nil) != nil).To(Equal(tc.bystander))
		})
	}
}

func TestLonghornKeepsItsLastHealthyReplica(t *testing.T) {
	for name, tc := range map[string]struct {
		healthy [2]bool
		held    [2]bool
	}{
		"both healthy":         {[2]bool{true, true}, [2]bool{}},
		"one is rebuilding":    {[2]bool{true, false}, [2]bool{true, false}},
		"both await a salvage": {[2]bool{}, [2]bool{true, true}},
	} {
		machines, w := Workload(New("a", LocalData, of(machine.LonghornDriver), func(h *Host) { h.Volumes[0].Spec.NodeAffinity = nil }), New("b"))
		w.Replicas = []machine.Replica{{Volume: "handle", Node: "a", Healthy: tc.healthy[0]}, {Volume: "handle", Node: "b", Healthy: tc.healthy[1]}}
		for i, f := range machine.Observe(machines, w, Now) {
			NewWithT(t).Expect(protect.LocalDataHold(f, nil) != nil).To(Equal(tc.held[i]), "%s: Machine %d", name, i)
		}
	}
}

func TestDepartureKeepsThePodsWord(t *testing.T) {
	g := NewWithT(t)
	claims := Observe(New("m", LocalData, mounts("true")))[0].OptedInClaims()
	leaving := Annotated(api.LeavingAnnotation, machine.Departure{Start: Now, Claims: claims}.String())

	g.Expect(Observe(New("m", LocalData, leaving))[0].LocalClaims(nil)).To(BeEmpty())
	g.Expect(Observe(New("m", LocalData, leaving, mounts("false")))[0].LocalClaims(nil)).To(ConsistOf("apps/data-m"))
}
