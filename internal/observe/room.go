package observe

import (
	"context"
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capi-scaledown/capi-scaledown/deletepolicy"
	"github.com/capi-scaledown/capi-scaledown/deletepolicy/fit"
	"github.com/capi-scaledown/capi-scaledown/machine"
)

// survey is one reading of a workload cluster for a plan.
type survey struct {
	machine.Workload
	// facts begin with those of the Machines that were asked about, in order.
	facts []*machine.Facts
	// room is nil unless it was asked for, with Pods.
	room *deletepolicy.Room
}

// survey reads what needs names. With any failure, all that it shows is that the workload cluster cannot be read.
func (r Reader) survey(ctx context.Context, cluster *clusterv1.Cluster, machines, all []*clusterv1.Machine, needs machine.Evidence, now func() time.Time) survey {
	var s survey
	var inputs DrainInputs
	var err error
	simulates := needs&machine.Room != 0 && needs&machine.Pods != 0
	if simulates && all == nil {
		all, err = Machines(ctx, r.Management, InCluster(cluster)...)
	}
	if simulates {
		machines = withOutgoing(machines, all)
	}
	if err == nil {
		s.Workload = r.Workload(ctx, cluster, machines, needs)
		err = s.Err
	}
	if err == nil && needs&machine.Pods != 0 {
		if inputs, err = r.DrainInputs(ctx, cluster); err == nil {
			err = findStaying(ctx, cluster, machines, inputs, &s.Workload)
		}
	}
	if err == nil && simulates {
		s.room, err = r.readRoom(ctx, cluster, s.Workload, inputs)
	}
	if err != nil {
		s = survey{Err: err}
	}
	if s.facts = machine.Observe(machines, s.Workload, now()); s.room != nil {
		s.room.Outgoing = slices.DeleteFunc(slices.Clone(s.facts), func(f *machine.Facts) bool { return !outgoing(f.Machine) })
	}
	return s
}

func outgoing(m *clusterv1.Machine) bool {
	return m.DeletionTimestamp != nil || machine.Leaving(m) != nil
}

// withOutgoing adds the Cluster's other leaving and deleting Machines, whose Pods need places too.
func withOutgoing(machines, all []*clusterv1.Machine) []*clusterv1.Machine {
	listed := sets.New[types.NamespacedName]()
	for _, m := range machines {
		listed.Insert(client.ObjectKeyFromObject(m))
	}
	return slices.Concat(machines, slices.DeleteFunc(slices.Clone(all), func(m *clusterv1.Machine) bool {
		return !outgoing(m) || listed.Has(client.ObjectKeyFromObject(m))
	}))
}

func (r Reader) readRoom(ctx context.Context, cluster *clusterv1.Cluster, w machine.Workload, inputs DrainInputs) (*deletepolicy.Room, error) {
	snapshot := fit.Snapshot{Pods: w.Pods, Namespaces: slices.Collect(maps.Values(inputs.Namespaces))}
	silent := w.Silent()
	for _, node := range w.Nodes {
		// The plan says which Nodes go on leaving. One that it withdraws has room again.
		if node = machine.Unmarked(node); silent.Has(node.Name) {
			node = node.DeepCopy()
			node.Status.Conditions = []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionUnknown}}
		}
		snapshot.Nodes = append(snapshot.Nodes, node)
	}
	if slices.ContainsFunc(w.Pods, HasClaim) {
		workload, err := r.Connect(ctx, client.ObjectKeyFromObject(cluster))
		if err != nil {
			return nil, err
		}
		if snapshot.Volumes, err = List[corev1.PersistentVolume](ctx, workload, &corev1.PersistentVolumeList{}); err != nil {
			return nil, err
		}
		if snapshot.Claims, err = List[corev1.PersistentVolumeClaim](ctx, workload, &corev1.PersistentVolumeClaimList{}); err != nil {
			return nil, err
		}
	}
	return &deletepolicy.Room{Cluster: fit.New(snapshot)}, nil
}

// Moves says, by Node, what becomes of the Pods of those Machines that are leaving or deleting. It calls pinned
// once nothing that happens to those Pods can change the answer.
func (r Reader) Moves(ctx context.Context, cluster *clusterv1.Cluster, machines []*clusterv1.Machine, pinned func()) (map[string]fit.Moves, error) {
	r = r.withLists(func(ctx context.Context, workload client.Reader, list client.ObjectList, options []client.ListOption) error {
		if _, pods := list.(*corev1.PodList); pods {
			defer pinned() // The later pages show the same moment.
		}
		return workload.List(ctx, list, options...)
	})
	s := r.survey(ctx, cluster, nil, machines, machine.Pods|machine.Room, time.Now)
	if s.Err != nil {
		return nil, s.Err
	}
	for _, f := range s.room.Outgoing {
		s.room.Vacate(f)
	}
	return s.room.Moves(), nil
}
