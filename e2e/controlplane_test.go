package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/cluster-api/util/conditions"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capi-scaledown/capi-scaledown/api"
	"github.com/capi-scaledown/capi-scaledown/e2e/sandbox"
	"github.com/capi-scaledown/capi-scaledown/e2e/sandbox/sim"
	"github.com/capi-scaledown/capi-scaledown/internal/retry"
	"github.com/capi-scaledown/capi-scaledown/machine/protect"
)

const kubeadmUser = "system:serviceaccount:capi-kubeadm-control-plane-system:capi-kubeadm-control-plane-manager"

// masters adds control-plane Machines until the world has n, and returns all.
func (w *world) masters(n int) []*clusterv1.Machine {
	all := []*clusterv1.Machine{w.master}
	for len(all) < n {
		all = append(all, w.AddMaster(sim.Spec{}))
	}
	w.AwaitNode(all...)
	return all
}

func (w *world) mayGo(m *clusterv1.Machine) error { return w.delete(m, client.DryRunAll) }

func (w *world) setEtcdHealth(m *clusterv1.Machine, status metav1.ConditionStatus) {
	w.Must(retry.OnRace(func() error {
		w.fresh(m)
		conditions.Set(m, metav1.Condition{Type: "EtcdMemberHealthy", Status: status, Reason: "Test"})
		return w.Management.Status().Update(w.Ctx, m)
	}))
}

func TestLastMasterStays(t *testing.T) {
	w := parallel(t)

	err := w.delete(w.master)

	w.Expect(err).To(refusedWith("last-master", "last control-plane Machine"))
	w.Expect(w.Management.DeleteAllOf(w.Ctx, &clusterv1.Machine{}, client.InNamespace(w.Name))).To(refusedWith("last-master"))
	_, override, _ := strings.Cut(err.Error(), "To override: kubectl ")
	w.mustKubectl(strings.Fields(override)...)
	w.Must(w.delete(w.master))
	w.expectGone(w.master)
}

func TestSoleMasterThatNeverInitialisedMayGo(t *testing.T) {
	t.Parallel()
	w := bare(t)
	m := w.AddMaster(sim.Spec{NeverJoins: true})
	w.Eventually(w.annotations(m)).Should(HaveKey(api.TerminateHook))
	w.Eventually(w.condition(w.Cluster, clusterv1.ClusterControlPlaneInitializedCondition)).Should(HavePrefix("NotInitialized"))
	w.Eventually(func() string { w.fresh(m); return m.Spec.ProviderID }).ShouldNot(BeEmpty())

	w.Eventually(w.delete).WithArguments(m).Should(Succeed(), "once each replica can read the Nodes")

	w.expectGone(m)
}

// Five Clusters play half the rounds each. The sandbox sends consecutive requests to different replicas.
func TestOfTwoDeletesAtOnceExactlyOnePasses(t *testing.T) {
	t.Parallel()
	for i := range 5 {
		t.Run(fmt.Sprint(i), func(t *testing.T) {
			w := parallel(t)
			m := w.masters(3)
			for round := range *rounds / 2 {
				errs := make([]error, 2)
				var wg sync.WaitGroup
				for i := range errs {
					wg.Go(func() { errs[i] = w.delete(m[i]) })
				}
				wg.Wait()
				w.Expect(errs).To(ConsistOf(BeNil(), refusedWith("etcd-quorum", "is leaving")), "round %d", round)

				gone := slices.Index(errs, nil)
				replacement := w.AddMaster(sim.Spec{})
				w.expectGone(m[gone])
				w.AwaitNode(replacement)
				m[gone] = replacement
			}
		})
	}
}

func TestOneMasterDown(t *testing.T) {
	w := parallel(t)
	m := w.masters(3)
	w.Expect(w.mayGo(m[0])).To(Succeed())
	w.Expect(w.mayGo(m[1])).To(Succeed(), "a dry run should reserve nothing")

	w.SetReady(m[2], corev1.ConditionFalse)

	w.Expect(w.delete(m[0])).To(refusedWith("etcd-quorum", "1 of the 2 members", m[2].Name+": unknown", api.AllowDeleteAnnotation))
	w.Expect(w.delete(m[1])).To(refusedWith("etcd-quorum"))
	w.Expect(w.delete(m[2])).To(Succeed())
	w.expectGone(m[2])
}

func TestNotReadyMastersMayStillVote(t *testing.T) {
	w := parallel(t)
	m := w.masters(3)
	for _, each := range m {
		w.SetReady(each, corev1.ConditionUnknown)
	}

	for _, each := range m {
		w.Expect(w.delete(each)).To(refusedWith("etcd-quorum", "0 of the 2 members", each.Name+": unknown"))
	}
}

// A move or a restore drops all status. Pausing the Machines keeps core from bringing theirs back.
func TestMastersWithNoStatusMayBeLive(t *testing.T) {
	w := parallel(t, linked)
	m := w.masters(3)
	for _, each := range m {
		w.Annotate(each, clusterv1.PausedAnnotation, "")
		w.Eventually(w.condition(each, clusterv1.PausedCondition)).Should(HavePrefix("Paused"))
		w.Must(w.Management.Status().Patch(w.Ctx, each, sandbox.MergePatch(`{"status":{"nodeRef":null}}`)))
	}
	w.SetReady(m[2], corev1.ConditionFalse)

	w.Expect(w.mayGo(m[0])).To(refusedWith("is held by"))
	w.Link.Cut()
	w.Must(w.Management.Status().Patch(w.Ctx, w.Cluster, sandbox.MergePatch(`{"status":null}`)))
	for _, each := range m {
		w.Expect(w.mayGo(each)).To(refusedWith("last-master", "not known to have joined", "their Nodes cannot be read"))
	}
}

func TestMastersInfraMachineStaysUntilItsMachineGoes(t *testing.T) {
	w := parallel(t)
	m := w.masters(3)

	w.Expect(w.delete(infraOf(m[0]))).To(refusedWith("delete the Machine instead", api.AllowDeleteAnnotation))
	w.Expect(w.deleteAs(k0smotron.user, infraOf(m[0]), client.DryRunAll)).To(Succeed())
	w.Annotate(m[1], api.AllowDeleteAnnotation, "true")
	w.Expect(w.delete(infraOf(m[1]), client.DryRunAll)).To(Succeed())

	w.Must(w.delete(m[0]))
	w.expectGone(m[0], infraOf(m[0]))
}

func TestThirdMasterThatNeverJoinedMayGo(t *testing.T) {
	w := parallel(t)
	m := w.masters(2)
	third := w.AddMaster(sim.Spec{NeverJoins: true})
	w.Eventually(func() string { w.fresh(third); return third.Spec.ProviderID }).ShouldNot(BeEmpty())

	w.Expect(w.delete(m[0])).To(refusedWith("has not joined yet"))
	w.Expect(w.delete(third)).To(Succeed())
	w.expectGone(third)
}

func TestEtcdConditionsOutrankNodes(t *testing.T) {
	w := parallel(t)
	m := w.masters(3)
	for _, each := range m {
		w.setEtcdHealth(each, metav1.ConditionUnknown)
	}
	w.Expect(w.mayGo(m[0])).To(refusedWith("0 of the 2 members"), "a failed inspection is not down")

	w.setEtcdHealth(m[0], metav1.ConditionTrue)
	w.setEtcdHealth(m[1], metav1.ConditionTrue)
	w.setEtcdHealth(m[2], metav1.ConditionFalse)
	w.Expect(w.mayGo(m[0])).To(refusedWith("1 of the 2 members"))
	w.Expect(w.mayGo(m[2])).To(Succeed())
}

// The guard namespace is shared by all Clusters of the workload server, so this test runs alone.
func TestEtcdGuardPods(t *testing.T) {
	w := serial(t)
	m := w.masters(3)
	guards := &sandbox.Fleet{Sandbox: w.Sandbox, Name: protect.EtcdGuardNamespace, Ctx: w.Ctx, Fail: w.Fleet.Fail}
	w.Must(w.Workload.Create(w.Ctx, &corev1.Namespace{Name: guards.Name}))
	var pods []*corev1.Pod
	for _, each := range m {
		pods = append(pods, guards.AddPod("etcd-guard-"+each.Name, each, sandbox.Labelled("app", "guard")))
	}
	guards.AwaitPods(3)
	guard := guards.AddBudget("etcd-guard-pdb", "guard", 3)
	t.Cleanup(func() { w.Must(w.Workload.Delete(w.Ctx, guard)) })
	w.Expect(w.mayGo(m[0])).To(refusedWith("etcd-guard-pdb allows no disruption"))

	w.Must(w.Workload.Patch(w.Ctx, guard, sandbox.MergePatch(`{"spec":{"minAvailable":2}}`)))
	w.Eventually(w.mayGo).WithArguments(m[0]).Should(Succeed())

	w.setUnready(pods[2])
	w.Expect(w.mayGo(m[0])).To(refusedWith(m[2].Name + ": down"))
	w.Expect(w.mayGo(m[2])).To(Succeed())
}

func TestControlPlaneRollouts(t *testing.T) {
	t.Parallel()
	for _, size := range []int{1, 3} {
		t.Run(fmt.Sprint(size), func(t *testing.T) {
			w := parallel(t)
			w.Annotate(w.Cluster, api.DeletePolicyAnnotation, "Custom")
			for _, old := range w.masters(size) {
				w.AwaitNode(w.AddMaster(sim.Spec{}))
				w.Must(w.delete(old))
				w.expectGone(old)
			}
			w.Must(w.delete(w.Cluster))
			w.expectGone(w.Cluster)
		})
	}
}

// The kubeadm control plane's user passes the webhook, which stands here for any DELETE that gets past it.
func TestSecondLineHoldsTheVM(t *testing.T) {
	w := parallel(t)
	m := w.masters(2)
	for _, each := range m {
		w.Eventually(w.annotations(each)).Should(HaveKey(api.TerminateHook))
	}

	w.Must(w.deleteAs(kubeadmUser, m[0]))
	w.Must(w.deleteAs(kubeadmUser, m[1]))

	var left []*clusterv1.Machine
	w.Eventually(func() int {
		left = slices.DeleteFunc(slices.Clone(m), func(each *clusterv1.Machine) bool { return !w.fresh(each) })
		return len(left)
	}).Should(Equal(1))
	w.Eventually(w.condition(left[0], api.HeldCondition)).Should(ContainSubstring("last-master"))
	w.Consistently(w.Cloud.Exists).WithArguments(left[0].Name).Should(BeTrue())
	w.Annotate(left[0], api.AllowDeleteAnnotation, "true")
	w.expectGone(left[0])
}

// The object is real, but no controller runs for it here.
func TestKubeadmControlPlaneWithExternalEtcd(t *testing.T) {
	t.Parallel()
	provider := &unstructured.Unstructured{}
	w := bare(t, func(w *world) {
		crd, err := os.ReadFile(filepath.Join(w.ClusterAPI.Dir, "controlplane/kubeadm/config/crd/bases/controlplane.cluster.x-k8s.io_kubeadmcontrolplanes.yaml"))
		w.Must(err)
		w.Expect(w.apply(string(crd), "--server-side")).Error().NotTo(HaveOccurred())
		w.mustKubectl("label", "crd", "kubeadmcontrolplanes.controlplane.cluster.x-k8s.io", "cluster.x-k8s.io/v1beta2=v1beta2")
		w.ControlPlaneRef = clusterv1.ContractVersionedObjectReference{APIGroup: "controlplane.cluster.x-k8s.io", Kind: "KubeadmControlPlane", Name: "cp"}
	})
	w.Must(provider.UnmarshalJSON(fmt.Appendf(nil, `{"apiVersion":"controlplane.cluster.x-k8s.io/v1beta2","kind":"KubeadmControlPlane",
		"metadata":{"namespace":%q,"name":"cp","finalizers":["example.com/hold"]},
		"spec":{"version":"v1.34.3","machineTemplate":{"spec":{"infrastructureRef":{"apiGroup":%q,"kind":"SimMachineTemplate","name":"cp"}}},
		"kubeadmConfigSpec":{"clusterConfiguration":{"etcd":{"external":{"endpoints":["https://etcd.example"],"caFile":"a","certFile":"b","keyFile":"c"}}}}}}`,
		w.Name, sim.Group)))
	w.Eventually(func() error { return w.Management.Create(w.Ctx, provider) }).Should(Succeed())
	w.Must(w.Management.Status().Patch(w.Ctx, provider, sandbox.MergePatch(`{"status":{"initialization":{"controlPlaneInitialized":true}}}`)))
	owned := func(m *clusterv1.Machine) {
		m.OwnerReferences = []metav1.OwnerReference{*metav1.NewControllerRef(provider, provider.GroupVersionKind())}
	}
	m := []*clusterv1.Machine{w.AddMaster(sim.Spec{}, owned), w.AddMaster(sim.Spec{}, owned)}
	w.AwaitNode(m...)
	for _, each := range m {
		w.Eventually(w.annotations(each)).ShouldNot(HaveKey(api.TerminateHook), "its rollouts should not need the manager")
	}
	w.SetReady(m[1], corev1.ConditionFalse)

	w.Must(w.delete(m[0]))
	w.expectGone(m[0])

	w.Expect(w.delete(m[1])).To(refusedWith("last-master"))

	// The provider's own hook waits for all others, so ours is in time for a DELETE that gets past the webhook.
	w.Annotate(m[1], providerHook, "")
	w.Must(w.deleteAs(kubeadmUser, m[1]))
	w.Eventually(w.condition(m[1], api.HeldCondition)).Should(ContainSubstring("last-master"))
	w.Unannotate(m[1], providerHook)
	w.Consistently(w.Cloud.Exists).WithArguments(m[1].Name).Should(BeTrue())
	w.Must(w.delete(provider))
	w.expectGone(m[1])
}
