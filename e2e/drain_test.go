package e2e

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"testing"
	"time"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capi-scaledown/capi-scaledown/api"
	"github.com/capi-scaledown/capi-scaledown/e2e/sandbox"
	"github.com/capi-scaledown/capi-scaledown/e2e/sandbox/sim"
	"github.com/capi-scaledown/capi-scaledown/internal/budget"
)

// victim adds a covered set of one Machine.
func (w *world) victim() (*sandbox.Pool, *clusterv1.Machine) {
	pool := w.AddSet("a", 1, "Custom")
	m := pool.Ready(1)[0]
	w.awaitCovered(m)
	return pool, m
}

// leftOverFrom gives a Pod an owner that does not exist. As its API is gone too, the garbage collector leaves the Pod.
func leftOverFrom(kind, name string) sandbox.PodEdit {
	return func(pod *corev1.Pod) {
		pod.OwnerReferences = []metav1.OwnerReference{{APIVersion: "unserved.example/v1", Kind: kind, Name: name, UID: "gone", Controller: new(true)}}
	}
}

func (w *world) setUnready(pod *corev1.Pod) {
	w.Must(w.Workload.Status().Patch(w.Ctx, pod, sandbox.MergePatch(
		`{"metadata":{"annotations":{%q:"true"}},"status":{"conditions":[{"type":"Ready","status":"False"}]}}`, sim.Unready)))
}

func (w *world) complete(pod *corev1.Pod) {
	w.Must(w.Workload.Status().Patch(w.Ctx, pod, sandbox.MergePatch(`{"status":{"phase":"Succeeded"}}`)))
}

func TestSamePodsGoInTheSameOrderAsWithCore(t *testing.T) {
	t.Parallel()
	// Pods take three seconds to stop, so evictions that far apart are in different waves.
	groups := func(t *testing.T, order, agent string) {
		w := parallel(t)
		pool := w.AddSet("a", 1, order)
		m := pool.Ready(1)[0]
		for app, order := range map[string]int32{"first": -5, "last": 10} {
			w.AddDrainRule(app, clusterv1.MachineDrainRuleDrainConfig{Behavior: "Drain", Order: &order})
		}
		w.AddDrainRule("rule-skip", clusterv1.MachineDrainRuleDrainConfig{Behavior: "Skip"})
		w.AddDaemonSet("daemon")
		slow := sandbox.Annotated(sim.StopTime, "3s")
		for _, app := range []string{"first", "last", "plain", "rule-skip"} {
			w.AddPod(app, m, slow)
		}
		w.AddPod("label-skip", m, sandbox.Labelled(clusterv1.PodDrainLabel, "skip"))
		w.AddPod("mirror", m, sandbox.Annotated(corev1.MirrorPodAnnotationKey, "x"))
		w.AddPod("scratch", m, slow, func(pod *corev1.Pod) { pod.Spec.Volumes = []corev1.Volume{{Name: "tmp"}} })
		w.AddPod("orphan-daemon", m, slow, leftOverFrom("DaemonSet", "lost"))
		done := w.AddPod("done", m)
		w.AwaitPods(10)
		w.complete(done)

		pool.Scale(0)
		w.expectGone(m)

		var waves [][]string
		var last time.Time
		for _, e := range w.evictions("") {
			w.Expect(e.UserAgent).To(ContainSubstring(agent))
			if e.RequestReceivedTimestamp.Sub(last) >= 3*time.Second {
				waves, last = append(waves, nil), e.RequestReceivedTimestamp.Time
			}
			waves[len(waves)-1] = append(waves[len(waves)-1], e.ObjectRef.Name)
		}
		w.Expect(waves).To(HaveExactElements(ConsistOf("first"), ConsistOf("plain", "scratch", "orphan-daemon", "done"), ConsistOf("last")))
	}
	t.Run("core", func(t *testing.T) { groups(t, "Newest", "cluster-api") })
	t.Run("ours", func(t *testing.T) { groups(t, "Custom", api.Owner) })
}

func TestWideDrainKeepsItsBudgetAndMovesNoPodTwice(t *testing.T) {
	w := parallel(t)
	pool := w.AddSet("a", 8, "Custom")
	w.awaitCovered(pool.Ready(8)...)
	w.AddApp("guarded", 24)
	w.AddApp("free", 24)
	w.AwaitPods(48)
	w.AddBudget("guard", "guarded", 21)
	original, pods := w.Pods(), &corev1.PodList{}
	w.Must(w.Workload.List(w.Ctx, pods, client.InNamespace(w.Name)))
	ctx, cancel := context.WithCancel(w.Ctx)
	defer cancel()
	changes, err := w.Workload.Watch(ctx, pods, &client.ListOptions{Namespace: w.Name, Raw: &metav1.ListOptions{ResourceVersion: pods.ResourceVersion}})
	w.Must(err)
	fewest := make(chan int)
	go func() {
		healthy := map[string]bool{}
		note := func(pod *corev1.Pod, exists bool) {
			if delete(healthy, pod.Name); exists && pod.Labels["app"] == "guarded" && pod.DeletionTimestamp == nil && budget.Ready(pod) {
				healthy[pod.Name] = true
			}
		}
		for _, pod := range original {
			note(pod, true)
		}
		low := len(healthy)
		for change := range changes.ResultChan() {
			if pod, ok := change.Object.(*corev1.Pod); ok {
				note(pod, change.Type != watch.Deleted)
				low = min(low, len(healthy))
			}
		}
		fewest <- low
	}()

	pool.Scale(2)
	pool.Ready(2)
	cancel()

	w.Expect(<-fewest).To(Equal(21), "the budget should be used in full, and never exceeded")
	evicted, refused := map[string]bool{}, 0
	for _, e := range w.evictions("") {
		if e.ResponseStatus.Code < 300 {
			evicted[e.ObjectRef.Name] = true
		} else {
			refused++
		}
	}
	w.Expect(names(original)).To(ContainElements(slices.Collect(maps.Keys(evicted))), "no replacement should be evicted")
	w.Expect(refused).To(BeNumerically("<", len(evicted)), "Pods should wait for room, not ask for it")
}

func TestCompletedPodDoesNotBlock(t *testing.T) {
	w := parallel(t)
	pool, m := w.victim()
	job := w.AddPod("job", m, sandbox.Labelled(clusterv1.PodDrainLabel, "wait-completed"))
	w.AddDrainRule("after", clusterv1.MachineDrainRuleDrainConfig{Behavior: "Drain", Order: new(int32(1))})
	w.AddPod("after", m)
	w.AwaitPods(2)

	pool.Scale(0)
	w.Eventually(w.drainReport(m)).Should(containing("0 of 2 Pods moved", "/job: not evicted, but awaited", "/after: waiting its turn"))
	w.complete(job)

	w.expectGone(m)
	w.Expect(w.evictions("job")).To(BeEmpty())
	w.Expect(w.evictions("after")).To(HaveLen(1))
}

func TestVMStaysUntilVolumesDetach(t *testing.T) {
	w := parallel(t)
	pool := w.AddSet("a", 2, "Custom")
	m := pool.Ready(2)
	patient, hasty := m[0], m[1]
	var attachments []client.Object
	for i := range 10 {
		attachments = append(attachments, w.AddAttachment(fmt.Sprint(w.Name, "-disk-", i), patient))
	}
	// The volume of a Pod that the drain skips never detaches.
	w.AddVolume("logs", sandbox.OnHost(corev1.LabelTopologyZone, "a"))
	w.AddAttachment(w.Name+"-logs", patient)
	w.AddPod("agent", patient, sandbox.Labelled(clusterv1.PodDrainLabel, "skip"), mounting("logs"))
	w.AddPod("db", patient)
	w.AddAttachment(w.Name+"-stuck", hasty)

	pool.Scale(0)

	w.Eventually(w.drainReport(patient)).Should(containing("1 of 1 Pods moved", "10 volumes still attached", w.Name+"-disk-9"))
	for _, attachment := range attachments[1:] {
		w.Must(w.Workload.Delete(w.Ctx, attachment))
	}
	w.Eventually(w.drainReport(patient)).Should(containing("1 volume still attached"))
	w.Expect(w.Cloud.Exists(patient.Name) && w.Cloud.Exists(hasty.Name)).To(BeTrue())
	w.Must(w.Workload.Delete(w.Ctx, attachments[0]))
	w.expectGone(patient)

	w.Patch(pool.Object, `{"spec":{"template":{"spec":{"deletion":{"nodeVolumeDetachTimeoutSeconds":5}}}}}`)
	w.expectGone(hasty)
	w.Eventually(w.events(hasty, "DrainTimedOut")).Should(ConsistOf(ContainSubstring("nodeVolumeDetachTimeoutSeconds")))
}

func mounting(claim string) sandbox.PodEdit {
	return func(pod *corev1.Pod) {
		pod.Spec.Volumes = []corev1.Volume{{Name: claim,
			PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{ClaimName: claim}}}
	}
}

func TestExcludeAnnotationsAndUnreachableNodes(t *testing.T) {
	w := parallel(t)
	pool := w.AddSet("a", 2, "Custom")
	m := pool.Ready(2)
	excluded, dead := m[0], m[1]
	for _, each := range m {
		w.AddPod("on-"+each.Name, each, sandbox.Annotated(sim.StopTime, "1h"))
		w.AddAttachment(each.Name, each)
	}
	w.AwaitPods(2)
	w.Annotate(excluded, clusterv1.ExcludeNodeDrainingAnnotation, "")
	w.Annotate(excluded, clusterv1.ExcludeWaitForNodeVolumeDetachAnnotation, "")
	w.PowerOff(dead)
	w.SetReady(dead, corev1.ConditionUnknown)

	pool.Scale(0)

	w.expectGone(excluded, dead)
	w.Expect(w.evictions("on-" + excluded.Name)).To(BeEmpty())
}

func TestOtherHooksComeFirst(t *testing.T) {
	w := parallel(t)
	pool := w.AddSet("a", 2, "Custom")
	m := pool.Ready(2)
	const hook = clusterv1.PreDrainDeleteHookAnnotationPrefix + "/backup"
	for _, each := range m {
		w.AddPod("on-"+each.Name, each)
		w.Annotate(each, hook, "")
	}

	pool.Scale(0)

	w.Eventually(w.drainReport(m[0])).Should(containing(api.ReasonWaitingForHooks, hook, api.DrainFirstAnnotation))
	w.Consistently(w.podsOn(m[0])).Should(HaveLen(1))
	w.Expect(w.node(m[0]).Spec.Unschedulable).To(BeFalse())
	w.Unannotate(m[0], hook)
	w.expectGone(m[0])

	w.Annotate(m[1], api.DrainFirstAnnotation, "True")
	w.Eventually(w.annotations(m[1])).Should(And(HaveKey(hook), Not(HaveKey(api.DrainHook))))
	w.Expect(w.podsOn(m[1])()).To(BeEmpty())
}

func TestOptingOutInMidDrainHandsOverToCore(t *testing.T) {
	w := parallel(t)
	pool, m := w.victim()
	w.AddPod("db", m)
	w.AwaitPods(1)
	guard := w.AddBudget("guard", "db", 1)
	w.mark(m)
	pool.Scale(0)
	w.Eventually(w.drainReport(m)).Should(ContainSubstring("disruption budget guard"))

	w.Annotate(pool.Object, api.DeletePolicyAnnotation, api.NoPolicy)

	w.Eventually(w.condition(m, clusterv1.MachineDeletingCondition)).Should(HavePrefix(clusterv1.MachineDeletingDrainingNodeReason))
	w.Eventually(w.drainReport(m)).Should(BeEmpty())
	w.Expect(m.Annotations).NotTo(HaveKey(api.DrainHook))
	w.Expect(m.Labels).NotTo(HaveKey(api.CoveredLabel))
	w.Must(w.Workload.Delete(w.Ctx, guard))
	w.expectGone(m)
	evictions := w.evictions("db")
	w.Expect(evictions[len(evictions)-1].UserAgent).To(ContainSubstring("cluster-api"))
}

func TestDrainResumesWhenTheClusterReturns(t *testing.T) {
	w := parallel(t, linked)
	_, m := w.victim()
	w.AddPod("web", m)
	w.Link.Cut()

	w.Must(w.delete(m))

	w.Eventually(w.drainReport(m)).Should(containing("cannot be seen", "gives an error"))
	w.Link.Restore()
	w.expectGone(m)
}
