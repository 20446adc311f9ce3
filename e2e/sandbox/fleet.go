package sandbox

import (
	"context"
	"fmt"
	"slices"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/rand"
	"k8s.io/apimachinery/pkg/util/wait"
	auditv1 "k8s.io/apiserver/pkg/apis/audit/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capi-scaledown/capi-scaledown/e2e/sandbox/sim"
)

// FleetLabel on a Node names its fleet, and PoolLabel on a Node or Machine its pool.
const (
	FleetLabel = "sim.example/fleet"
	PoolLabel  = "sim.example/pool"
)

// Fleet is one Cluster, in a namespace of the same name in both API servers. Its methods report a failure to Fail,
// so that a scenario reads as a list of steps.
type Fleet struct {
	*Sandbox
	Name string
	Ctx  context.Context //nolint:containedctx // A Fleet is one scenario.
	// Fail must not return.
	Fail func(error)
	// Link, if set before Create, is the managers' path to the workload cluster.
	Link *Link
	// ControlPlaneRef, if set before Create, goes into the Cluster.
	ControlPlaneRef clusterv1.ContractVersionedObjectReference
	Cluster         *clusterv1.Cluster
}

// Must fails the scenario on an error.
func (f *Fleet) Must(err error) {
	if err != nil {
		f.Fail(err)
	}
}

// Await waits until done, and fails the scenario after five minutes.
func (f *Fleet) Await(what string, done func() bool) {
	err := wait.PollUntilContextTimeout(f.Ctx, 200*time.Millisecond, 5*time.Minute, true, func(context.Context) (bool, error) { return done(), nil })
	if err != nil {
		f.Fail(fmt.Errorf("waiting for %s: %w", what, err))
	}
}

// Meta names an object in the fleet's namespace.
func (f *Fleet) Meta(name string) metav1.ObjectMeta {
	return metav1.ObjectMeta{Namespace: f.Name, Name: name, Labels: map[string]string{clusterv1.ClusterNameLabel: f.Name}}
}

// Create creates the Cluster, with no Machines.
func (f *Fleet) Create() *Fleet {
	for _, server := range []*Server{f.Management, f.Workload} {
		f.Must(client.IgnoreAlreadyExists(server.Create(f.Ctx, &corev1.Namespace{Name: f.Name})))
	}
	config := rest.CopyConfig(f.Workload.Config)
	if f.Link != nil {
		config.Host = f.Link.URL
	}
	encoded, err := clientcmd.Write(kubeconfig(config))
	f.Must(err)
	f.Must(f.Management.Create(f.Ctx, &corev1.Secret{ObjectMeta: f.Meta(f.Name + "-kubeconfig"), Type: clusterv1.ClusterSecretType, Data: map[string][]byte{"value": encoded}}))
	infra := sim.Object("SimCluster", f.Name, f.Name)
	infra.Object["status"] = map[string]any{"initialization": map[string]any{"provisioned": true}}
	f.Must(f.Management.Create(f.Ctx, infra))
	f.Cluster = &clusterv1.Cluster{ObjectMeta: f.Meta(f.Name), Spec: clusterv1.ClusterSpec{InfrastructureRef: simRef("SimCluster", f.Name), ControlPlaneRef: f.ControlPlaneRef}}
	f.Must(f.Management.Create(f.Ctx, f.Cluster))
	return f
}

// Retire spares later scenarios the load of this one: without the Cluster object, all managers drop their watches
// of its workload cluster. Its Nodes and Pods go, which all would list. The scenario may have deleted any of these.
func (f *Fleet) Retire() {
	_ = f.Management.Patch(f.Ctx, f.Cluster, MergePatch(`{"spec":{"paused":true}}`))
	_ = f.Management.Delete(f.Ctx, f.Cluster, client.PropagationPolicy(metav1.DeletePropagationOrphan))
	_ = f.Management.Patch(f.Ctx, f.Cluster, MergePatch(`{"metadata":{"finalizers":["orphan"]}}`))
	for _, kind := range []client.Object{&appsv1.Deployment{}, &appsv1.ReplicaSet{}, &appsv1.DaemonSet{}, &appsv1.StatefulSet{}, &corev1.Pod{}} {
		_ = f.Workload.DeleteAllOf(f.Ctx, kind, client.InNamespace(f.Name), client.GracePeriodSeconds(0))
	}
	if f.Cloud != nil {
		f.Cloud.DestroyAll(f.Name + "-")
	}
}

// Requests returns the fleet's requests for a resource from a server's audit log.
func (f *Fleet) Requests(server *Server, verb, resource string) []auditv1.Event {
	events, err := server.Audit()
	f.Must(err)
	return slices.DeleteFunc(events, func(e auditv1.Event) bool {
		return e.Verb != verb || e.ObjectRef == nil || e.ObjectRef.Namespace != f.Name || e.ObjectRef.Resource != resource
	})
}

// AddDrainRule adds a MachineDrainRule for the Pods with the label app=app.
func (f *Fleet) AddDrainRule(app string, drain clusterv1.MachineDrainRuleDrainConfig) {
	f.Must(f.Management.Create(f.Ctx, &clusterv1.MachineDrainRule{ObjectMeta: f.Meta(app), Spec: clusterv1.MachineDrainRuleSpec{
		Drain: drain, Pods: []clusterv1.MachineDrainRulePodSelector{{Selector: &metav1.LabelSelector{MatchLabels: map[string]string{"app": app}}}},
	}}))
}

// AddMaster adds a control-plane Machine and does not wait for it.
func (f *Fleet) AddMaster(spec sim.Spec, edits ...func(*clusterv1.Machine)) *clusterv1.Machine {
	m := &clusterv1.Machine{ObjectMeta: f.Meta(f.Name + "-master-" + rand.String(5))}
	m.Labels[clusterv1.MachineControlPlaneLabel] = ""
	m.Spec = f.machineSpec(simRef("SimMachine", m.Name))
	for _, edit := range edits {
		edit(m)
	}
	infra := sim.Object("SimMachine", f.Name, m.Name)
	infra.SetLabels(m.Labels)
	infra.Object["spec"] = spec
	f.Must(f.Management.Create(f.Ctx, infra))
	f.Must(f.Management.Create(f.Ctx, m))
	return m
}

// AwaitNode waits until each Machine has its Node, and refreshes it.
func (f *Fleet) AwaitNode(machines ...*clusterv1.Machine) {
	for _, m := range machines {
		f.Await("the Node of "+m.Name, func() bool {
			f.Must(f.Management.Get(f.Ctx, client.ObjectKeyFromObject(m), m))
			return m.Status.NodeRef.IsDefined()
		})
	}
}

// Patch sends a merge patch to an object in the management cluster.
func (f *Fleet) Patch(object client.Object, format string, args ...any) {
	f.Must(f.Management.Patch(f.Ctx, object, MergePatch(format, args...)))
}

// MergePatch formats a JSON merge patch.
func MergePatch(format string, args ...any) client.Patch {
	return client.RawPatch(types.MergePatchType, fmt.Appendf(nil, format, args...))
}

// Annotate sets an annotation in the management cluster.
func (f *Fleet) Annotate(object client.Object, key, value string) {
	f.Patch(object, `{"metadata":{"annotations":{%q:%q}}}`, key, value)
}

// Unannotate removes an annotation in the management cluster.
func (f *Fleet) Unannotate(object client.Object, key string) {
	f.Patch(object, `{"metadata":{"annotations":{%q:null}}}`, key)
}

// PowerOff stops a Machine's VM, and tells nobody.
func (f *Fleet) PowerOff(m *clusterv1.Machine) {
	f.Patch(sim.Object("SimMachine", f.Name, m.Name), `{"spec":{"poweredOff":true}}`)
}

// SetReady writes the Ready condition of a Machine's Node.
func (f *Fleet) SetReady(m *clusterv1.Machine, status corev1.ConditionStatus) {
	f.Must(sim.SetReady(f.Ctx, f.Workload, m.Name, status))
}

func (f *Fleet) machineSpec(infra clusterv1.ContractVersionedObjectReference) clusterv1.MachineSpec {
	return clusterv1.MachineSpec{ClusterName: f.Name, InfrastructureRef: infra, Bootstrap: clusterv1.Bootstrap{DataSecretName: new("unused")}}
}

func simRef(kind, name string) clusterv1.ContractVersionedObjectReference {
	return clusterv1.ContractVersionedObjectReference{APIGroup: sim.Group, Kind: kind, Name: name}
}
