package e2e

import (
	"fmt"
	"strings"
	"testing"

	. "github.com/onsi/gomega"

	"github.com/capi-scaledown/capi-scaledown/api"
	"github.com/capi-scaledown/capi-scaledown/e2e/sandbox"
)

func TestServerSideApplyOptsInAndOut(t *testing.T) {
	t.Parallel()
	for _, k := range poolKinds {
		t.Run(k.kind+"/"+k.version, func(t *testing.T) {
			w := parallel(t)
			pool := k.add(w, 1, "Newest")
			m := pool.Ready(1)[0]
			sync := func(policy string, flags ...string) string {
				manifest := strings.Replace(k.manifest(pool, 1, policy), fmt.Sprintf(k.field, "")+",", "", 1)
				out, err := w.apply(manifest, append(flags, "--server-side", "--force-conflicts", "--field-manager=gitops")...)
				w.Must(err)
				return out
			}
			optedIn := HaveKeyWithValue(api.DeletePolicyAnnotation, "Custom")

			w.Expect(sync("Custom")).To(ContainSubstring("To opt out, take it out of the manifest"))
			w.awaitCovered(m)
			w.Eventually(func(g Gomega) { // Core may write the status in between.
				w.fresh(pool.Object)
				g.Expect(sync("Custom", "-o=jsonpath=version {.metadata.resourceVersion}.")).To(ContainSubstring("version %s.", pool.Object.GetResourceVersion()))
			}).Should(Succeed(), "a sync should change nothing")

			w.mustKubectl("patch", k.resource(), pool.Object.GetName(), "--type=merge", "-p", fmt.Sprintf(`{"spec":{%s}}`, fmt.Sprintf(k.field, "Oldest")))
			w.Expect(w.annotations(pool.Object)()).To(optedIn, "an edit of the field by hand does not opt out")
			w.Annotate(pool.Object, api.DeletePolicyAnnotation, api.NoPolicy)

			for _, without := range []string{"", "Newest", "Oldest"} {
				sync("Custom")
				w.Expect(w.annotations(pool.Object)()).To(optedIn)
				w.awaitCovered(m)
				sync(without)
				w.Expect(w.annotations(pool.Object)()).NotTo(HaveKey(api.DeletePolicyAnnotation), "with the order %q", without)
				w.Eventually(w.annotations(m)).ShouldNot(HaveKey(api.DrainHook))
			}

			w.Annotate(pool.Object, api.DeletePolicyAnnotation, "Custom")
			sync("Custom")
			sync("")
			w.Expect(w.annotations(pool.Object)()).To(optedIn, "a person's own annotation stays")

			pool = &sandbox.Pool{Fleet: w.Fleet, Object: w.NewSet("only-from-git", 1, "")}
			w.Expect(sync("Custom", "-o=jsonpath={.metadata.annotations}")).To(ContainSubstring(`delete-policy":"Custom"`))
			w.Expect(sync("", "-o=jsonpath={.metadata.annotations}")).NotTo(ContainSubstring("delete-policy"))
		})
	}
}

func TestAdmissionWarnings(t *testing.T) {
	w := parallel(t)
	w.Expect(w.apply("---\n" + policyManifest("mine", `{order: [{criterion: Marked}]}`))).To(And(containing("criterion NoNode", "criterion NotReady"), Not(ContainSubstring("criterion Marked"))))
	w.Expect(w.apply("---\n" + policyManifest("unused", `{}`))).NotTo(ContainSubstring("Warning"))
	pool := w.AddDeployment("a", 1, "mine")
	m := pool.Ready(1)[0]
	w.awaitCovered(m)

	w.Eventually(w.rehearsal("annotate", "machine", m.Name, api.Group+"/preserve=true")).Should(containing("Warning", api.Group+"/preserve is unknown", "preserve-instance"))
	w.Expect(w.mustKubectl("annotate", "machine", m.Name, api.DrainFirstAnnotation+"=true")).NotTo(ContainSubstring("Warning"))
	w.Eventually(w.rehearsal("patch", "machinedeployment", pool.Object.GetName(), "--type=merge",
		"-p", fmt.Sprintf(`{"spec":{"template":{"metadata":{"annotations":{"%s/drainfirst":"true"}}}}}`, api.Group))).Should(ContainSubstring("drainfirst is unknown"))

	w.Expect(w.mustKubectl("delete", "deletepolicy", "unused")).NotTo(ContainSubstring("Warning"))
	w.Eventually(w.rehearsal("delete", "deletepolicy", "mine")).Should(containing("Warning: DeletePolicy mine is in use", "MachineDeployment "+pool.Object.GetName()))
}

func TestViewAndEditMayUseThePlugin(t *testing.T) {
	w := parallel(t)
	w.addPolicy("mine", `{}`)
	pool := w.AddDeployment("a", 2, "mine")
	m := pool.Ready(2)
	for _, role := range []string{"view", "edit"} {
		w.mustKubectl("create", "rolebinding", role, "--clusterrole="+role, "--user="+role)
	}

	w.Eventually(func() error { return errorOf(w.plugin("status", "--as=view")) }).Should(Succeed())
	w.Expect(w.mustPlugin("plan", "md/"+pool.Object.GetName(), "--replicas=1", "--as=view", "--workload-kubeconfig", w.Workload.Kubeconfig)).To(ContainSubstring("Goes"))
	w.Expect(errorOf(w.plugin("preserve", m[0].Name, "--as=view"))).To(refusedWith("forbidden"))
	w.Eventually(func() error { return errorOf(w.plugin("preserve", m[0].Name, "--as=edit")) }).Should(Succeed())
	w.mustPlugin("release", m[0].Name, "--as=edit")
	w.mustKubectl("delete", "deletepolicy", "mine", "--as=edit")
}
