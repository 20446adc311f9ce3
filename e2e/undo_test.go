package e2e

import (
	"fmt"
	"math/rand/v2"
	"regexp"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/cluster-api/util/conditions"

	"github.com/capi-scaledown/capi-scaledown/api"
	"github.com/capi-scaledown/capi-scaledown/e2e/sandbox"
	"github.com/capi-scaledown/capi-scaledown/e2e/sandbox/sim"
)

// pin gives each Machine a Pod that no drain can move, and returns what frees them all.
func (w *world) pin(machines ...*clusterv1.Machine) (free func()) {
	app, before := "pinned-"+machines[0].Name, len(w.Pods())
	for _, m := range machines {
		w.AddPod("on-"+m.Name, m, sandbox.Labelled("app", app))
	}
	w.AwaitPods(before + len(machines))
	guard := w.AddBudget(app, app, len(machines))
	return func() { w.Must(w.Workload.Delete(w.Ctx, guard)) }
}

// traces names all that a departure has left on the Machines and their Nodes.
func (w *world) traces(machines ...*clusterv1.Machine) []string {
	var found []string
	for _, m := range machines {
		if !w.fresh(m) || m.DeletionTimestamp != nil {
			found = append(found, m.Name+" is deleted")
			continue
		}
		node := w.node(m)
		for _, trace := range regexp.MustCompile(`/(leaving|gave-up|pods-to-move|draining|queued)|exclude-[a-z-]+|unschedulable|ScaleDownDrained|disabled`).FindAllString(
			fmt.Sprint(m.Annotations, m.Status.Conditions, node.Annotations, node.Labels, node.Spec.Taints), -1) {
			found = append(found, m.Name+" has "+trace)
		}
		if node.Spec.Unschedulable {
			found = append(found, m.Name+" is cordoned")
		}
	}
	return found
}

func (w *world) expectInService(machines ...*clusterv1.Machine) {
	w.THelper()
	w.Eventually(func() []string { return w.traces(machines...) }).WithPolling(time.Second).Should(BeEmpty())
}

// awaitLeaving waits until n of the pool's Machines are cordoned, and splits them from the others.
func (w *world) awaitLeaving(pool *sandbox.Pool, n int) (leaving, others []*clusterv1.Machine) {
	w.THelper()
	w.Eventually(func() []string {
		leaving, others = nil, nil
		for _, m := range pool.Machines() {
			if m.Annotations[api.LeavingAnnotation] != "" && w.node(m).Spec.Unschedulable {
				leaving = append(leaving, m)
			} else {
				others = append(others, m)
			}
		}
		return names(leaving)
	}).Should(HaveLen(n))
	return leaving, others
}

var poolsToUndo = map[string]func(w *world, replicas int32, policy string) *sandbox.Pool{
	"MachineSet": func(w *world, replicas int32, policy string) *sandbox.Pool { return w.AddSet("a", replicas, policy) },
	"MachineDeployment": func(w *world, replicas int32, policy string) *sandbox.Pool {
		return w.AddDeployment("a", replicas, policy)
	},
	"no surge": func(w *world, replicas int32, policy string) *sandbox.Pool {
		pool := w.AddDeployment("a", replicas, policy)
		w.Patch(pool.Object, `{"spec":{"rollout":{"strategy":{"rollingUpdate":{"maxSurge":0,"maxUnavailable":1}}}}}`)
		return pool
	},
}

func forEachKindOfPool(t *testing.T, test func(t *testing.T, w *world, add func(replicas int32, policy string) *sandbox.Pool)) {
	t.Parallel()
	for name, add := range poolsToUndo {
		t.Run(name, func(t *testing.T) {
			w := parallel(t)
			test(t, w, func(replicas int32, policy string) *sandbox.Pool { return add(w, replicas, policy) })
		})
	}
}

func TestScaleUpTakesAScaleDownBack(t *testing.T) {
	forEachKindOfPool(t, func(_ *testing.T, w *world, add func(int32, string) *sandbox.Pool) {
		pool := add(4, "Custom")
		m := pool.Ready(4)
		free := w.pin(m...)
		pool.Scale(1)
		w.awaitLeaving(pool, 3)

		pool.Scale(3)
		_, others := w.awaitLeaving(pool, 1)
		w.expectInService(others...)
		pool.Scale(4)
		w.expectInService(m...)

		w.awaitCovered(m...)
		w.Eventually(w.events(setOf(m[0]), "MachineReturned")).Should(HaveLen(3))
		free()
		pool.Scale(1)
		w.Expect(names(m)).To(ContainElements(names(pool.Ready(1))))
		w.Expect(w.deleted()).To(HaveLen(3))
	})
}

func TestPartialScaleUpKeepsItsMachinesFromCore(t *testing.T) {
	forEachKindOfPool(t, func(_ *testing.T, w *world, add func(int32, string) *sandbox.Pool) {
		pool := add(4, "Custom")
		free := w.pin(pool.Ready(4)...)
		pool.Scale(1)
		w.awaitLeaving(pool, 3)
		pool.Scale(3)
		_, others := w.awaitLeaving(pool, 1)

		free()

		w.expectLeft(pool, others...)
		w.Eventually(w.condition(setOf(others[0]), api.ScaleDownCondition)).Should(Or(HavePrefix(api.ReasonSettled), HavePrefix(api.ReasonKeptForDeployment)))
	})
}

func TestPreserveDeathAndOptOutWithdraw(t *testing.T) {
	forEachKindOfPool(t, func(_ *testing.T, w *world, add func(int32, string) *sandbox.Pool) {
		pool := add(4, "Custom")
		free := w.pin(pool.Ready(4)...)
		pool.Scale(3)
		first, _ := w.awaitLeaving(pool, 1)

		w.preserve(first[0])
		w.Eventually(func() bool { return w.node(first[0]).Spec.Unschedulable }).Should(BeFalse())
		second, others := w.awaitLeaving(pool, 1)
		w.Expect(second[0].Name).NotTo(Equal(first[0].Name))
		w.Unannotate(first[0], api.PreserveInstanceAnnotation)
		w.expectInService(others...)

		dead := others[0]
		w.SetReady(dead, corev1.ConditionFalse)
		w.expectInService(second...)
		w.Eventually(w.deleted).Should(ConsistOf(dead.Name))

		pool.Scale(2)
		third, _ := w.awaitLeaving(pool, 1)
		w.Annotate(pool.Object, api.DeletePolicyAnnotation, api.NoPolicy)
		w.Eventually(w.events(setOf(dead), "MachineReturned")).Should(ContainElement(containing(third[0].Name, "opted out")))
		free()
		w.expectInService(pool.Ready(2)...)
	})
}

func TestUndoLeavesWhatOthersDid(t *testing.T) {
	w := parallel(t)
	pool, m := w.victim()
	w.pin(m)
	w.Must(w.Workload.Patch(w.Ctx, w.node(m), sandbox.MergePatch(`{"spec":{"unschedulable":true}}`)))
	pool.Scale(0)
	w.Eventually(w.drainReport(m)).ShouldNot(BeEmpty())
	w.Expect(w.mustPlugin("status")).To(ContainSubstring(m.Name))

	pool.Scale(1)

	w.Eventually(w.traces).WithArguments(m).Should(ConsistOf(ContainSubstring("unschedulable"), ContainSubstring("is cordoned")))
	w.Consistently(w.traces).WithArguments(m).Should(HaveLen(2))
}

func TestRefusedDeleteCordonsNothingAndBacksOff(t *testing.T) {
	w := parallel(t)
	pool := w.AddSet("a", 2, "Custom")
	m := pool.Ready(2)
	lift := []func(){w.obstruct(t, w.deleteOf(m[0], "true")), w.obstruct(t, w.deleteOf(m[1], "true"))}
	ours := func(verb, resource string) int { return len(w.managerRequests(verb, resource)) }
	before := ours("patch", "machinesets")

	pool.Scale(0)

	w.Eventually(w.setReport(pool)).Should(containing(api.ReasonDeleteFailed, "refused by an obstacle"))
	w.Consistently(func() []string { return w.traces(m...) }, 10*time.Second).Should(BeEmpty())
	w.Expect(ours("patch", "machinesets") - before).To(BeNumerically("<=", 4))
	w.Expect(ours("delete", "machines")).To(BeNumerically("<=", 2*8))
	w.Eventually(w.events(pool.Object, api.ReasonDeleteFailed)).Should(HaveLen(1))
	lift[0]()
	lift[1]()
	w.expectGone(m[0], m[1])
}

func TestVictimsThatWaitRepelPods(t *testing.T) {
	w := parallel(t)
	w.addPolicy("careful", `{maxDeleting: 1}`)
	pool := w.AddSet("a", 6, "careful")
	pool.Ready(6)
	w.AddApp("web", 30)
	w.AwaitPods(30)
	original := names(w.Pods())

	pool.Scale(3)

	w.expectInService(pool.Ready(3)...)
	w.Expect(w.evictions("")).To(And(Not(BeEmpty()), HaveEach(HaveField("ObjectRef.Name", BeElementOf(original)))))
}

func TestUndoWindowUndoesAMistake(t *testing.T) {
	w := parallel(t)
	w.addPolicy("spares", `{undoWindow: 1h}`)
	pool := w.AddDeployment("a", 50, "spares")
	m := pool.Ready(50)
	w.AddApp("web", 20)
	w.AwaitPods(20)
	report := w.condition(setOf(m[0]), api.ScaleDownCondition)

	pool.Scale(1)
	w.Eventually(report).Should(containing(api.ReasonUndoWindow, "Keeping 49 drained Machines"))
	pool.Scale(50)

	w.expectInService(m...)
	w.Expect(names(pool.Machines())).To(ConsistOf(names(m)))
	w.addPolicy("spares", `{undoWindow: 3s}`)
	pool.Scale(49)
	pool.Ready(49)
}

func TestGivingUpTriesEachMachineOnce(t *testing.T) {
	w := parallel(t)
	w.addPolicy("impatient", `{giveUpAfter: 10s}`) // An empty Node must drain within that, on a busy computer.
	pool := w.AddSet("a", 1, "impatient")
	oldest := pool.Ready(1)[0]
	middle, newest := pool.Grow(true), pool.Grow(true)
	free := w.pin(newest, oldest)

	pool.Scale(2)
	w.expectGone(middle)
	w.expectInService(newest)
	pool.Scale(1)

	w.Eventually(w.setReport(pool)).Should(containing(api.ReasonGaveUp, newest.Name+" is drained with no limit"))
	chosen := w.events(pool.Object, "MachineChosen")
	w.Eventually(chosen).Should(ContainElement(ContainSubstring(oldest.Name)))
	w.expectSteady(func() int { return len(chosen()) }, 12*time.Second)
	free()
	w.expectLeft(pool, oldest)
	w.expectInService(oldest)
}

func TestRolloutKeepsItsLimitsUnderAnyPolicy(t *testing.T) {
	w := parallel(t)
	w.addPolicy("slow", `{undoWindow: 1h, giveUpAfter: 1h, maxDeleting: 1}`)
	pool := w.AddDeployment("a", 3, "slow")
	old := pool.Ready(3)
	w.AddApp("web", 6, sandbox.Annotated(sim.StopTime, "3s"))
	w.AwaitPods(6)

	pool.RollOut()

	w.Eventually(func() []string {
		machines, usable := pool.Machines(), 0
		for _, m := range machines {
			// Core writes a Machine's conditions, which are what it counts, a moment before its nodeRef.
			if (m.Status.NodeRef.IsDefined() || conditions.IsTrue(m, clusterv1.MachineAvailableCondition)) && len(going([]*clusterv1.Machine{m})) == 0 {
				usable++
			}
		}
		w.Expect(usable).To(BeNumerically(">=", 3), "maxUnavailable is 0")
		w.Expect(len(machines)).To(BeNumerically("<=", 4), "maxSurge is 1")
		return names(machines)
	}).WithPolling(100 * time.Millisecond).WithTimeout(3 * time.Minute).ShouldNot(ContainElement(BeElementOf(names(old))))
	w.expectInService(pool.Ready(3)...)
}

// Five pools play some rounds each. The Nodes are empty, so the DELETE follows the choice within moments.
func TestScaleUpsRacingTheDelete(t *testing.T) {
	t.Parallel()
	var returned, replaced atomic.Int32
	t.Cleanup(func() {
		t.Logf("%d returned, %d were replaced", returned.Load(), replaced.Load())
		if *rounds >= 10 { // The delay needs some to find the moment.
			NewWithT(t).Expect([]int32{returned.Load(), replaced.Load()}).To(HaveEach(BeNumerically(">", 0)), "both should win at times")
		}
	})
	for seed := range uint64(5) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			w, random := parallel(t), rand.New(rand.NewPCG(seed, 3))
			pool := poolsToUndo[[]string{"MachineSet", "MachineDeployment"}[seed%2]](w, 2, "Custom")
			m, delay := pool.Ready(2), 200*time.Millisecond
			for range *rounds {
				pool.Scale(1)
				time.Sleep(time.Duration((0.7 + 0.6*random.Float64()) * float64(delay)))
				pool.Scale(2)

				before := names(m)
				w.Eventually(func() bool {
					m = pool.Ready(2)
					return len(w.traces(m...)) == 0
				}).Should(BeTrue())
				// The delay homes in on the moment of the DELETE.
				if slices.Equal(names(m), before) {
					returned.Add(1)
					delay *= 2
				} else {
					replaced.Add(1)
					delay /= 2
				}
			}
			// A look from before the last scale-up may still choose a Machine, for a moment.
			w.Eventually(func() []string { return w.traces(pool.Ready(2)...) }).WithPolling(time.Second).MustPassRepeatedly(4).Should(BeEmpty())
		})
	}
}
