package deployment

import (
	"testing"

	. "github.com/onsi/gomega"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"github.com/capi-scaledown/capi-scaledown/api"
)

func TestSummaryLeadsWithTheSetThatNeedsAPerson(t *testing.T) {
	g := NewWithT(t)
	set := func(name string, status metav1.ConditionStatus, reason string) *clusterv1.MachineSet {
		return &clusterv1.MachineSet{Name: name, Status: clusterv1.MachineSetStatus{
			Conditions: []metav1.Condition{{Type: api.ScaleDownCondition, Status: status, Reason: reason, Message: "is " + reason}},
		}}
	}
	sets := []*clusterv1.MachineSet{{}, set("a", "True", api.ReasonSettled), set("b", "False", api.ReasonDeleting), set("c", "False", api.ReasonProtected)}

	g.Expect(summary(sets[:1], api.ScaleDownCondition).Status).To(BeEmpty())
	g.Expect(summary(sets[:2], api.ScaleDownCondition).Reason).To(Equal(api.ReasonSettled))
	g.Expect(summary(sets, api.ScaleDownCondition)).To(Equal(metav1.Condition{
		Type: api.ScaleDownCondition, Status: "False", Reason: api.ReasonProtected, Message: "MachineSet c: is Protected\nMachineSet b: is Deleting",
	}))
}
