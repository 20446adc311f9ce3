// Package machine says what is true of one Machine, and whether its set is ours. It does no I/O and reads no clock.
package machine

import (
	"cmp"
	"slices"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"github.com/capi-scaledown/capi-scaledown/internal/budget"
)

// Evidence is a set of things to read from a workload cluster.
type Evidence uint8

// Kinds of Evidence. Nodes are always read.
const (
	Leases Evidence = 1 << iota
	Volumes
	Pods
	Budgets
	// Mounts are the Pods that use node-local claims, and may opt them in to losing their data.
	Mounts
	// Room, together with Pods, is all that says where Pods could go: those of every Node, and their volumes.
	Room
	// WholePods keeps what containers run, and how, in the Pods that are read. No built-in rule looks at that.
	WholePods
)

// Workload is what was read from a workload cluster.
type Workload struct {
	// Err is why the cluster could not be read. The other fields are then empty.
	Err error
	// Nodes is nil when they were not read. While it is empty, no Node counts as gone.
	Nodes    []*corev1.Node
	Leases   []*coordinationv1.Lease
	Volumes  []*corev1.PersistentVolume
	Replicas []Replica
	Claims   []*corev1.PersistentVolumeClaim
	Pods     []*corev1.Pod
	Budgets  []*policyv1.PodDisruptionBudget
	// Staying holds those of Pods that a drain leaves on their Node.
	Staying sets.Set[*corev1.Pod]
	// Machines are all of the Cluster's, if it has local volumes. They say which copies of a volume are safe.
	// Left out, those that are observed stand for them.
	Machines []*clusterv1.Machine
}

// Facts is what is known of one Machine at one time.
type Facts struct {
	Machine *clusterv1.Machine
	// Node is nil when the Machine has none, or it is gone or could not be read. It shows none of the manager's own
	// marks, so that making a choice does not change the facts that led to it.
	Node *corev1.Node
	// Pods are the Pods on the Node, if Pods were read. Moving are those of them that a drain would interrupt.
	Pods, Moving []*corev1.Pod
	// Now is the time of the observation.
	Now time.Time
	// Unreadable is why the workload cluster could not be read.
	Unreadable error

	// foundNode names the Node of a Machine whose status does not.
	foundNode   string
	nodesRead   bool
	nodeGone    bool
	leaseMissed bool
	volumes     []*volume
	budgets     budget.Index
}

// Observe joins Machines with what their workload cluster shows.
func Observe(machines []*clusterv1.Machine, w Workload, now time.Time) []*Facts {
	if len(w.Machines) == 0 {
		w.Machines = machines
	}
	nodes := indexNodes(w.Nodes)
	silent, budgets := silentNodes(w.Leases, nodes), budget.NewIndex(w.Budgets)
	volumes, pods := localVolumes(w, nodes, silent), map[string][]*corev1.Pod{}
	for _, pod := range w.Pods {
		if name := pod.Spec.NodeName; name != "" {
			pods[name] = append(pods[name], pod)
		}
	}
	all, storage := make([]*Facts, len(machines)), make([]Facts, len(machines))
	for i, m := range machines {
		name, node := nodes.of(m)
		storage[i] = Facts{
			Machine: m, Node: Unmarked(node), Pods: pods[name], Moving: moving(pods[name], w.Staying), Now: now, Unreadable: w.Err,
			foundNode: name, nodesRead: w.Nodes != nil, nodeGone: name != "" && node == nil && len(w.Nodes) > 0,
			leaseMissed: silent.Has(name), volumes: volumes[name], budgets: budgets,
		}
		all[i] = &storage[i]
	}
	return all
}

func moving(pods []*corev1.Pod, staying sets.Set[*corev1.Pod]) []*corev1.Pod {
	return slices.DeleteFunc(slices.Clone(pods), func(pod *corev1.Pod) bool {
		return pod.DeletionTimestamp != nil || budget.Finished(pod) || staying.Has(pod)
	})
}

// NodeName is the name of the Machine's Node, or empty. It is known also while the Machine's status is empty, as
// after a move or a restore.
func (f *Facts) NodeName() string { return cmp.Or(f.Machine.Status.NodeRef.Name, f.foundNode) }

// Deleting reports whether the Machine's deletion has begun.
func (f *Facts) Deleting() bool { return f.Machine.DeletionTimestamp != nil }

// Nodeless reports whether the Machine is known never to have got a Node. Any that has a providerID may have one.
func (f *Facts) Nodeless() bool {
	return f.NodeName() == "" && (f.Machine.Spec.ProviderID == "" || f.nodesRead)
}

// StatusMissing reports whether the Machine has or may have a Node that its status does not name yet.
func (f *Facts) StatusMissing() bool {
	return !f.Machine.Status.NodeRef.IsDefined() && f.Machine.Spec.ProviderID != "" && (f.Node != nil || !f.nodesRead)
}

// Zone is the Machine's failure domain, else its Node's zone, else empty.
func (f *Facts) Zone() string {
	switch {
	case f.Machine.Spec.FailureDomain != "":
		return f.Machine.Spec.FailureDomain
	case f.Machine.Status.FailureDomain != "":
		return f.Machine.Status.FailureDomain
	case f.Node != nil:
		return f.Node.Labels[corev1.LabelTopologyZone]
	}
	return ""
}

// BudgetBlocks reports whether a disruption budget would refuse the eviction of pod now, if Budgets were read.
func (f *Facts) BudgetBlocks(pod *corev1.Pod) bool { return f.budgets.Blocks(pod) }
