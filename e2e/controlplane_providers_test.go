package e2e

import (
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capi-scaledown/capi-scaledown/api"
	"github.com/capi-scaledown/capi-scaledown/e2e/sandbox"
	"github.com/capi-scaledown/capi-scaledown/e2e/sandbox/sim"
	"github.com/capi-scaledown/capi-scaledown/machine"
)

// provider stands in for a control-plane provider whose controller does not run here. Tests send its requests.
type provider struct {
	group, kind, user string
	// hook is its own pre-terminate hook, at which it removes the etcd member.
	hook     string
	nodeless bool
}

const (
	controlPlaneGroup = "controlplane.cluster.x-k8s.io"
	providerHook      = clusterv1.PreTerminateDeleteHookAnnotationPrefix + "/cleanup"
)

var (
	rke2      = provider{controlPlaneGroup, "RKE2ControlPlane", "system:serviceaccount:rke2-control-plane-system:rke2-control-plane-manager", providerHook, false}
	k3s       = provider{controlPlaneGroup, "KThreesControlPlane", "system:serviceaccount:capi-k3s-control-plane-system:default", clusterv1.PreTerminateDeleteHookAnnotationPrefix, false}
	talos     = provider{controlPlaneGroup, "TalosControlPlane", "system:serviceaccount:cacppt-system:default", "", false}
	k0smotron = provider{controlPlaneGroup, "K0sControlPlane", "system:serviceaccount:k0smotron:k0smotron-controller-manager-control-plane", providerHook, true}
	rancher   = provider{"rke.cattle.io", "RKEControlPlane", "system:serviceaccount:cattle-system:rancher", providerHook, false}
	// The manager has no rights in the group of unheardOf.
	unheardOf = provider{"acme.example", "AcmeControlPlane", "system:serviceaccount:acme-system:operator", "", false}
)

// The roles let core read the kind, and give the provider's user what a control-plane controller has.
const providerManifest = `
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: %[3]s.%[1]s, labels: {cluster.x-k8s.io/v1beta2: v1beta2}}
spec:
  group: %[1]s
  names: {kind: %[2]s, plural: %[3]s}
  scope: Namespaced
  versions: [{name: v1beta2, served: true, storage: true, schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: %[3]s, labels: {cluster.x-k8s.io/aggregate-to-manager: "true"}}
rules:
  - {apiGroups: [%[1]s], resources: [%[3]s, %[3]s/status], verbs: ["*"]}
  - {apiGroups: [cluster.x-k8s.io], resources: [machines], verbs: ["*"]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: %[3]s}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: %[3]s}
subjects: [{kind: User, name: "%[4]s"}]
`

// provided is a Cluster whose control plane is a provider's.
type provided struct {
	*world
	provider
	object *unstructured.Unstructured
}

func (p provider) cluster(t *testing.T) *provided {
	object := &unstructured.Unstructured{}
	w := bare(t, func(w *world) {
		w.ControlPlaneRef = clusterv1.ContractVersionedObjectReference{APIGroup: p.group, Kind: p.kind, Name: "cp"}
		w.Must(errorOf(w.apply(fmt.Sprintf(providerManifest, p.group, p.kind, strings.ToLower(p.kind)+"s", p.user), "--server-side")))
		w.Must(w.Management.Create(w.Ctx, &corev1.Namespace{Name: w.Name}))
		w.Must(object.UnmarshalJSON(fmt.Appendf(nil, `{"apiVersion":"%s/v1beta2","kind":%q,"metadata":{"namespace":%q,"name":"cp"},
			"spec":{},"status":{"initialization":{"controlPlaneInitialized":true}}}`, p.group, p.kind, w.Name)))
		w.Eventually(func() error { return w.Management.Create(w.Ctx, object) }).Should(Succeed())
	})
	w.Eventually(func() bool { return w.fresh(w.Cluster) && machine.HasControlPlane(w.Cluster) }).Should(BeTrue())
	w.awaitConnection()
	return &provided{w, p, object}
}

// add adds n members, and waits until each is up.
func (w *provided) add(n int) []*clusterv1.Machine {
	members := make([]*clusterv1.Machine, n)
	for i := range members {
		members[i] = w.AddMaster(sim.Spec{NeverJoins: w.nodeless}, func(m *clusterv1.Machine) {
			m.OwnerReferences = []metav1.OwnerReference{*metav1.NewControllerRef(w.object, w.object.GroupVersionKind())}
			if w.hook != "" {
				m.Annotations = map[string]string{w.hook: ""}
			}
		})
	}
	for _, m := range members {
		w.Eventually(func() bool {
			return w.fresh(m) && m.Spec.ProviderID != "" && m.Status.NodeRef.IsDefined() != w.nodeless
		}).Should(BeTrue())
	}
	return members
}

// remove does what the provider does to be rid of members.
func (w *provided) remove(members ...*clusterv1.Machine) {
	w.THelper()
	for _, m := range members {
		w.mustKubectl("delete", "machine", m.Name, "--wait=false", "--as", w.user)
		if w.hook != "" {
			w.Eventually(w.condition(m, clusterv1.MachineDeletingCondition)).Should(ContainSubstring("PreTerminateHook"))
			w.Unannotate(m, w.hook)
		}
		w.expectGone(m)
	}
}

// Talos has removed the etcd member when it deletes the Machine, and does not ask twice.
func TestProvidersRollWhileTheManagerIsDown(t *testing.T) {
	providers := []provider{talos, rke2, k3s, k0smotron, rancher, unheardOf}
	var ready sync.WaitGroup
	ready.Add(len(providers))
	stop := sync.OnceFunc(box.StopManagers)
	t.Cleanup(func() { NewWithT(t).Expect(box.StartManagers(interrupted)).To(Succeed()) })
	var all sync.WaitGroup
	for _, p := range providers {
		all.Go(func() {
			t.Run(p.kind, func(t *testing.T) {
				done := sync.OnceFunc(ready.Done)
				defer done()
				w := p.cluster(t)
				old := w.add(1)[0]
				done()
				ready.Wait()
				stop()

				w.add(1)
				w.Expect(w.delete(old)).To(refusedWith("control-plane.scaledown"), "a person")
				w.remove(old)
			})
		})
	}
	all.Wait()
}

func TestTalosMayDeleteAPreservedMasterButNotItsVM(t *testing.T) {
	t.Parallel()
	w := talos.cluster(t)
	m := w.add(2)[0]
	w.preserve(m)
	w.Eventually(w.annotations(m)).Should(HaveKey(api.TerminateHook))

	w.Must(w.deleteAs(w.user, m))

	w.Eventually(w.condition(m, api.HeldCondition)).Should(ContainSubstring("preserve-instance"))
	w.Consistently(w.Cloud.Exists).WithArguments(m.Name).Should(BeTrue())
	w.Unannotate(m, api.PreserveInstanceAnnotation)
	w.expectGone(m)
}

func TestK0smotronRollsControllersThatHaveNoNodes(t *testing.T) {
	t.Parallel()
	w := k0smotron.cluster(t)
	old := w.add(3)
	w.Expect(w.delete(old[0])).To(refusedWith("etcd-quorum", "0 of the 2 members"))

	replacement := w.add(1)[0]
	w.remove(old...)

	w.Expect(w.delete(replacement)).To(refusedWith("last-master"))
}

func TestRKE2MemberThatIsOffButReadsHealthy(t *testing.T) {
	t.Parallel()
	w := rke2.cluster(t)
	m := w.add(3)
	for _, each := range m {
		w.setEtcdHealth(each, metav1.ConditionTrue)
	}
	w.Expect(w.mayGo(m[0])).To(Succeed())

	w.PowerOff(m[1])

	w.Eventually(w.mayGo).WithArguments(m[0]).Should(refusedWith("etcd-quorum", "1 of the 2 members", m[1].Name+": unknown"))
	w.Expect(w.mayGo(m[1])).To(Succeed())
	out, _ := w.plugin("doctor") // Other tests' Clusters may fail a check.
	w.Expect(out).To(MatchRegexp(`Control plane %s/%[1]s +warning +RKE2; .*health from Nodes.*%s: unknown`, w.Name, m[1].Name))
	w.Patch(w.object, `{"spec":{"serverConfig":{"externalDatastoreSecret":{"name":"db"}}}}`)
	w.Expect(w.mayGo(m[0])).To(Succeed())
}

func TestProviderThatWeDoNotKnowAndMayNotRead(t *testing.T) {
	t.Parallel()
	w := unheardOf.cluster(t)
	m := w.add(3)
	pool, worker := w.victim()
	w.AddPod("web", worker)
	w.AwaitPods(1)
	w.Expect(w.mayGo(m[0])).To(Succeed())
	w.SetReady(m[2], corev1.ConditionFalse)

	for _, user := range []string{"admin", "system:serviceaccount:argocd:argocd-application-controller", sandbox.CoreUser} {
		w.Expect(w.deleteAs(user, m[0])).To(refusedWith("etcd-quorum"), user)
	}
	w.remove(m[0])

	pool.Scale(0)
	w.expectGone(worker)
	w.Expect(w.evictions("web")).To(ContainElement(HaveField("UserAgent", api.Owner)))
}

// addRancherPool adds a MachineDeployment whose Machines have those labels.
func (w *provided) addRancherPool(name string, replicas int32, order string, labels ...string) *sandbox.Pool {
	set := w.NewSet(name, replicas, order)
	for _, label := range labels {
		set.Spec.Template.Labels[label] = "true"
	}
	pool := w.AddPool(&clusterv1.MachineDeployment{ObjectMeta: set.ObjectMeta, Spec: clusterv1.MachineDeploymentSpec{
		ClusterName: w.Name, Replicas: &replicas, Selector: set.Spec.Selector, Template: set.Spec.Template,
		Deletion: clusterv1.MachineDeploymentDeletionSpec{Order: set.Spec.Deletion.Order},
	}})
	pool.Ready(int(replicas))
	return pool
}

// playRancher returns a poll of the pool's Machines that also does Rancher's part: it keeps its hook on each etcd
// Machine until core waits for it. It fails if two leave at once.
func (w *provided) playRancher(pool *sandbox.Pool) func() []string {
	return func() []string {
		machines := pool.Machines()
		staying := slices.DeleteFunc(slices.Clone(machines), func(m *clusterv1.Machine) bool { return m.DeletionTimestamp != nil })
		w.Expect(len(machines)-len(staying)).To(BeNumerically("<=", 1), "leaving at once")
		for _, m := range machines {
			if m.DeletionTimestamp == nil && !machine.Has(m, w.hook) {
				w.Must(client.IgnoreNotFound(w.Management.Patch(w.Ctx, m, sandbox.MergePatch(`{"metadata":{"annotations":{%q:""}}}`, w.hook))))
			} else if machine.Has(m, w.hook) && machine.DeletionStage(m) == clusterv1.MachineDeletingWaitingForPreTerminateHookReason {
				w.Unannotate(m, w.hook)
			}
		}
		return names(machines)
	}
}

var rancherControlPlane = []string{clusterv1.MachineControlPlaneLabel, "rke.cattle.io/control-plane-role"}

func TestRancherEtcdPoolKeepsItsLastMember(t *testing.T) {
	t.Parallel()
	for _, order := range []string{"Oldest", "Custom"} {
		t.Run(order, func(t *testing.T) {
			t.Parallel()
			w := rancher.cluster(t)
			w.addRancherPool("api", 1, "Oldest", rancherControlPlane...)
			pool := w.addRancherPool("etcd", 3, order, machine.RancherEtcdLabel)
			left := w.playRancher(pool)
			left()

			pool.Scale(0)

			w.Eventually(left).Should(HaveLen(1))
			w.expectUntouched(pool.Machines()...)
			w.Expect(w.mayGo(pool.Machines()[0])).To(refusedWith("it is the last etcd Machine"))
		})
	}
}

func TestRancherRollsItsControlPlane(t *testing.T) {
	t.Parallel()
	w := rancher.cluster(t)
	pool := w.addRancherPool("all", 3, "Oldest", append(rancherControlPlane, machine.RancherEtcdLabel)...)
	left := w.playRancher(pool)
	old := left()

	pool.RollOut()

	w.Eventually(left).Should(And(HaveLen(3), Not(ContainElement(BeElementOf(old)))))
	w.Must(w.delete(w.Cluster))
	w.Eventually(func() []*clusterv1.Machine {
		for _, m := range pool.Machines() {
			w.Must(client.IgnoreNotFound(w.Management.Patch(w.Ctx, m, sandbox.MergePatch(`{"metadata":{"annotations":{%q:null}}}`, w.hook))))
		}
		return pool.Machines()
	}).Should(BeEmpty())
}

// The AWS provider deletes the Machine after its instance has left the group, and does nothing else until that passes.
func TestMachinePoolsMachineCannotBePreserved(t *testing.T) {
	w := parallel(t)
	pool := &clusterv1.MachinePool{ObjectMeta: w.Meta("group"), Spec: clusterv1.MachinePoolSpec{ClusterName: w.Name}}
	pool.Annotations, pool.Spec.Template.Spec = map[string]string{clusterv1.PausedAnnotation: ""}, w.master.Spec
	w.Must(w.Management.Create(w.Ctx, pool))
	m := w.AddMaster(sim.Spec{}, func(m *clusterv1.Machine) {
		m.Labels = map[string]string{clusterv1.ClusterNameLabel: w.Name, clusterv1.MachinePoolNameLabel: pool.Name}
		m.OwnerReferences = []metav1.OwnerReference{*metav1.NewControllerRef(pool, clusterv1.GroupVersion.WithKind("MachinePool"))}
	})
	w.AwaitNode(m)

	const warning = "cannot work on a MachinePool's Machine"
	w.Expect(errorOf(w.plugin("preserve", m.Name))).To(refusedWith(warning))
	w.Expect(w.mustKubectl("annotate", "machine", m.Name, api.PreserveInstanceAnnotation+"=true")).To(containing("Warning", warning))
	w.Eventually(w.events(m, "CannotPreserve")).Should(ConsistOf(ContainSubstring(warning)))

	w.Must(w.deleteAs("system:serviceaccount:capa-system:capa-controller-manager", m))
	w.expectGone(m)
}
