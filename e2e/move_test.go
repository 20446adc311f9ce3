package e2e

import (
	"os"
	"path/filepath"
	"testing"

	. "github.com/onsi/gomega"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	clusterctl "sigs.k8s.io/cluster-api/cmd/clusterctl/client"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capi-scaledown/capi-scaledown/api"
	"github.com/capi-scaledown/capi-scaledown/api/v1alpha1"
)

// The target is the workload cluster's API server, as in a pivot.
func TestClusterctlMove(t *testing.T) {
	w := parallel(t)
	policy := w.addPolicy("mine", `{order: [{criterion: Marked}]}`)
	pool := w.AddDeployment("a", 2, "mine")
	machines := append(pool.Ready(2), w.master)
	w.Annotate(w.Cluster, api.DeletePolicyAnnotation, "mine")
	w.preserve(machines[0])
	w.awaitCovered(machines...)
	w.Eventually(w.annotations(machines[0])).Should(HaveKey(api.TerminateHook))
	w.AddApp("web", 4)
	w.AwaitPods(4)
	core, err := w.CoreObjects(w.Ctx)
	w.Must(err)
	ours, err := w.ManagerObjects(w.Ctx)
	w.Must(err)
	w.Must(w.Workload.InstallCRDs(w.Ctx, append(core, ours...)))
	config := filepath.Join(t.TempDir(), "clusterctl.yaml")
	w.Must(os.WriteFile(config, nil, 0o600))
	mover, err := clusterctl.New(w.Ctx, config)
	w.Must(err)

	w.Must(mover.Move(w.Ctx, clusterctl.MoveOptions{
		Namespace: w.Name, FromKubeconfig: clusterctl.Kubeconfig{Path: w.Management.Kubeconfig}, ToKubeconfig: clusterctl.Kubeconfig{Path: w.Workload.Kubeconfig},
	}))

	w.expectGone(w.Cluster, policy)
	w.Expect(w.Workload.Get(w.Ctx, client.ObjectKeyFromObject(policy), &v1alpha1.DeletePolicy{})).To(Succeed())
	for _, m := range machines {
		annotations, moved := m.Annotations, &clusterv1.Machine{}
		w.Expect(w.fresh(m)).To(BeFalse())
		w.Must(w.Workload.Get(w.Ctx, client.ObjectKeyFromObject(m), moved))
		w.Expect(moved.Annotations).To(Equal(annotations))
		w.Expect(w.Cloud.Exists(m.Name)).To(BeTrue())
		w.Expect(w.node(m).Spec.Unschedulable).To(BeFalse())
	}
	w.Expect(w.evictions("")).To(BeEmpty())
}
