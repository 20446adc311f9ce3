package machine_test

import (
	"testing"

	. "github.com/onsi/gomega"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"github.com/capi-scaledown/capi-scaledown/api"
	"github.com/capi-scaledown/capi-scaledown/machine"
	. "github.com/capi-scaledown/capi-scaledown/machine/fixture"
)

func TestPoolCountsAsCoreDoes(t *testing.T) {
	hosts := []*Host{New("a"), New("b"), New("deleting", Deleting), New("arriving", Annotated(clusterv1.PendingAcknowledgeMoveAnnotation, ""))}
	machines, _ := Workload(append(hosts, New("stranger"))...)
	for name, tc := range map[string]struct {
		replicas      int32
		annotation    string
		surplus, owed int
	}{
		"deleting Machines count":  {3, "", 1, 0},
		"one more":                 {2, "", 2, 1},
		"too few":                  {9, "", 0, 0},
		"receiving in place":       {1, clusterv1.MachineSetReceiveMachinesFromMachineSetsAnnotation, 2, 1},
		"moving them away instead": {0, clusterv1.MachineSetMoveMachinesToMachineSetAnnotation, 0, 0},
	} {
		t.Run(name, func(t *testing.T) {
			set := Own("set", tc.replicas, hosts...)
			set.Annotations = map[string]string{tc.annotation: "other"}
			pool := machine.Pools([]*clusterv1.MachineSet{set}, nil, machines)[0]
			NewWithT(t).Expect([]int{pool.Surplus(), pool.Owed()}).To(Equal([]int{tc.surplus, tc.owed}))
		})
	}
}

func TestDeploymentsHigherNumberCountsOutsideARollout(t *testing.T) {
	deployment := &clusterv1.MachineDeployment{UID: "md", Spec: clusterv1.MachineDeploymentSpec{Replicas: new(int32(3))}}
	for name, tc := range map[string]struct {
		otherRevision string
		otherReplicas int32
		otherHosts    []*Host
		surplus       int
	}{
		"an old set that is empty":      {"9", 0, nil, 1},
		"an old set with a Machine":     {"9", 0, []*Host{New("old")}, 2},
		"an old set with replicas":      {"9", 1, nil, 2},
		"a new set that is still empty": {"11", 0, nil, 2},
	} {
		t.Run(name, func(t *testing.T) {
			hosts := []*Host{New("a"), New("b"), New("c"), New("d")}
			sets := []*clusterv1.MachineSet{Own("a", 2, hosts...), Own("other", tc.otherReplicas, tc.otherHosts...)}
			for i, revision := range []string{"10", tc.otherRevision} {
				sets[i].Annotations = map[string]string{clusterv1.RevisionAnnotation: revision}
				sets[i].OwnerReferences = []metav1.OwnerReference{{UID: deployment.UID, Controller: new(true)}}
			}
			machines, _ := Workload(append(hosts, tc.otherHosts...)...)
			NewWithT(t).Expect(machine.Pools(sets, []*clusterv1.MachineDeployment{deployment}, machines)[0].Surplus()).To(Equal(tc.surplus))
		})
	}
}

func TestScopeSaysWhichSetsAreOurs(t *testing.T) {
	meta := func(policy, filter string) metav1.ObjectMeta {
		object := metav1.ObjectMeta{Namespace: "ns", Labels: map[string]string{clusterv1.WatchLabel: filter}}
		if policy != "" {
			object.Annotations = map[string]string{api.DeletePolicyAnnotation: policy}
		}
		return object
	}
	for name, tc := range map[string]struct {
		scope        machine.Scope
		set, cluster metav1.ObjectMeta
		ours         bool
	}{
		"no policy":         {machine.Scope{}, meta("", ""), meta("", ""), false},
		"the Cluster's":     {machine.Scope{}, meta("", ""), meta("Custom", ""), true},
		"opted out":         {machine.Scope{}, meta(" none", ""), meta("Custom", ""), false},
		"another namespace": {machine.Scope{Namespace: "other"}, meta("Custom", ""), meta("", ""), false},
		"filtered in":       {machine.Scope{WatchFilter: "a"}, meta("Custom", "a"), meta("", ""), true},
		"filtered out":      {machine.Scope{WatchFilter: "a"}, meta("", "b"), meta("Custom", "a"), false},
	} {
		_, ours := tc.scope.Policy(&clusterv1.MachineSet{ObjectMeta: tc.set}, &clusterv1.Cluster{ObjectMeta: tc.cluster})
		NewWithT(t).Expect(ours).To(Equal(tc.ours), name)
	}
}

func TestIsRemediation(t *testing.T) {
	g := NewWithT(t)
	with := func(reason string) *clusterv1.Machine {
		return New("m", Failed, Condition(clusterv1.MachineOwnerRemediatedCondition, "False", reason)).Machine
	}
	g.Expect(machine.IsRemediation(New("m", Failed).Machine, false)).To(BeFalse())
	g.Expect(machine.IsRemediation(with(clusterv1.MachineSetMachineRemediationMachineDeletingReason), true)).To(BeTrue())
	g.Expect(machine.IsRemediation(with(clusterv1.MachineSetMachineRemediationDeferredReason), false)).To(BeTrue())
	g.Expect(machine.IsRemediation(with(clusterv1.MachineSetMachineRemediationDeferredReason), true)).To(BeFalse(), "it is core's pick for the scale-down")
}
