package e2e

import (
	"testing"
	"time"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capi-scaledown/capi-scaledown/api"
	"github.com/capi-scaledown/capi-scaledown/e2e/sandbox"
	"github.com/capi-scaledown/capi-scaledown/e2e/sandbox/sim"
)

func infraOf(m *clusterv1.Machine) client.Object {
	return sim.Object("SimMachine", m.Namespace, m.Name)
}

func (w *world) preserve(m *clusterv1.Machine) {
	w.Annotate(m, api.PreserveInstanceAnnotation, " True ")
}

func (w *world) nodeAnnotations(m *clusterv1.Machine) func() map[string]string {
	return func() map[string]string { return w.node(m).Annotations }
}

func TestPreservedVMSurvivesEverything(t *testing.T) {
	t.Parallel()
	// Each attack returns the object that goes, and the report that says why it has not.
	for name, attack := range map[string]func(*world, *sandbox.Pool, *clusterv1.Machine) (client.Object, func() string){
		"scale to zero": func(w *world, pool *sandbox.Pool, m *clusterv1.Machine) (client.Object, func() string) {
			pool.Scale(0)
			return m, w.condition(setOf(m), api.ScaleDownCondition)
		},
		"rollout": func(w *world, pool *sandbox.Pool, m *clusterv1.Machine) (client.Object, func() string) {
			pool.RollOut()
			return m, w.condition(setOf(m), api.ScaleDownCondition)
		},
		"remediation": func(w *world, pool *sandbox.Pool, m *clusterv1.Machine) (client.Object, func() string) {
			w.addHealthCheck(pool)
			w.SetReady(m, corev1.ConditionFalse)
			return m, func() string { return w.delete(m).Error() }
		},
		"set deletion": func(w *world, pool *sandbox.Pool, m *clusterv1.Machine) (client.Object, func() string) {
			w.Must(w.delete(pool.Object))
			return pool.Object, w.condition(setOf(m), api.ScaleDownCondition)
		},
		"Cluster deletion": func(w *world, _ *sandbox.Pool, _ *clusterv1.Machine) (client.Object, func() string) {
			w.Must(w.delete(w.Cluster))
			return w.Cluster, w.condition(w.Cluster, api.HeldCondition)
		},
		"namespace deletion": func(w *world, _ *sandbox.Pool, _ *clusterv1.Machine) (client.Object, func() string) {
			namespace := &corev1.Namespace{Name: w.Name}
			w.Must(w.delete(namespace))
			return namespace, func() string { return w.mustKubectl("get", "namespace", w.Name, "-o=jsonpath={.status.conditions}") }
		},
	} {
		t.Run(name, func(t *testing.T) {
			w := parallel(t)
			pool := w.AddDeployment("a", 2, "Custom")
			m := pool.Ready(2)[1]
			w.preserve(m)

			goes, report := attack(w, pool, m)

			w.Eventually(report).WithPolling(time.Second).Should(containing(m.Name+" is held by preserve-instance", api.PreserveInstanceAnnotation+"-"))
			w.expectUntouched(m)
			w.Expect(w.Cloud.Exists(m.Name)).To(BeTrue())
			w.Expect(w.fresh(sim.Object("SimCluster", w.Name, w.Name))).To(BeTrue())
			w.Unannotate(m, api.PreserveInstanceAnnotation)
			w.expectGone(goes)
			w.Expect(w.Cloud.Exists(m.Name)).To(BeFalse())
		})
	}
}

func setOf(m *clusterv1.Machine) *clusterv1.MachineSet {
	return &clusterv1.MachineSet{Namespace: m.Namespace, Name: metav1.GetControllerOf(m).Name}
}

func TestFailedVMIsPreservedUntilItExpires(t *testing.T) {
	w := parallel(t)
	pool := w.AddSet("a", 1, "Custom")
	healthy := pool.Ready(1)[0]
	failed := pool.Grow(false)
	until := time.Now().Add(25 * time.Second).Truncate(time.Second)
	w.Annotate(failed, api.PreserveInstanceAnnotation, until.Format(time.RFC3339))

	pool.Scale(1)
	w.expectGone(healthy)
	pool.Scale(0)

	w.expectGone(failed)
	w.Expect(w.starts()).To(HaveExactElements(BeTemporally("<", until), BeTemporally(">=", until)))
}

func TestMarkedAndPreservedMachineHoldsItsPlace(t *testing.T) {
	w := parallel(t)
	pool := w.AddSet("a", 2, "Custom")
	m := pool.Ready(2)
	w.preserve(m[0])
	w.mark(m[0])

	pool.Scale(1)

	w.Eventually(w.setReport(pool)).Should(containing(api.ReasonProtected, m[0].Name, "no other Machine goes in its place"))
	w.expectUntouched(m...)
	w.Annotate(m[0], api.PreserveInstanceAnnotation, "FALSE")
	w.expectLeft(pool, m[1])
}

// Such a label would refuse core's delete of the InfraMachine for ever.
func TestReleaseLeavesNoLabelOnTheInfraMachine(t *testing.T) {
	w := parallel(t)
	m := w.AddSet("a", 2, "Newest").Ready(2)
	interrupted, restored := m[0], m[1]
	labels := func() map[string]string {
		infra := infraOf(interrupted)
		w.fresh(infra)
		return infra.GetLabels()
	}
	w.obstruct(t, w.editOf(interrupted, `object.metadata.labels[?'`+api.PreservedLabel+`'].orValue('') == 'true'`))
	w.preserve(interrupted)
	w.Eventually(labels).Should(HaveKey(api.PreservedLabel))
	w.Patch(infraOf(restored), `{"metadata":{"labels":{%q:"true"}}}`, api.PreservedLabel)

	w.Unannotate(interrupted, api.PreserveInstanceAnnotation)
	w.Must(w.delete(restored))

	w.Eventually(labels).ShouldNot(HaveKey(api.PreservedLabel))
	w.expectGone(restored)
}

func TestPreserveRemovesOnlyWhatItAdded(t *testing.T) {
	w := parallel(t)
	m := w.AddSet("a", 2, "Newest").Ready(2)
	plain, own := m[0], m[1]
	w.Annotate(own, clusterv1.MachineSkipRemediationAnnotation, "mine")
	w.Must(w.Workload.Patch(w.Ctx, w.node(own), sandbox.MergePatch(`{"metadata":{"annotations":{%q:"true"}}}`, api.AutoscalerDisabledAnnotation)))

	w.Annotate(plain, api.PreserveInstanceAnnotation, "next tuesday")
	w.preserve(own)

	w.Expect(w.delete(infraOf(plain))).To(refusedWith("preserve-instance"))
	w.Expect(errorOf(w.kubectl("delete", "machines", "--all", "--wait=false"))).To(refusedWith(plain.Name, own.Name))
	w.Eventually(w.events(plain, "PreserveValueUnreadable")).Should(ConsistOf(ContainSubstring(`"next tuesday"`)))
	w.Eventually(w.annotations(plain)).Should(HaveKey(clusterv1.MachineSkipRemediationAnnotation))
	w.Eventually(w.nodeAnnotations(plain)).Should(HaveKeyWithValue(api.AutoscalerDisabledAnnotation, "true"))

	for _, each := range m {
		w.Unannotate(each, api.PreserveInstanceAnnotation)
		w.Eventually(w.annotations(each)).ShouldNot(HaveKey(api.TerminateHook))
	}
	w.Eventually(w.nodeAnnotations(plain)).ShouldNot(HaveKey(api.AutoscalerDisabledAnnotation))
	w.Expect(plain.Annotations).NotTo(HaveKey(clusterv1.MachineSkipRemediationAnnotation))
	w.Expect(own.Annotations).To(HaveKeyWithValue(clusterv1.MachineSkipRemediationAnnotation, "mine"))
	w.Expect(w.nodeAnnotations(own)()).To(HaveKey(api.AutoscalerDisabledAnnotation))
	w.Expect(w.delete(infraOf(plain), client.DryRunAll)).To(Succeed())
}

func TestPreservingAfterDeletionBegan(t *testing.T) {
	w := parallel(t)
	pool, m := w.victim()
	w.AddPod("db", m)
	w.AwaitPods(1)
	guard := w.AddBudget("guard", "db", 1)
	w.mark(m)
	pool.Scale(0)
	w.Eventually(w.drainReport(m)).ShouldNot(BeEmpty())

	w.preserve(m)
	w.Must(w.Workload.Delete(w.Ctx, guard))

	w.Eventually(w.condition(m, clusterv1.MachineDeletingCondition)).Should(ContainSubstring(api.TerminateHook))
	w.Eventually(w.setReport(pool)).Should(containing(m.Name, "preserve-instance"))
	w.Consistently(w.Cloud.Exists).WithArguments(m.Name).Should(BeTrue())
	w.Unannotate(m, api.PreserveInstanceAnnotation)
	w.expectGone(m)
}

func TestSetWithNoPolicySaysWhatHoldsIt(t *testing.T) {
	w := parallel(t)
	pool := w.AddSet("a", 1, "Newest")
	m := pool.Ready(1)[0]
	w.preserve(m)

	pool.Scale(0)

	w.Eventually(w.setReport(pool)).Should(containing("no delete policy", m.Name))
	w.expectUntouched(m)
	w.Unannotate(m, api.PreserveInstanceAnnotation)
	w.expectGone(m)
	w.Eventually(w.setReport(pool)).Should(BeEmpty())
}
