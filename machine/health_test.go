package machine_test

import (
	"errors"
	"testing"
	"time"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"github.com/capi-scaledown/capi-scaledown/machine"
	. "github.com/capi-scaledown/capi-scaledown/machine/fixture"
	"github.com/capi-scaledown/capi-scaledown/machine/protect"
)

func TestNotReady(t *testing.T) {
	late := Silent(22 * time.Second)
	for name, tc := range map[string]struct {
		trait Trait
		peers []Trait
		want  string
	}{
		"healthy":                       {Silent(0), nil, ""},
		"Ready is False":                {NotReady, nil, "its Node is NotReady"},
		"Ready is Unknown":              {Ready(corev1.ConditionUnknown), nil, "its Node has stopped reporting"},
		"Node is gone":                  {NodeGone, nil, "its Node is gone"},
		"never had a Node":              {Nodeless, nil, ""},
		"one renewal missed":            {Silent(20 * time.Second), nil, ""},
		"two renewals missed":           {late, nil, "its Node has missed two heartbeats while other Nodes have not"},
		"half of its peers are fresh":   {late, []Trait{late}, "its Node has missed two heartbeats while other Nodes have not"},
		"most of its peers are late":    {late, []Trait{late, late}, ""},
		"long-dead peers are not peers": {late, []Trait{dead, dead, dead}, "its Node has missed two heartbeats while other Nodes have not"},
		"a slow clock":                  {func(h *Host) { h.Lease.Spec.RenewTime.Time = Now.Add(-time.Minute) }, nil, ""},
		"dead, with a fast clock":       {func(h *Host) { late(h); h.Lease.Spec.RenewTime.Time = Now }, nil, "its Node has missed two heartbeats while other Nodes have not"},
		"saved without managed fields":  {func(h *Host) { late(h); h.Lease.ManagedFields = nil }, nil, ""},
		"a longer lease":                {func(h *Host) { late(h); h.Lease.Spec.LeaseDurationSeconds = new(int32(120)) }, nil, ""},
	} {
		t.Run(name, func(t *testing.T) {
			hosts := []*Host{New("m", tc.trait)}
			for i, peer := range tc.peers {
				hosts = append(hosts, New(string(rune('a'+i)), peer))
			}
			NewWithT(t).Expect(Observe(hosts...)[0].NotReady()).To(Equal(tc.want))
		})
	}
}

func dead(h *Host) {
	Silent(time.Hour)(h)
	Ready(corev1.ConditionUnknown)(h)
}

func unreadable(traits ...Trait) *machine.Facts {
	return machine.Observe([]*clusterv1.Machine{New("m", traits...).Machine}, machine.Workload{Err: errors.New("no route")}, Now)[0]
}

func TestMissingEvidence(t *testing.T) {
	g := NewWithT(t)
	stale := Condition(clusterv1.MachineNodeReadyCondition, "Unknown", clusterv1.MachineNodeConnectionDownReason)
	g.Expect(unreadable(stale).NotReady()).To(BeEmpty())
	g.Expect(unreadable(stale).Failure()).To(BeEmpty())
	g.Expect(protect.EvidenceHold(unreadable()).String()).To(ContainSubstring("no route"))
	g.Expect(protect.RemediationHold(unreadable())).NotTo(BeNil())
	g.Expect(protect.EvidenceHold(unreadable(Autoscaled))).NotTo(BeNil())
	g.Expect(unreadable(Autoscaled).AutoscalerDrained()).To(BeTrue())
	g.Expect(protect.EvidenceHold(unreadable(Marked))).To(BeNil())
	g.Expect(protect.EvidenceHold(unreadable(Marked, Restored))).To(HaveField("Override", HavePrefix("kubectl delete")), "core would not drain it")
	g.Expect(protect.RemediationHold(unreadable(Marked, Restored))).To(HaveField("Evidence", ContainSubstring("no route")))
	g.Expect(protect.EvidenceHold(unreadable(Nodeless))).NotTo(BeNil(), "it has a providerID, so it may have a Node")
	g.Expect(unreadable(Restored).Nodeless()).To(BeFalse())
	g.Expect(protect.EvidenceHold(unreadable(Nodeless, func(h *Host) { h.Machine.Spec.ProviderID = "" }))).To(BeNil())
}

func TestFailure(t *testing.T) {
	g := NewWithT(t)
	failure := func(trait Trait) string { return Observe(New("m", trait))[0].Failure() }
	g.Expect(failure(Failed)).To(ContainSubstring("health check"))
	notReady := Condition(clusterv1.MachineInfrastructureReadyCondition, "False", "x")
	g.Expect(failure(func(h *Host) { notReady(h); h.Machine.Status.Initialization.InfrastructureProvisioned = new(true) })).To(ContainSubstring("infrastructure"))
	g.Expect(failure(notReady)).To(BeEmpty(), "the InfraMachine's status is not back from a restore")
	for _, kind := range []corev1.NodeConditionType{corev1.NodeDiskPressure, corev1.NodeMemoryPressure, corev1.NodePIDPressure} {
		for status, want := range map[corev1.ConditionStatus]string{"True": "its Node has " + string(kind), "False": "", "Unknown": ""} {
			g.Expect(failure(func(h *Host) {
				h.Node.Status.Conditions = append(h.Node.Status.Conditions, corev1.NodeCondition{Type: kind, Status: status})
			})).To(Equal(want))
		}
	}
	g.Expect(failure(Condition(clusterv1.MachineInfrastructureReadyCondition, "Unknown", "x"))).To(BeEmpty())
	g.Expect(failure(Condition(clusterv1.MachineDeletingCondition, "False", "x"))).To(BeEmpty())
}

func TestMarks(t *testing.T) {
	for name, tc := range map[string]struct {
		trait            Trait
		marked, byPerson bool
	}{
		"core's, empty":            {Marked, true, true},
		"core's, false":            {Annotated(clusterv1.DeleteMachineAnnotation, " False"), true, false},
		"legacy":                   {Annotated("cluster.k8s.io/delete-machine", "yes"), true, true},
		"OpenShift's, empty":       {Annotated("machine.openshift.io/delete-machine", ""), false, false},
		"autoscaler's":             {Autoscaled, true, false},
		"autoscaler's, no taint":   {Annotated(clusterv1.DeleteMachineAnnotation, time.Now().String()), true, false},
		"any value on its taint":   {func(h *Host) { Autoscaled(h); Marked(h) }, true, false},
		"a date that a person put": {Annotated(clusterv1.DeleteMachineAnnotation, "2030-01-01"), true, true},
	} {
		t.Run(name, func(t *testing.T) {
			f := Observe(New("m", tc.trait))[0]
			NewWithT(t).Expect([]bool{f.Marked(), f.MarkedByPerson()}).To(Equal([]bool{tc.marked, tc.byPerson}))
		})
	}
}
