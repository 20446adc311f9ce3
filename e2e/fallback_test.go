package e2e

import (
	"testing"

	. "github.com/onsi/gomega"
	admissionv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capi-scaledown/capi-scaledown/api"
	"github.com/capi-scaledown/capi-scaledown/e2e/sandbox"
)

func TestReplaceFirstFallsBackAndSaysWhy(t *testing.T) {
	w := parallel(t)
	pool, m := w.victim()
	w.Must(w.Workload.Patch(w.Ctx, &corev1.Namespace{Name: w.Name},
		sandbox.MergePatch(`{"metadata":{"annotations":{%q:"true"}}}`, api.ReplaceFirstAnnotation)))
	w.AddVolume("data", sandbox.OnHost(sandbox.FleetLabel, w.Name))
	scratch := corev1.ResourceList{corev1.ResourceEphemeralStorage: resource.MustParse("1")}
	for _, app := range []string{"recreate", "declines", "by-hash", "late"} {
		w.AddApp(app, 1, starting(map[string]string{"late": "15s"}[app]))
	}
	w.AddApp("disk", 1, mounting("data"))
	w.AddApp("pinned", 1, func(pod *corev1.Pod) { pod.Spec.NodeSelector[corev1.LabelHostname] = m.Name })
	w.AddApp("quota", 1, func(pod *corev1.Pod) { pod.Spec.NodeName, pod.Spec.Containers[0].Resources.Requests = m.Name, scratch })
	w.patchApp("recreate", `{"spec":{"strategy":{"type":"Recreate","rollingUpdate":null}}}`)
	w.patchApp("declines", `{"metadata":{"annotations":{%q:"false"}}}`, api.ReplaceFirstAnnotation)
	w.addSpare(7)
	w.patchApp("late", `{"spec":{"progressDeadlineSeconds":3}}`)
	w.Must(w.Workload.Create(w.Ctx, &corev1.Service{ObjectMeta: w.Meta("canary"), Spec: corev1.ServiceSpec{
		Selector: w.podsOf("by-hash")[0].Labels, ClusterIP: corev1.ClusterIPNone,
	}}))
	w.addFullQuota(scratch)

	pool.Scale(0)

	w.expectGone(m)
	w.Eventually(w.events(m, "NotReplacedFirst")).Should(ConsistOf(
		containing("/recreate-", "strategy Recreate"), containing("/by-hash-", "Service canary selects on pod-template-hash"),
		containing("/disk-", "its volume data"), containing("/pinned-", "cannot be placed", "nodes are available"),
		containing("/quota-", "cannot be created", "exceeded quota"), containing("/late-", "within 3s (progressDeadlineSeconds)")))
	w.Eventually(w.events(m, "PodPutBack")).Should(ConsistOf(ContainSubstring("/pinned-"), ContainSubstring("/quota-"), ContainSubstring("/late-")))
	w.Expect(w.evictions("declines")).To(HaveLen(1))
	w.Expect(w.detached()).To(BeEmpty())
}

// An error that passes is no reason to take an app down.
func TestReplaceFirstOutlastsAFailingPatch(t *testing.T) {
	w := parallel(t)
	pool, m := w.victim()
	w.AddApp("web", 1)
	w.patchApp("web", `{"metadata":{"annotations":{%q:"true"}}}`, api.ReplaceFirstAnnotation)
	w.addSpare(1)
	stop, pod := w.Serve("web", 1), w.podsOf("web")[0]
	down := &admissionv1.ValidatingWebhookConfiguration{Name: w.Name, Webhooks: []admissionv1.ValidatingWebhook{{
		Name: "down.example.com", ClientConfig: admissionv1.WebhookClientConfig{URL: new("https://" + sandbox.FreeAddress())},
		AdmissionReviewVersions: []string{"v1"}, SideEffects: new(admissionv1.SideEffectClassNone),
		NamespaceSelector: &metav1.LabelSelector{MatchLabels: map[string]string{corev1.LabelMetadataName: w.Name}},
		Rules: []admissionv1.RuleWithOperations{{
			Operations: []admissionv1.OperationType{admissionv1.Update},
			APIGroups:  []string{""}, APIVersions: []string{"v1"}, Resources: []string{"pods"},
		}},
	}}}
	w.Must(w.Workload.Create(w.Ctx, down))
	w.Eventually(w.Workload.Patch).WithArguments(w.Ctx, pod, touch, client.DryRunAll).Should(MatchError(ContainSubstring("failed calling webhook")))

	pool.Scale(0)

	w.Eventually(w.drainReport(m)).Should(containing(pod.Name, "failed calling webhook"))
	w.Expect(w.evictions("web")).To(BeEmpty())
	w.Must(w.Workload.Delete(w.Ctx, down))
	w.expectGone(m)
	w.Expect(stop().Outage()).To(BeZero())
}

// A budget over two Deployments forgets one while all its Pods are detached, and then shows room that it has not.
func TestBudgetThatMiscountsIsNotUsed(t *testing.T) {
	w := parallel(t)
	pool, m := w.victim()
	for _, name := range []string{"asks", "plain"} {
		w.AddApp(name, 1, sandbox.Labelled("app", "both"), sandbox.Labelled("part", name))
	}
	w.patchApp("asks", `{"metadata":{"annotations":{%q:"true"}}}`, api.ReplaceFirstAnnotation)
	w.AwaitPods(2)
	both := w.AllowDown("both", 0)
	w.addFullQuota(corev1.ResourceList{corev1.ResourcePods: resource.MustParse("2")})

	pool.Scale(0)

	w.Eventually(func() int32 {
		w.Must(w.Workload.Get(w.Ctx, client.ObjectKeyFromObject(both), both))
		return both.Status.DisruptionsAllowed
	}).Should(BeEquivalentTo(1))
	w.Eventually(w.events(m, "PodPutBack")).Should(HaveLen(1))
	w.Eventually(w.drainReport(m)).Should(containing("0 of 2 Pods moved", "cannot be replaced first", "exceeded quota"))
	w.Expect(w.podsOf("both")).To(HaveLen(2))
}
