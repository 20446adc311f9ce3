package e2e

import (
	"slices"
	"testing"
	"time"

	. "github.com/onsi/gomega"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capi-scaledown/capi-scaledown/api"
	"github.com/capi-scaledown/capi-scaledown/e2e/sandbox"
	"github.com/capi-scaledown/capi-scaledown/e2e/sandbox/sim"
)

// awaitSilence waits until a Node that lost power a moment ago shows that by its Lease, before Kubernetes notices.
func (w *world) awaitSilence(pool *sandbox.Pool) {
	time.Sleep(10 * time.Second) // It takes at least that.
	w.Eventually(w.mustPlugin).WithArguments("plan", "machineset/"+pool.Object.GetName(), "--replicas=1").WithPolling(time.Second).Should(ContainSubstring("missed two heartbeats"))
}

func TestPoweredOffMachineGoesWhereStockKeepsIt(t *testing.T) {
	w := parallel(t)
	early, late, stock := w.AddSet("early", 1, "Custom"), w.AddSet("late", 1, "Custom"), w.AddSet("stock", 1, "Newest")
	var off, healthy []*clusterv1.Machine
	for _, pool := range []*sandbox.Pool{early, late, stock} {
		off, healthy = append(off, pool.Ready(1)[0]), append(healthy, pool.Grow(true))
	}
	for _, m := range off {
		w.PowerOff(m)
	}

	w.awaitSilence(early)
	early.Scale(1)
	w.expectLeft(early, healthy[0])
	w.Eventually(w.events(early.Object, "MachineChosen")).Should(ConsistOf(containing(off[0].Name, "NotReady")))

	for _, m := range off[1:] {
		w.Eventually(w.condition(m, clusterv1.MachineNodeReadyCondition)).Should(HavePrefix("NodeReadyUnknown"))
	}
	late.Scale(1)
	stock.Scale(1)
	w.expectLeft(late, healthy[1])
	w.expectLeft(stock, off[2])
}

// After an outage of its API server, the last kubelet to renew its Lease looks the same as one that has no power.
func TestKubeletThatIsOnlyLateKeepsItsMachine(t *testing.T) {
	w := parallel(t)
	pool := w.AddSet("a", 1, "Custom")
	late := pool.Ready(1)[0]
	pool.Grow(true)
	lease := &coordinationv1.Lease{Namespace: corev1.NamespaceNodeLease, Name: late.Name}
	w.PowerOff(late)
	w.Eventually(w.Cloud.PoweredOn).WithArguments(late.Name).Should(BeFalse())
	renew := func() {
		w.Must(w.Workload.Patch(w.Ctx, lease, sandbox.MergePatch(`{"spec":{"renewTime":%q}}`, time.Now().UTC().Format(metav1.RFC3339Micro))))
	}
	renew()
	w.awaitSilence(pool)

	pool.Scale(1)

	w.Eventually(w.setReport(pool)).WithPolling(100 * time.Millisecond).Should(containing(api.ReasonEvidenceMissing, late.Name))
	w.Eventually(func() []string {
		renew()
		return names(pool.Machines())
	}).Should(ConsistOf(late.Name))
}

func TestMachinesGoInTheOrderOfTheRules(t *testing.T) {
	w := parallel(t)
	pool := w.AddSet("a", 1, "Custom")
	// Each is older than the one that must go after it, so age alone would give the reverse.
	deleting := pool.Ready(1)[0]
	nodeless, marked, notReady, failed, updating := pool.Grow(false), pool.Grow(true), pool.Grow(true), pool.Grow(true), pool.Grow(true)
	older, newer := pool.Grow(true), pool.Grow(true)
	w.Annotate(marked, "machine.openshift.io/delete-machine", "true")
	w.SetReady(notReady, corev1.ConditionFalse)
	w.Patch(sim.Object("SimMachine", w.Name, failed.Name), `{"status":{"failureReason":"UpdateError","failureMessage":"disk died"}}`)
	w.Eventually(func() any { w.fresh(failed); return failed.Status.Deprecated.V1Beta1.FailureMessage }).ShouldNot(BeNil()) //nolint:staticcheck // It is what providers set.
	w.Annotate(updating, clusterv1.UpdateInProgressAnnotation, "")
	const hook = clusterv1.PreTerminateDeleteHookAnnotationPrefix + "/test"
	w.Annotate(deleting, hook, "")
	w.Must(w.delete(deleting))

	pool.Scale(7)
	w.expectUntouched(nodeless, marked, notReady, failed, updating, older, newer)
	w.Unannotate(deleting, hook)
	order := []*clusterv1.Machine{deleting, nodeless, marked, notReady, failed, updating, newer}
	for i, m := range order {
		pool.Scale(7 - i)
		w.expectGone(m)
	}

	w.expectLeft(pool, older)
	w.Expect(w.deleted()).To(Equal(names(order)))
	w.Eventually(w.events(pool.Object, "MachineChosen")).Should(ConsistOf(
		containing(nodeless.Name, "rule NoNode"), containing(marked.Name, "rule Marked"), containing(notReady.Name, "rule NotReady"),
		containing(failed.Name, "rule Failed"), containing(updating.Name, "rule Updating"), containing(newer.Name, "rule Newest")))
}

func TestOldestOrderReversesAge(t *testing.T) {
	w := parallel(t)
	pool := w.AddSet("a", 1, "oldest")
	w.Annotate(pool.Object, api.DeletePolicyAnnotation, " custom ")
	older := pool.Ready(1)[0]
	newer := pool.Grow(true)

	pool.Scale(1)

	w.expectLeft(pool, newer)
	w.Eventually(w.events(pool.Object, "MachineChosen")).Should(ConsistOf(containing(older.Name, "rule Oldest")))
}

// autoscalerRemoves does to m what the cluster autoscaler does before it lowers the replicas.
func (w *world) autoscalerRemoves(m *clusterv1.Machine) {
	w.Must(w.Workload.Patch(w.Ctx, w.node(m), sandbox.MergePatch(`{"spec":{"taints":[{"key":%q,"value":"1","effect":"NoSchedule"}]}}`, api.AutoscalerTaint)))
	w.Annotate(m, clusterv1.DeleteMachineAnnotation, time.Now().String())
}

func TestAutoscalersChoiceBeatsAProvisioningMachine(t *testing.T) {
	w := parallel(t)
	pool := w.AddSet("a", 1, "Custom")
	drained := pool.Ready(1)[0]
	provisioning := pool.Grow(false)

	w.autoscalerRemoves(drained)
	pool.Scale(1)

	w.expectLeft(pool, provisioning)
}

func TestScalingDuringALongDrainTakesExactlyTheSurplus(t *testing.T) {
	w := parallel(t)
	pool := w.AddSet("a", 4, "Custom")
	m := pool.Ready(4)
	for _, each := range m {
		w.AddPod("slow-"+each.Name, each, sandbox.Annotated(sim.StopTime, "1h"))
	}
	leaving := func() []string { return going(pool.Machines()) }
	pool.Scale(3)
	w.Eventually(leaving).Should(HaveLen(1))
	first := leaving()

	pool.Scale(2)
	w.Eventually(leaving).Should(And(HaveLen(2), ContainElements(first)))
	pool.Scale(3)

	w.Eventually(leaving).Should(Equal(first))
	w.Consistently(leaving).Should(Equal(first))
	w.Expect(names(pool.Machines())).To(ConsistOf(names(m)))
}

// stallRollout starts a rollout whose first new Machine never joins, and returns that.
func (w *world) stallRollout(pool *sandbox.Pool) *clusterv1.Machine {
	old := names(pool.Machines())
	w.Patch(sim.Object("SimMachineTemplate", w.Name, pool.Object.GetName()), `{"spec":{"template":{"spec":{"neverJoins":true}}}}`)
	pool.RollOut()
	w.Eventually(pool.Machines).Should(HaveLen(len(old) + 1))
	return slices.DeleteFunc(pool.Machines(), func(m *clusterv1.Machine) bool { return slices.Contains(old, m.Name) })[0]
}

func TestUnusedMarkInARolloutIsReported(t *testing.T) {
	w := parallel(t)
	pool := w.AddDeployment("a", 3, "Custom")
	old := pool.Ready(3)
	fresh := w.stallRollout(pool)
	w.mark(fresh)
	w.SetReady(old[0], corev1.ConditionFalse)

	pool.Scale(2)

	w.expectLeft(pool, old[1], old[2], fresh)
	w.Eventually(w.events(fresh, "MarkNotUsed")).Should(ConsistOf(containing(fresh.Name, "was not used", "took the replicas")))
}

// Over a slow link, the scale command reaches the manager before its watch reports the Node.
func TestNodeThatHasJustFailedGoesFirst(t *testing.T) {
	w := parallel(t, linked)
	pool := w.AddSet("a", 1, "Custom")
	failed := pool.Ready(1)[0]
	healthy := pool.Grow(true)
	w.awaitCovered(failed, healthy)
	w.Link.Delay(time.Second)
	w.SetReady(failed, corev1.ConditionFalse)

	pool.Scale(1)

	chosen := w.events(pool.Object, "MachineChosen")
	w.Eventually(chosen).ShouldNot(BeEmpty())
	w.Link.Restore()
	w.Expect(chosen()).To(ConsistOf(containing(failed.Name, "NotReady")))
	w.expectLeft(pool, healthy)
}

func TestUnreachableClusterMakesNoMachineNotReady(t *testing.T) {
	w := parallel(t, linked)
	pool := w.AddSet("a", 2, "Custom")
	m := pool.Ready(2)
	joined, newest, nodeless := pool.Grow(true), pool.Grow(true), pool.Grow(false)
	w.Link.Cut()
	// Core writes this after five minutes. The oldest Machine gets it first, which would make it look worse.
	w.fresh(m[0])
	patch := client.MergeFrom(m[0].DeepCopy())
	for i, c := range m[0].Status.Conditions {
		if c.Type == clusterv1.MachineNodeReadyCondition || c.Type == clusterv1.MachineNodeHealthyCondition {
			m[0].Status.Conditions[i].Status, m[0].Status.Conditions[i].Reason = "Unknown", clusterv1.MachineNodeConnectionDownReason
		}
	}
	w.Must(w.Management.Status().Patch(w.Ctx, m[0], patch))

	pool.Scale(2)

	w.Eventually(w.setReport(pool)).Should(containing(api.ReasonEvidenceMissing, "3 more Machines", "cannot be read"))
	w.mark(joined)
	w.Eventually(func() bool { return w.fresh(joined) && joined.DeletionTimestamp == nil }).Should(BeFalse(), "a marked Machine with a nodeRef should go")
	w.mark(nodeless)
	w.Eventually(w.setReport(pool)).Should(containing(nodeless.Name, "as after a move or a restore", "it is marked"))
	w.expectUntouched(m[0], m[1], newest, nodeless)
	w.Must(w.delete(nodeless))
	w.expectGone(nodeless)
	w.Link.Restore()
	w.expectLeft(pool, m...)
}
