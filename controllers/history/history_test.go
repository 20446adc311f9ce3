package history

import (
	"fmt"
	"strings"
	"testing"
	"time"

	. "github.com/onsi/gomega"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"github.com/capi-scaledown/capi-scaledown/api"
	"github.com/capi-scaledown/capi-scaledown/api/v1alpha1"
	"github.com/capi-scaledown/capi-scaledown/machine"
	"github.com/capi-scaledown/capi-scaledown/machine/fixture"
)

var start = fixture.Now

func machineWith(traits ...fixture.Trait) *clusterv1.Machine {
	return fixture.New("m", traits...).Machine
}

func TestEachDepartureHasAValidNameOfItsOwn(t *testing.T) {
	g, first := NewWithT(t), keyOf(machineWith(fixture.Leaving(time.Hour)))
	g.Expect(keyOf(machineWith(fixture.Leaving(time.Hour), fixture.Deleting))).To(Equal(first))
	g.Expect(keyOf(machineWith(fixture.Leaving(time.Minute)))).NotTo(Equal(first))
	g.Expect(keyOf(machineWith(fixture.Deleting))).NotTo(Equal(first))
	g.Expect(validation.IsDNS1123Subdomain(keyOf(fixture.New(strings.Repeat("a", 253)).Machine).Name)).To(BeEmpty())
}

func TestHowADepartureEnds(t *testing.T) {
	leaving := machineWith(fixture.Leaving(0))
	for name, tc := range map[string]struct {
		last, now *clusterv1.Machine
		forced    bool
		want      v1alpha1.Outcome
	}{
		"gone":                     {last: leaving, want: v1alpha1.OutcomeDeleted},
		"gone after a timeout":     {last: leaving, forced: true, want: v1alpha1.OutcomeForced},
		"back":                     {last: leaving, now: machineWith(), want: v1alpha1.OutcomeWithdrawn},
		"back after a timeout":     {last: leaving, now: machineWith(), forced: true, want: v1alpha1.OutcomeWithdrawn},
		"opted out while deleting": {last: leaving, now: machineWith(fixture.Deleting), want: v1alpha1.OutcomeDeleted},
		"moved to another cluster": {last: machineWith(fixture.Annotated(machine.DeleteForMoveAnnotation, "")), want: v1alpha1.OutcomeMoved},
	} {
		e := newEntry(leaving, start)
		e.forced = tc.forced
		e.end(tc.last, tc.now, start)
		NewWithT(t).Expect(e.record().Status.Outcome).To(Equal(tc.want), name)
	}
}

func TestANewLeaderGoesOnWithTheRecord(t *testing.T) {
	g, m := NewWithT(t), machineWith(fixture.Leaving(0))
	earlier, later := newEntry(m, start), newEntry(m, start.Add(time.Minute))
	earlier.spec.Reason = "known only to the earlier leader"
	earlier.step("choose", start.Add(time.Millisecond))
	earlier.step("evict", start.Add(time.Second))
	for i := range maxPods + 10 {
		earlier.moved(fmt.Sprint("ns/pod-", i))
	}
	later.step("evict", start.Add(time.Minute))
	later.moved("ns/last")
	later.step(stepDelete, start.Add(61*time.Second))
	later.step("a late note", start.Add(62*time.Second))
	later.end(m, nil, start.Add(64*time.Second))

	later.absorb(earlier.record())

	r := later.record()
	g.Expect(r.Spec.Reason).To(Equal(earlier.spec.Reason))
	g.Expect(fmt.Sprint(r.Status.Steps)).To(Equal("[{choose {1s}} {evict {1m0s}} {delete {3s}}]"))
	g.Expect(r.Status.PodsMoved).To(BeEquivalentTo(maxPods + 11))
	g.Expect(r.Status.Pods).To(HaveLen(maxPods))
	g.Expect(r.Labels).To(HaveKeyWithValue(api.OutcomeLabel, "Deleted"))
}

func TestRetention(t *testing.T) {
	var records []*metav1.PartialObjectMetadata
	for _, r := range []struct {
		namespace, name string
		hours           time.Duration
		outcome         v1alpha1.Outcome
	}{
		{"a", "third", 3, v1alpha1.OutcomeDeleted}, {"a", "first", 1, v1alpha1.OutcomeDeleted}, {"a", "second", 2, v1alpha1.OutcomeWithdrawn},
		{"a", "open", 99, v1alpha1.OutcomeUnderWay}, {"b", "alone", 9, v1alpha1.OutcomeDeleted}, {"c", "old", 25, v1alpha1.OutcomeDeleted},
	} {
		records = append(records, &metav1.PartialObjectMetadata{
			Namespace: r.namespace, Name: r.name, CreationTimestamp: metav1.NewTime(start.Add(-r.hours * time.Hour)), Labels: map[string]string{api.OutcomeLabel: string(r.outcome)}})
	}
	NewWithT(t).Expect(Retention{MaxAge: 24 * time.Hour, MaxCount: 2}.expired(records, start)).To(ConsistOf(HaveField("Name", "third"), HaveField("Name", "old")))
}
