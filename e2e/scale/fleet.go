package scale

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"log"
	"maps"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"path"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/cluster-api/util/conditions"

	"github.com/capi-scaledown/capi-scaledown/api"
	"github.com/capi-scaledown/capi-scaledown/api/v1alpha1"
	"github.com/capi-scaledown/capi-scaledown/e2e/sandbox"
	"github.com/capi-scaledown/capi-scaledown/e2e/sandbox/sim"
)

// newPool creates a Cluster and an empty covered set, as objects that no controller but ours looks at.
func newPool(ctx context.Context, s *sandbox.Sandbox, name string, workload *httptest.Server) *sandbox.Pool {
	f := s.Scripted(ctx, name)
	f.Link = &sandbox.Link{URL: workload.URL}
	f.Create()
	f.Must(f.Management.Status().Patch(ctx, f.Cluster, sandbox.MergePatch(`{"status":{"initialization":{"infrastructureProvisioned":true,"controlPlaneInitialized":true}}}`)))
	set := f.NewSet("pool", 0, "Newest")
	set.Annotations = map[string]string{api.DeletePolicyAnnotation: "Custom"}
	return f.AddPool(set)
}

// addMachine adds a Machine as core leaves one, with its Node and Lease.
func addMachine(pool *sandbox.Pool, i int) {
	set := pool.Object.(*clusterv1.MachineSet)
	m := &clusterv1.Machine{ObjectMeta: pool.Meta(machineName(pool, i)), Spec: set.Spec.Template.Spec}
	m.Labels = map[string]string{clusterv1.MachineSetNameLabel: set.Name}
	maps.Copy(m.Labels, set.Spec.Template.Labels)
	m.Finalizers, m.OwnerReferences = []string{clusterv1.MachineFinalizer}, []metav1.OwnerReference{*metav1.NewControllerRef(set, clusterv1.GroupVersion.WithKind("MachineSet"))}
	m.Spec.Version, m.Spec.ProviderID, m.Spec.InfrastructureRef.Kind, m.Spec.InfrastructureRef.Name = "v1.34.3", "sim://"+m.Name, "SimMachine", m.Name
	pool.Must(pool.Management.Create(pool.Ctx, m))
	info := corev1.NodeSystemInfo{
		MachineID: string(m.UID), SystemUUID: string(m.UID), BootID: string(m.UID), KernelVersion: "6.8.0-51-generic", OSImage: "Ubuntu 24.04.1 LTS",
		ContainerRuntimeVersion: "containerd://2.1.4", KubeletVersion: m.Spec.Version, OperatingSystem: "linux", Architecture: "amd64",
	}
	m.Status = clusterv1.MachineStatus{
		NodeRef: clusterv1.MachineNodeReference{Name: m.Name}, NodeInfo: &info, Phase: "Running",
		Addresses: clusterv1.MachineAddresses{{Type: clusterv1.MachineHostName, Address: m.Name}},
	}
	for kind := range strings.FieldsSeq("Available Ready UpToDate BootstrapConfigReady InfrastructureReady NodeHealthy NodeReady HealthCheckSucceeded") {
		conditions.Set(m, metav1.Condition{Type: kind, Status: metav1.ConditionTrue, Reason: kind})
	}
	for kind := range strings.FieldsSeq("Updating Paused Deleting") {
		conditions.Set(m, metav1.Condition{Type: kind, Status: metav1.ConditionFalse, Reason: "Not" + kind})
	}
	pool.Must(pool.Management.Status().Update(pool.Ctx, m))
	labels := map[string]string{sandbox.FleetLabel: pool.Name}
	node := sim.NewNode(m.Name, sim.Spec{ProviderID: m.Spec.ProviderID, NodeLabels: labels})
	node.Status.NodeInfo = info
	pool.Must(pool.Workload.Create(pool.Ctx, node))
	lease := sim.NewLease(node)
	lease.Labels = labels
	pool.Must(pool.Workload.Create(pool.Ctx, lease))
}

func machineName(pool *sandbox.Pool, i int) string { return fmt.Sprint(pool.Object.GetName(), "-", i) }

// view stands in for one Cluster's own API server: it shows only that fleet's Pods, Nodes and Leases of the shared one,
// the last two from the watch cache, since etcd would scan those of all fleets. While hang is set, it answers nothing.
func view(server *sandbox.Server, fleet string, hang *atomic.Bool) (*httptest.Server, error) {
	target, err := url.Parse(server.Config.Host)
	if err != nil {
		return nil, err
	}
	transport, err := rest.TransportFor(server.Config)
	return httptest.NewServer(&httputil.ReverseProxy{
		Transport: transport, FlushInterval: -1, ErrorLog: log.New(io.Discard, "", 0),
		Rewrite: func(r *httputil.ProxyRequest) {
			if r.SetURL(target); hang.Load() {
				<-r.In.Context().Done()
			}
			if r.In.URL.Path == "/api/v1/pods" {
				r.Out.URL.Path = path.Join("/api/v1/namespaces", fleet, "pods")
			}
			if query := r.Out.URL.Query(); slices.Contains([]string{"nodes", "leases"}, path.Base(r.In.URL.Path)) {
				query.Set("labelSelector", sandbox.FleetLabel+"="+fleet)
				query.Set("resourceVersion", cmp.Or(query.Get("resourceVersion"), "0"))
				r.Out.URL.RawQuery = query.Encode()
			}
		},
	}), err
}

// addRecord adds a finished departure to the pool's history.
func addRecord(pool *sandbox.Pool, i int) {
	record := &v1alpha1.MachineRemoval{ObjectMeta: pool.Meta(fmt.Sprint("gone-", i)), Spec: v1alpha1.MachineRemovalSpec{
		Started: metav1.NewTime(time.Now().Add(-time.Duration(i) * time.Minute)), Cause: v1alpha1.CauseScaleDown, By: "kubectl", ClusterName: pool.Name,
		MachineSet: pool.Object.GetName(), Machine: fmt.Sprint("gone-", i), Node: fmt.Sprint("gone-", i), Policy: "Custom", Rule: "Newest",
	}, Status: v1alpha1.MachineRemovalStatus{Outcome: v1alpha1.OutcomeDeleted, Ended: new(metav1.Now()), PodsMoved: 20}}
	for pod := range record.Status.PodsMoved {
		record.Status.Pods = append(record.Status.Pods, fmt.Sprint("shop/web-7c9d5b6f48-", pod))
	}
	pool.Must(pool.Management.Create(pool.Ctx, record))
}
