package e2e

import (
	"cmp"
	"fmt"
	"slices"
	"testing"
	"time"

	. "github.com/onsi/gomega"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capi-scaledown/capi-scaledown/api"
	"github.com/capi-scaledown/capi-scaledown/e2e/sandbox"
	"github.com/capi-scaledown/capi-scaledown/e2e/sandbox/sim"
	"github.com/capi-scaledown/capi-scaledown/machine"
)

// This file sorts last, so the two minutes of its last test pass beside the parallel tests, with no further restart.

func TestLeaderDrainsItsOwnMachine(t *testing.T) {
	w := serial(t)
	pool, m := w.victim()
	leader := w.Leader(w.Ctx)
	t.Cleanup(func() { w.Must(w.StartManagers(w.Ctx)) })
	pod := w.AddPod("leader", m, sandbox.Annotated(sim.StopTime, "3s"))
	w.AddDrainRule("later", clusterv1.MachineDrainRuleDrainConfig{Behavior: "Drain", Order: new(int32(1))})
	w.AddPod("later", m)
	w.AwaitPods(2)

	pool.Scale(0)
	w.Eventually(func() bool {
		w.Must(w.Workload.Get(w.Ctx, client.ObjectKeyFromObject(pod), pod))
		return pod.DeletionTimestamp != nil
	}).WithPolling(20 * time.Millisecond).Should(BeTrue())
	leader.Stop()
	w.Expect(w.evictions("later")).To(BeEmpty(), "the leader should leave work undone")

	w.expectGone(m)
	w.Expect(w.evictions("later")).To(ConsistOf(HaveField("UserAgent", api.Owner)))
	w.Expect(w.Leader(w.Ctx)).NotTo(Or(BeNil(), BeIdenticalTo(leader)))
}

// Each set is held up at another step. Then the leader dies, and what held them goes.
func TestLeaderDiesAtEachStep(t *testing.T) {
	w := serial(t)
	w.addPolicy("spares", `{undoWindow: 20s}`)
	pools, machines := map[string]*sandbox.Pool{}, map[string]*clusterv1.Machine{}
	going, returning := []string{"cordon", "evict", "detach", "wait", "delete"}, []string{"withdraw", "uncordon", "unseen"}
	for _, step := range slices.Concat(going, returning) {
		pools[step] = w.AddSet(step, 1, cmp.Or(map[string]string{"wait": "spares"}[step], "Custom"))
	}
	for step, pool := range pools {
		machines[step] = pool.Ready(1)[0]
	}
	w.pin(machines["withdraw"], machines["uncordon"], machines["unseen"])
	attachment := w.AddAttachment(w.Name, machines["detach"])
	lifts := []func(){w.pin(machines["evict"]), func() { w.Must(w.Workload.Delete(w.Ctx, attachment)) }, w.obstruct(t, w.deleteOf(machines["delete"], "!request.dryRun"))}
	for _, step := range slices.Concat(going[1:], returning) {
		pools[step].Scale(0)
	}
	for _, step := range slices.Concat(going[1:], returning) {
		w.awaitLeaving(pools[step], 1)
	}
	w.Eventually(w.setReport(pools["wait"])).Should(HavePrefix(api.ReasonUndoWindow))
	w.Eventually(w.setReport(pools["delete"])).Should(HavePrefix(api.ReasonDeleteFailed))
	lifts = append(lifts, w.obstruct(t, w.cordonOf(machines["cordon"])), w.obstruct(t, w.cordonOf(machines["uncordon"])),
		w.obstruct(t, w.editOf(machines["withdraw"], fmt.Sprintf("!(%q in object.metadata.annotations)", api.LeavingAnnotation))))
	pools["cordon"].Scale(0)
	pools["uncordon"].Scale(1)
	pools["withdraw"].Scale(1)
	w.Eventually(w.annotations(machines["cordon"])).Should(HaveKey(api.LeavingAnnotation))
	w.Eventually(w.annotations(machines["uncordon"])).ShouldNot(HaveKey(api.LeavingAnnotation))
	w.Expect(w.deleted()).To(BeEmpty())

	w.Leader(w.Ctx).Kill()
	pools["unseen"].Scale(1)
	for _, lift := range lifts {
		lift()
	}
	w.Must(w.StartManagers(w.Ctx))

	for _, step := range going {
		w.expectGone(machines[step])
	}
	for _, step := range returning {
		w.expectInService(machines[step])
		w.awaitCovered(machines[step])
	}
	w.Expect(w.deleted()).To(HaveLen(len(going)))
}

func TestDrainTimeoutCountsAcrossARestart(t *testing.T) {
	w := serial(t)
	pool, m := w.victim()
	w.Patch(pool.Object, `{"spec":{"template":{"spec":{"deletion":{"nodeDrainTimeoutSeconds":120}}}}}`)
	w.AddPod("db", m)
	w.AddPod("web", m)
	w.AwaitPods(2)
	w.AddBudget("guard", "db", 1)
	pool.Scale(0)
	w.Eventually(w.drainReport(m)).Should(containing(api.ReasonDrainStuck, "1 of 2 Pods moved"))
	began := machine.Leaving(m).Start

	w.StopManagers()
	w.Must(w.StartManagers(w.Ctx))
	t.Parallel()

	w.Eventually(w.fresh).WithArguments(m).WithTimeout(3 * time.Minute).Should(BeFalse())
	w.Eventually(w.events(m, "DrainTimedOut")).Should(ConsistOf(ContainSubstring("1 of 2 Pods moved")))
	requests := slices.DeleteFunc(w.managerRequests("delete", "machines"), dryRun)
	// Counting from the restart would add the ten seconds until the drain was stuck, and more.
	w.Expect(requests[0].RequestReceivedTimestamp.Sub(began)).To(And(BeNumerically(">=", 2*time.Minute), BeNumerically("<", 2*time.Minute+10*time.Second)))
}
