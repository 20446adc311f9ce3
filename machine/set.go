package machine

import (
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"github.com/capi-scaledown/capi-scaledown/api"
)

// PolicyName returns the name of the delete policy that covers a set, and whether one does. The set's annotation
// wins over the Cluster's; core copies a MachineDeployment's to its sets. set is nil for a Machine that has none.
func PolicyName(set *clusterv1.MachineSet, cluster *clusterv1.Cluster) (string, bool) {
	name, found := cluster.Annotations[api.DeletePolicyAnnotation]
	if set != nil && Has(set, api.DeletePolicyAnnotation) {
		name, found = set.Annotations[api.DeletePolicyAnnotation], true
	}
	name = strings.TrimSpace(name)
	return name, found && !strings.EqualFold(name, api.NoPolicy)
}

// SetRef returns the reference to the MachineSet that controls m, or nil.
func SetRef(m *clusterv1.Machine) *metav1.OwnerReference {
	owner := metav1.GetControllerOfNoCopy(m)
	if owner == nil || owner.Kind != "MachineSet" || !strings.HasPrefix(owner.APIVersion, clusterv1.GroupVersion.Group+"/") {
		return nil
	}
	return owner
}

// Count is a MachineSet's Machines, counted as core counts them when it scales.
type Count struct {
	// Machines are those that count towards the replicas, the deleting ones included.
	Machines []*clusterv1.Machine
	// Surplus is how many there are too many. It is zero for a set that moves them to another in place.
	Surplus  int
	Deleting int
}

// CountSet counts the Machines that set controls.
func CountSet(set *clusterv1.MachineSet, machines []*clusterv1.Machine) Count {
	receiving := set.Annotations[clusterv1.MachineSetReceiveMachinesFromMachineSetsAnnotation] != ""
	count := Count{Machines: slices.DeleteFunc(slices.Clone(machines), func(m *clusterv1.Machine) bool {
		return !metav1.IsControlledBy(m, set) || receiving && Has(m, clusterv1.PendingAcknowledgeMoveAnnotation)
	})}
	for _, m := range count.Machines {
		if m.DeletionTimestamp != nil {
			count.Deleting++
		}
	}
	if set.Annotations[clusterv1.MachineSetMoveMachinesToMachineSetAnnotation] == "" {
		count.Surplus = max(0, len(count.Machines)-int(ptr.Deref(set.Spec.Replicas, int32(len(count.Machines))))) //nolint:gosec // A list is far shorter.
	}
	return count
}

// Owed is how many more Machines must begin deleting.
func (c Count) Owed() int { return max(0, c.Surplus-c.Deleting) }
