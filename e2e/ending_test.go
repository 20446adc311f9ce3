package e2e

import (
	"encoding/json"
	"encoding/pem"
	"fmt"
	"net/http"
	"net/http/httptest"
	"slices"
	"testing"
	"time"

	. "github.com/onsi/gomega"
	admissionv1 "k8s.io/api/admission/v1"
	registrationv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	auditv1 "k8s.io/apiserver/pkg/apis/audit/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capi-scaledown/capi-scaledown/api"
	"github.com/capi-scaledown/capi-scaledown/e2e/sandbox"
	"github.com/capi-scaledown/capi-scaledown/e2e/sandbox/sim"
)

// evicted names the Pods with that prefix whose eviction has passed, in order.
func (w *world) evicted(prefix string) (pods []string) {
	for _, e := range w.evictions(prefix) {
		if e.ResponseStatus.Code < 300 {
			pods = append(pods, e.ObjectRef.Name)
		}
	}
	return pods
}

func preferring(m *clusterv1.Machine) sandbox.PodEdit {
	return func(pod *corev1.Pod) {
		pod.Spec.Affinity = &corev1.Affinity{NodeAffinity: &corev1.NodeAffinity{PreferredDuringSchedulingIgnoredDuringExecution: []corev1.PreferredSchedulingTerm{
			{Weight: 100, Preference: sandbox.OnHost(corev1.LabelHostname, m.Name)},
		}}}
	}
}

// clinging tolerates the cordon, and prefers m's Node.
func clinging(m *clusterv1.Machine) sandbox.PodEdit {
	return func(pod *corev1.Pod) {
		preferring(m)(pod)
		pod.Spec.Tolerations = []corev1.Toleration{{Key: corev1.TaintNodeUnschedulable, Operator: corev1.TolerationOpExists}}
	}
}

func TestPodThatKeepsReturning(t *testing.T) {
	w := parallel(t)
	pool, m := w.victims(2, "Custom")
	w.AddApp("free", 1, clinging(m[0]))
	w.AddApp("replaced", 1, clinging(m[0]))
	w.patchApp("replaced", `{"metadata":{"annotations":{%q:"true"}}}`, api.ReplaceFirstAnnotation)
	w.AddApp("guarded", 1, clinging(m[1]))
	w.addSpare(3)
	w.AllowDown("guarded", 1)

	pool.Scale(0)

	w.expectGone(m[0])
	w.Expect(w.evicted("free")).To(HaveLen(2))
	w.Expect(len(w.evicted("replaced"))).To(BeNumerically("<=", 2))
	w.Eventually(w.events(m[0], "PodLeftBehind")).Should(ConsistOf(containing("/free-", "toleration"), containing("/replaced-")))
	w.Eventually(w.drainReport(m[1])).Should(containing(api.ReasonDrainStuck, "on this Node again", "the next try is at", "remove its toleration"))
	w.Eventually(w.evicted).WithArguments("guarded").WithPolling(2 * time.Second).Should(HaveLen(3))
	w.Consistently(w.evicted).WithArguments("guarded").Should(HaveLen(3))
	tries := w.evictions("guarded")
	w.Expect(tries[len(tries)-1].RequestReceivedTimestamp.Sub(tries[0].RequestReceivedTimestamp.Time)).To(BeNumerically(">=", 30*time.Second))
}

func TestCriticalPodsGoLastAndAGracePeriodIsNotStuck(t *testing.T) {
	w := parallel(t)
	pool, m := w.victim()
	w.AddPod("agent", m, func(pod *corev1.Pod) { pod.Spec.PriorityClassName = "system-node-critical" })
	w.AddPod("client", m, sandbox.Annotated(sim.StopTime, "15s"))
	w.AwaitPods(2)

	pool.Scale(0)

	w.Eventually(w.drainReport(m)).Should(containing("/client: shutting down, within", "/agent: waiting its turn: critical Pods go last"))
	w.expectGone(m)
	w.Expect(w.events(m, api.ReasonDrainStuck)()).To(BeEmpty())
	w.Expect(w.evictions("agent")[0].RequestReceivedTimestamp.Sub(w.evictions("client")[0].RequestReceivedTimestamp.Time)).To(BeNumerically(">=", 15*time.Second))
}

func TestPodsOfANodeThatIsNotReadyStopBlocking(t *testing.T) {
	w := parallel(t)
	pool, m := w.victims(2, "Custom")
	for _, each := range m {
		w.AddPod("on-"+each.Name, each, sandbox.Annotated(sim.StopTime, "1h"), func(pod *corev1.Pod) { pod.Spec.TerminationGracePeriodSeconds = new(int64(2)) })
	}
	w.AwaitPods(2)
	w.SetReady(m[0], corev1.ConditionFalse)

	pool.Scale(0)

	w.Eventually(w.fresh).WithArguments(m[0]).WithTimeout(2 * time.Minute).Should(BeFalse())
	w.Expect(time.Since(w.evictions("on-" + m[0].Name)[0].RequestReceivedTimestamp.Time)).To(BeNumerically(">", time.Minute))
	w.Eventually(w.events(m[0], "PodLeftBehind")).Should(ConsistOf(ContainSubstring("not Ready")))
	w.Eventually(w.drainReport(m[1])).Should(containing(api.ReasonDrainStuck, "check the kubelet"), "a Ready Node's Pod is awaited")
}

// refuseEvictions has a webhook refuse the eviction of all Pods in pod's namespace, as an operator that moves them itself does.
func (w *world) refuseEvictions(t *testing.T, pod *corev1.Pod, message string) {
	server := httptest.NewTLSServer(http.HandlerFunc(func(out http.ResponseWriter, in *http.Request) {
		var review admissionv1.AdmissionReview
		if json.NewDecoder(in.Body).Decode(&review) == nil {
			review.Response = &admissionv1.AdmissionResponse{UID: review.Request.UID, Result: &metav1.Status{Code: http.StatusTooManyRequests, Message: message}}
			_ = json.NewEncoder(out).Encode(review)
		}
	}))
	t.Cleanup(server.Close)
	hook := &registrationv1.ValidatingWebhookConfiguration{Name: w.Name, Webhooks: []registrationv1.ValidatingWebhook{{
		Name: "operator.sim.example", SideEffects: new(registrationv1.SideEffectClassNone), AdmissionReviewVersions: []string{"v1"},
		ClientConfig:      registrationv1.WebhookClientConfig{URL: &server.URL, CABundle: pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw})},
		NamespaceSelector: &metav1.LabelSelector{MatchLabels: map[string]string{corev1.LabelMetadataName: w.Name}},
		Rules: []registrationv1.RuleWithOperations{{
			Operations: []registrationv1.OperationType{registrationv1.Create},
			APIGroups:  []string{""}, APIVersions: []string{"v1"}, Resources: []string{"pods/eviction"},
		}},
	}}}
	w.Must(w.Workload.Create(w.Ctx, hook))
	t.Cleanup(func() { w.Must(w.Workload.Delete(w.Ctx, hook)) })
	w.Eventually(func() error {
		eviction := fmt.Sprintf(`{"apiVersion":"policy/v1","kind":"Eviction","metadata":{"name":%q}}`, pod.Name)
		return errorOf(w.Workload.Kubectl(w.Ctx, eviction, "create", "-f", "-", "--raw", "/api/v1/namespaces/"+w.Name+"/pods/"+pod.Name+"/eviction?dryRun=All"))
	}).Should(refusedWith(message))
}

func TestOperatorIsAskedAtOnceAndQuoted(t *testing.T) {
	w := parallel(t)
	pool, m := w.victim()
	broker := w.AddPod("broker", m)
	w.AddPod("other", m)
	w.AwaitPods(2)
	w.AddBudget("broker", "broker", 1)
	w.refuseEvictions(t, broker, "the operator will move it")
	ours := func(pod string) []auditv1.Event {
		return slices.DeleteFunc(w.evictions(pod), func(e auditv1.Event) bool { return e.UserAgent != api.Owner })
	}

	pool.Scale(0)

	w.Eventually(w.drainReport(m)).Should(containing("/broker", "its eviction failed", "the operator will move it"))
	w.Eventually(ours).WithArguments("broker").WithPolling(2 * time.Second).Should(HaveLen(2))
	asked, others := ours("broker"), ours("other")
	w.Expect(asked[0].RequestReceivedTimestamp.Time).To(BeTemporally("~", others[0].RequestReceivedTimestamp.Time, 5*time.Second), "with the first eviction")
	w.Expect(asked[1].RequestReceivedTimestamp.Sub(asked[0].RequestReceivedTimestamp.Time)).To(BeNumerically("~", 20*time.Second, 5*time.Second))
}

func (w *world) setMinAvailable(budget client.Object, n int) {
	w.Must(w.Workload.Patch(w.Ctx, budget, sandbox.MergePatch(`{"spec":{"minAvailable":%d}}`, n)))
}

func TestOneMachineGetsTheRoomOfAllBudgets(t *testing.T) {
	w := parallel(t)
	pool, m := w.victims(2, "Custom")
	apps := []string{"a", "b", "c", "d"}
	for _, app := range apps {
		w.AddApp(app, 2, func(pod *corev1.Pod) {
			pod.Spec.Affinity = &corev1.Affinity{PodAntiAffinity: &corev1.PodAntiAffinity{RequiredDuringSchedulingIgnoredDuringExecution: []corev1.PodAffinityTerm{
				{TopologyKey: corev1.LabelHostname, LabelSelector: &metav1.LabelSelector{MatchLabels: map[string]string{"app": app}}},
			}}}
		})
	}
	w.AwaitPods(8)
	var budgets []client.Object
	for _, app := range apps {
		budgets = append(budgets, w.AddBudget(app, app, 2))
	}
	pool.Scale(0)
	for _, each := range m {
		w.Eventually(w.drainReport(each)).Should(ContainSubstring("0 of 4 Pods moved"))
	}

	for i, budget := range budgets {
		w.setMinAvailable(budget, 1)
		w.Eventually(w.evicted).WithArguments(apps[i]).Should(HaveLen(1))
	}

	w.Eventually(pool.Machines).Should(HaveLen(1))
	w.Eventually(w.drainReport(pool.Machines()[0])).Should(containing(api.ReasonDrainStuck, "0 of 4 Pods moved",
		"allows 0 disruptions; Pod a-", `is Pending: "0/`, "nodes are available", "add a Node that it fits on"))
}

func TestMachineClosestToDoneIsServedFirst(t *testing.T) {
	w := parallel(t)
	pool, m := w.victims(3, "Custom")
	for i, size := range []int{3, 1, 2} {
		for j := range size {
			w.AddPod(fmt.Sprint("of-", size, "-", j), m[i], sandbox.Labelled("app", "web"))
		}
	}
	w.AwaitPods(6)
	crashing := w.AddPod("crashing", w.master, sandbox.Labelled("app", "web"), sandbox.Annotated(sim.Unready, "true"))
	w.Must(w.Workload.Status().Patch(w.Ctx, crashing, sandbox.MergePatch(
		`{"status":{"containerStatuses":[{"name":"main","state":{"waiting":{"reason":"CrashLoopBackOff","message":"back-off 5m0s"}}}]}}`)))
	web := w.AddBudget("web", "web", 6)
	pool.Scale(0)
	for _, each := range m {
		w.Eventually(w.drainReport(each)).Should(ContainSubstring(`Pod crashing is in CrashLoopBackOff: "back-off 5m0s"; repair its container main`))
	}

	for gone := 1; gone <= 4; gone++ {
		w.setMinAvailable(web, 6-gone)
		w.Eventually(w.evicted).WithArguments("of").Should(HaveLen(gone))
	}

	w.Expect(w.evicted("of")).To(HaveExactElements("of-1-0", "of-2-0", "of-2-1", "of-3-0"))
}

func TestDoNotDisruptAndLoadBalancersAreAwaited(t *testing.T) {
	w := parallel(t)
	w.addPolicy("patient", `{"drain": {"waitForDoNotDisrupt": true, "loadBalancerDelay": "12s"}}`)
	pool, machines := w.victims(1, "patient")
	m := machines[0]
	timed := w.AddPod("timed", m, sandbox.Annotated(api.DoNotDisruptAnnotation, "4h"))
	job := w.AddPod("job", m, sandbox.Annotated(api.SafeToEvictAnnotation, "false"))
	w.AddPod("web", m)
	w.AwaitPods(3)
	labels := func() map[string]string { return w.node(m).Labels }

	pool.Scale(0)

	w.Eventually(w.drainReport(m)).Should(containing("1 of 3 Pods moved", "/timed: asks not to be disrupted until", "remove its annotation "+api.SafeToEvictAnnotation))
	w.Expect(w.evicted("")).To(ConsistOf("web"))
	w.Must(w.Workload.Status().Patch(w.Ctx, timed, sandbox.MergePatch(`{"status":{"startTime":%q}}`, time.Now().Add(-4*time.Hour).Format(time.RFC3339))))
	w.Eventually(w.podsOn(m)).Should(ConsistOf("job"))
	w.Expect(labels()).NotTo(HaveKey(corev1.LabelNodeExcludeBalancers))
	w.complete(job)
	w.Eventually(labels).Should(HaveKey(corev1.LabelNodeExcludeBalancers))

	pool.Scale(1)
	w.expectInService(m)
	w.Expect(labels()).NotTo(HaveKey(corev1.LabelNodeExcludeBalancers))

	ended := time.Now()
	pool.Scale(0)
	w.Eventually(w.Cloud.Exists).WithArguments(m.Name).Should(BeFalse())
	w.Expect(time.Since(ended)).To(BeNumerically(">=", 12*time.Second))
}
