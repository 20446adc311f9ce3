package e2e

import (
	"errors"
	"fmt"
	"os/exec"
	"slices"
	"strings"
	"testing"
	"time"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"github.com/capi-scaledown/capi-scaledown/api"
	"github.com/capi-scaledown/capi-scaledown/e2e/sandbox"
)

func requesting(name corev1.ResourceName, amount string) sandbox.PodEdit {
	return func(pod *corev1.Pod) {
		list := corev1.ResourceList{name: resource.MustParse(amount)}
		pod.Spec.Containers[0].Resources = corev1.ResourceRequirements{Requests: list, Limits: list}
	}
}

func (w *world) equip(m *clusterv1.Machine, name corev1.ResourceName, amount string) {
	w.Must(w.Workload.Status().Patch(w.Ctx, w.node(m), sandbox.MergePatch(`{"status":{"capacity":{%q:%q},"allocatable":{%[1]q:%[2]q}}}`, name, amount)))
}

// scaleWarnings polls what kubectl scale would print.
func (w *world) scaleWarnings(target string, replicas int) func() string {
	return w.rehearsal("scale", target, fmt.Sprint("--replicas=", replicas))
}

func (w *world) unscheduledPods() []string {
	return names(slices.DeleteFunc(w.Pods(), func(pod *corev1.Pod) bool { return pod.Spec.NodeName != "" }))
}

func TestVictimIsTheOnlyPlaceForAPod(t *testing.T) {
	t.Parallel()
	for reason, arrange := range map[string]func(*world, *clusterv1.Machine) sandbox.PodEdit{
		"example.com/gpu": func(w *world, m *clusterv1.Machine) sandbox.PodEdit {
			w.equip(m, "example.com/gpu", "1")
			return requesting("example.com/gpu", "1")
		},
		"CPU": func(w *world, m *clusterv1.Machine) sandbox.PodEdit {
			w.equip(m, corev1.ResourceCPU, "64")
			return requesting(corev1.ResourceCPU, "40")
		},
		"its volume": func(w *world, m *clusterv1.Machine) sandbox.PodEdit {
			w.Must(w.Workload.Patch(w.Ctx, w.node(m), sandbox.MergePatch(`{"metadata":{"labels":{%q:%q}}}`, corev1.LabelTopologyZone, w.Name)))
			w.AddVolume("zonal", sandbox.OnHost(corev1.LabelTopologyZone, w.Name))
			return func(pod *corev1.Pod) {
				pod.Spec.Volumes = []corev1.Volume{{Name: "v", PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{ClaimName: "zonal"}}}
			}
		},
	} {
		t.Run(reason, func(t *testing.T) {
			w := parallel(t)
			pool := w.AddSet("a", 2, "Custom")
			others, target := pool.Ready(2), "machineset/"+pool.Object.GetName()
			only := pool.Grow(true)
			w.AddApp("needy", 1, arrange(w, only))
			for i := range 4 {
				w.AddPod(fmt.Sprint("plain-", i), others[i%2]) // They make the others dearer to drain.
			}
			w.AwaitPods(5)
			named := containing(w.podsOn(only)()[0]+" has no place (0 of", reason)

			out, err := w.plugin("plan", target, "--replicas=2", "--fail-on=stranded")
			w.Expect(out).To(named)
			exit, _ := errors.AsType[*exec.ExitError](err)
			w.Expect(exit.ExitCode()).To(Equal(2))
			w.Eventually(w.scaleWarnings(target, 2)).Should(And(named, containing("Warning: this scale-down strands 1 Pod", "kubectl scaledown plan")))

			w.Annotate(pool.Object, api.DeletePolicyAnnotation, "LeastDisruptive")
			w.Eventually(w.scaleWarnings(target, 2)).ShouldNot(ContainSubstring("Warning"))
			pool.Scale(2)
			w.Expect(names(pool.Ready(2))).To(ContainElement(only.Name))
			w.Expect(w.unscheduledPods()).To(BeEmpty())
			w.Expect(w.events(pool.Object, "PodsWillNotFit")()).To(BeEmpty())

			w.Annotate(pool.Object, api.DeletePolicyAnnotation, "Custom")
			pool.Scale(1)
			w.expectGone(only)
			w.Eventually(w.events(pool.Object, "PodsWillNotFit")).Should(ConsistOf(named))
			w.Expect(w.unscheduledPods()).To(HaveLen(1))
			w.Eventually(w.metric).WithArguments("stranded_pods_total").Should(Equal(1.0))
		})
	}
}

func TestRequireFitWaitsForRoom(t *testing.T) {
	w := parallel(t)
	w.addPolicy("fitting", "{requireFit: true}")
	pool := w.AddDeployment("a", 2, "fitting")
	machines := pool.Ready(2)
	w.AddApp("large", 2, requesting(corev1.ResourceCPU, "20"))
	w.AwaitPods(2)
	lowered := strings.Replace(w.mustKubectl("get", "machinedeployment", pool.Object.GetName(), "-o=json"), `"replicas": 2`, `"replicas": 1`, 1)
	lowered = strings.Replace(lowered, `"resourceVersion"`, `"selfLink"`, 1)
	w.Eventually(func() (string, error) {
		return w.apply(lowered, "--server-side", "--force-conflicts", "--dry-run=server")
	}).
		Should(containing("Warning: this scale-down cannot finish", "require-fit"))

	pool.Scale(1)

	set := &clusterv1.MachineSet{ObjectMeta: w.Meta(metav1.GetControllerOf(machines[0]).Name)}
	w.Eventually(w.condition(set, api.ScaleDownCondition)).Should(containing(api.ReasonPodsWouldNotFit, "has no place", "CPU", "To override"))
	w.expectUntouched(machines...)
	w.equip(machines[0], corev1.ResourceCPU, "40")
	w.expectLeft(pool, machines[0])
	w.AwaitPods(2)
}

// closedWindow opens in twelve hours.
func closedWindow() string {
	return fmt.Sprintf(`windows: [{schedule: "0 %d * * *", duration: 1h}]`, (time.Now().UTC().Hour()+12)%24)
}

func TestRolloutIsNotHeldByFitOrPace(t *testing.T) {
	w := parallel(t)
	w.addPolicy("strict", "{requireFit: true, interval: 1h, "+closedWindow()+"}")
	pool := w.AddDeployment("a", 2, "strict")
	old := pool.Ready(2)
	w.equip(old[0], "example.com/gpu", "1")
	w.AddApp("needy", 1, requesting("example.com/gpu", "1"))
	w.AwaitPods(1)

	pool.RollOut()

	w.expectGone(old[0], old[1])
}

func TestOnlyHealthyMachinesWaitForAWindow(t *testing.T) {
	w := parallel(t)
	_, err := w.apply(policyManifest("bad", `{windows: [{schedule: "0 22 * * *", duration: 8h, timeZone: Europe/Berln}]}`))
	w.Expect(err).To(refusedWith("spec.windows[0].timeZone", "Europe/Berln"))
	w.addPolicy("nights", "{"+closedWindow()+"}")
	pool := w.AddSet("a", 4, "nights")
	machines := pool.Ready(4)
	w.mark(machines[0])
	w.SetReady(machines[1], corev1.ConditionFalse)

	pool.Scale(1)

	w.expectLeft(pool, machines[2:]...)
	kolkata := time.FixedZone("", 11*1800)
	opens := time.Now().Add(80 * time.Second).Truncate(time.Minute).In(kolkata)
	w.addPolicy("nights", fmt.Sprintf(`{windows: [{schedule: "%d %d * * *", duration: 1h, timeZone: Asia/Kolkata}]}`, opens.Minute(), opens.Hour()))
	w.Eventually(w.setReport(pool)).Should(containing(api.ReasonOutsideWindow, "opens at "+opens.Format(time.RFC3339)))
	pool.Ready(1)
	w.Expect(w.starts()[2:]).To(ConsistOf(BeTemporally(">=", opens)))
}

// starts returns when the manager first asked, in a dry run or for good, to delete each Machine.
func (w *world) starts() (times []time.Time) {
	seen := map[string]bool{}
	for _, e := range w.managerRequests("delete", "machines") {
		if !seen[e.ObjectRef.Name] {
			seen[e.ObjectRef.Name], times = true, append(times, e.RequestReceivedTimestamp.Time)
		}
	}
	return times
}

func TestIntervalOutlastsTheManager(t *testing.T) {
	w := serial(t)
	const interval = 15 * time.Second
	w.addPolicy("slow", fmt.Sprintf("{interval: %s}", interval))
	pool := w.AddSet("a", 3, "slow")
	w.awaitCovered(pool.Ready(3)...)
	began := time.Now()

	pool.Scale(1)

	pool.Ready(2)
	w.Eventually(w.setReport(pool)).Should(containing(api.ReasonInterval, "ends at"))
	w.stopManagers(t)
	w.Expect(w.scaleWarnings("machineset/"+pool.Object.GetName(), 0)()).To(ContainSubstring("scaled"), "the warning's webhook refuses nothing while it is down")
	w.Must(w.StartManagers(w.Ctx))
	pool.Ready(1)
	w.Expect(w.starts()).To(HaveExactElements(BeTemporally("<", began.Add(interval)), BeTemporally(">=", began.Add(interval))))
}

func TestNodeThatKeepsAPodPendingGetsNoUndoWindow(t *testing.T) {
	w := parallel(t)
	w.addPolicy("undoable", "{undoWindow: 1h, drain: {replaceFirst: true}}")
	pool := w.AddSet("a", 2, "undoable")
	machines := pool.Ready(2)
	w.AddApp("even", 2, func(pod *corev1.Pod) {
		pod.Spec.TopologySpreadConstraints = []corev1.TopologySpreadConstraint{{
			MaxSkew: 1, TopologyKey: corev1.LabelHostname, WhenUnsatisfiable: corev1.DoNotSchedule, LabelSelector: &metav1.LabelSelector{MatchLabels: map[string]string{"app": "even"}},
		}}
	})
	w.AwaitPods(2)
	w.Expect(w.mustPlugin("plan", "machineset/"+pool.Object.GetName(), "--replicas=1")).To(ContainSubstring("Pending until the victims' Nodes are gone"))
	first := w.Pods()

	pool.Scale(1)

	left := pool.Ready(1)
	victim := machines[slices.IndexFunc(machines, func(m *clusterv1.Machine) bool { return m.Name != left[0].Name })]
	w.AwaitPods(2)
	w.Expect(w.evictions("even")).To(ConsistOf(HaveField("ObjectRef.Name", BeElementOf(names(first)))))
	w.Eventually(w.events(victim, "NotReplacedFirst")).Should(ContainElement(ContainSubstring("only once this Node is gone")))
}
