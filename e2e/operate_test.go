package e2e

import (
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	. "github.com/onsi/gomega"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	utilyaml "sigs.k8s.io/cluster-api/util/yaml"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capi-scaledown/capi-scaledown/api"
	"github.com/capi-scaledown/capi-scaledown/e2e/sandbox/sim"
)

func (w *world) run(command *exec.Cmd) string {
	var stderr strings.Builder
	command.Stderr = &stderr
	out, err := command.Output()
	w.Expect(err).NotTo(HaveOccurred(), "%s%s", out, &stderr)
	return string(out)
}

func TestClusterctlRendersTheRelease(t *testing.T) {
	t.Parallel()
	w, dist := bare(t), t.TempDir()
	const image = "registry.example:5000/team/capi-scaledown:v0.2.0"
	w.run(exec.CommandContext(w.Ctx, filepath.Join(w.Root, "hack/release.sh"), "v0.2.0", image, dist))
	clusterctl, err := w.BuildStock(w.Ctx, io.Discard, "clusterctl", "cmd/clusterctl")
	w.Must(err)
	generate := exec.CommandContext(w.Ctx, clusterctl, "generate", "provider", "--addon", "capi-scaledown:v0.2.0", "--config", filepath.Join(dist, "clusterctl.yaml"))
	generate.Env = []string{"HOME=" + dist, "CLUSTERCTL_DISABLE_VERSIONCHECK=true"}

	objects, err := utilyaml.ToUnstructured([]byte(w.run(generate)))

	// The workload server has nothing of ours. Neither server has cert-manager's API.
	w.Must(err)
	deployment := &appsv1.Deployment{}
	for _, object := range slices.DeleteFunc(objects, func(o unstructured.Unstructured) bool { return o.GroupVersionKind().Group == "cert-manager.io" }) {
		options := []client.ApplyOption{client.FieldOwner("test"), client.ForceOwnership}
		if object.GetKind() != "Namespace" {
			options = append(options, client.DryRunAll)
		}
		w.Expect(object.GetLabels()).To(HaveKeyWithValue("cluster.x-k8s.io/provider", "addon-capi-scaledown"))
		w.Must(w.Workload.Apply(w.Ctx, client.ApplyConfigurationFromUnstructured(&object), options...))
		if object.GetKind() == "Deployment" {
			w.Must(runtime.DefaultUnstructuredConverter.FromUnstructured(object.Object, deployment))
		}
	}
	pod := &corev1.Pod{Namespace: deployment.Namespace, Name: "manager", Spec: deployment.Spec.Template.Spec}
	w.Expect(pod.Spec.Containers[0].Image).To(Equal(image))
	w.Expect(w.Workload.Create(w.Ctx, pod.DeepCopy(), client.DryRunAll)).To(Succeed())
	pod.Spec.SecurityContext = nil
	w.Expect(w.Workload.Create(w.Ctx, pod, client.DryRunAll)).To(refusedWith(`violates PodSecurity "restricted`))
	w.Expect(os.ReadFile(filepath.Join(dist, "monitoring.yaml"))).To(containing("kind: ServiceMonitor", "kind: PrometheusRule", "grafana_dashboard"))
}

func TestDoctorAndUninstallWithADeadManager(t *testing.T) {
	w := serial(t)
	w.addPolicy("mine", `{}`)
	pool := w.AddDeployment("a", 3, "mine")
	m := pool.Ready(3)
	draining, kept, data := m[0], m[1], m[2]
	w.mark(draining)
	w.preserve(kept)
	w.addLocalData("data", data)
	w.AddPod("db", draining)
	w.AwaitPods(1)
	other := w.AddSet("b", 1, "Custom")
	leaving := other.Ready(1)[0]
	w.pin(leaving)
	detached := []*corev1.Pod{w.addIrreplaceable("on-leaving", leaving), w.addIrreplaceable("on-deleting", draining)}
	other.Scale(0)
	w.awaitLeaving(other, 1)
	guard := w.AddBudget("guard", "db", 1)
	w.Expect(w.delete(w.AddMaster(sim.Spec{NeverJoins: true}))).To(Succeed()) // Leaves a quorum Lease.
	pool.Scale(2)
	w.Eventually(w.drainReport(draining)).ShouldNot(BeEmpty())
	w.awaitDetached(detached...)
	w.Eventually(w.nodeAnnotations(data)).Should(HaveKey(api.AutoscalerDisabledAnnotation))
	w.Expect(w.mustPlugin("doctor")).To(MatchRegexp(`Cluster API +ok +v1.*\nCore's user +ok.*\nLeader +ok.*\nWebhooks +ok.*\nCertificates +ok.*\nWorkload clusters +ok +1 of 1`))
	for _, manager := range w.Managers {
		manager.Kill()
	}
	t.Cleanup(func() {
		w.mustPlugin("uninstall", "--yes")
		w.expectGone(&corev1.Namespace{Name: api.Namespace})
		w.Must(w.InstallManager(w.Ctx))
	})
	w.Expect(errorOf(w.plugin("doctor"))).To(MatchError(MatchRegexp(`Webhooks +FAILED`)))
	w.Expect(errorOf(w.plugin("uninstall"))).To(refusedWith(kept.Name+": it is preserved", data.Name+": only its Node", "last master",
		"DeletePolicy "+w.Name+"/mine", "nothing was removed"))
	w.Expect(w.annotations(draining)()).To(HaveKey(api.DrainHook))

	other.Scale(1)

	w.mustPlugin("uninstall", "--yes")

	w.expectInService(leaving)
	w.expectPutBack(detached...)
	w.Must(w.Workload.Delete(w.Ctx, w.NewApp("on-deleting", 0)))
	w.Must(w.Workload.Delete(w.Ctx, guard))
	w.expectLeft(pool, kept, data)
	w.Eventually(func() []string {
		return regexp.MustCompile(`(?i).*(scale-?down|skip-remediation).*`).FindAllString(w.mustKubectl("get", "-A", "-o=name", "namespaces,crds,clusterroles,clusterrolebindings,leases,secrets,deployments,"+
			"validatingwebhookconfigurations,mutatingwebhookconfigurations,validatingadmissionpolicies,validatingadmissionpolicybindings")+
			w.mustKubectl("get", "-o=yaml", "--show-managed-fields", "clusters,machinedeployments,machinesets,machines,simmachines,simclusters")+
			fmt.Sprint(w.node(kept).Annotations, w.node(data).Annotations), -1)
	}).WithPolling(time.Second).Should(BeEmpty())
}
