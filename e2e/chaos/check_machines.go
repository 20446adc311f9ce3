package chaos

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/cluster-api/util/conditions"
)

// due holds each Machine that was among the first to go at some point of a set's latest scale-down. A manager
// reads at one such point, and which one does not show.
type due struct {
	machines map[string]bool
	replicas int32
	// over is true when the set has no surplus any more. raised is when a scale-up ended it.
	over   bool
	raised time.Time
}

func ownerOf(object metav1.Object) types.UID {
	return cmp.Or(metav1.GetControllerOfNoCopy(object), &metav1.OwnerReference{}).UID
}

// policyOf is empty unless m's set is covered.
func (r *replay) policyOf(m *clusterv1.Machine) string {
	if set := r.sets[ownerOf(m)]; set != nil && set.Annotations[ours+"delete-policy"] != "None" {
		return set.Annotations[ours+"delete-policy"]
	}
	return ""
}

// siblings are the other Machines of m's set, or the other masters.
func (r *replay) siblings(m *clusterv1.Machine) []*clusterv1.Machine {
	return slices.DeleteFunc(slices.Collect(maps.Values(r.machines[m.Namespace])), func(other *clusterv1.Machine) bool {
		return other.UID == m.UID || ownerOf(other) != ownerOf(m)
	})
}

// unmarkedSiblings counts those that stay, unless a further Machine goes.
func (r *replay) unmarkedSiblings(m *clusterv1.Machine) int {
	return len(slices.DeleteFunc(r.siblings(m), func(other *clusterv1.Machine) bool {
		return other.DeletionTimestamp != nil || other.Annotations[clusterv1.DeleteMachineAnnotation] != ""
	}))
}

// checkStart looks at a Machine that begins to leave, or is deleted first.
func (r *replay) checkStart(m *clusterv1.Machine) {
	switch others := slices.ContainsFunc(r.siblings(m), going); {
	case r.paused[m.Namespace]:
		r.violate(5, "Machine %s began to go while its Cluster was paused", m.Name)
	case others && ownerOf(m) == "":
		r.violate(3, "master %s was deleted while another was leaving", m.Name)
	case others && r.policyOf(m) == batchedPolicy:
		r.violate(1, "Machine %s began to go with no room under maxDeleting", m.Name)
	}
}

func (r *replay) checkDeletion(m *clusterv1.Machine) {
	set := r.sets[ownerOf(m)]
	if set == nil || strings.Contains(set.Name, plainSet) {
		return
	}
	asked := m.Annotations[clusterv1.DeleteMachineAnnotation] != ""
	unwanted := asked || !r.provisioned[m.UID] || r.wasSick(m.Name)
	switch {
	case m.Annotations[ours+"preserve-instance"] != "":
		r.violate(3, "the preserved Machine %s was deleted", m.Name)
	case r.hasLastCopy(m):
		r.violate(3, "Machine %s was deleted with a volume's last copy", m.Name)
	case r.provisioned[m.UID] && !m.Status.NodeRef.IsDefined() && r.nodes[m.Name] != nil:
		r.violate(3, "Machine %s was deleted before its status was back", m.Name)
	case strings.Contains(set.Name, autoscaledSet) && !asked && r.unmarkedSiblings(m) < autoscaledSize:
		r.violate(1, "the healthy Machine %s went in place of the autoscaler's victim", m.Name)
	case r.policyOf(m) != "" && !unwanted && !going(m):
		r.violate(8, "the healthy Machine %s was deleted before its drain", m.Name)
	}
	// A scale-up cannot stop a DELETE that has been sent.
	switch due := r.due[set.UID]; {
	case due == nil || due.over && !r.asked[m.Name].Before(due.raised):
		r.violate(1, "Machine %s was one too many", m.Name)
	case r.policyOf(m) != "" && !due.machines[m.Name]:
		r.violate(1, "Machine %s was deleted, but the first in order were %v", m.Name, slices.Sorted(maps.Keys(due.machines)))
	}
}

// wasSick reports whether a Node is down, or was so lately that a manager may have acted on it.
func (r *replay) wasSick(node string) bool {
	return !ready(r.nodes[node]) || r.now.Sub(r.sick[node]) < 15*time.Second || r.late(node)
}

// late is two missed heartbeats, and the wait for one more.
func (r *replay) late(node string) bool { return r.now.Sub(r.renewed[node]) > 30*time.Second }

func (r *replay) hasLastCopy(m *clusterv1.Machine) bool {
	for _, nodes := range r.data {
		if slices.Contains(nodes, m.Name) && !slices.ContainsFunc(nodes, func(node string) bool {
			other := r.machines[m.Namespace][node]
			return node != m.Name && other != nil && other.DeletionTimestamp == nil
		}) {
			return true
		}
	}
	return false
}

// replicas is the set's own number or, outside a rollout, its MachineDeployment's if that is higher.
func (r *replay) replicas(set *clusterv1.MachineSet) int32 {
	deployment := r.deployments[ownerOf(set)]
	for _, other := range r.sets {
		if deployment == nil || other != set && ownerOf(other) == deployment.UID && *other.Spec.Replicas > 0 {
			return *set.Spec.Replicas
		}
	}
	return max(*set.Spec.Replicas, *deployment.Spec.Replicas)
}

func (r *replay) noteDue(set *clusterv1.MachineSet) {
	var staying []*clusterv1.Machine
	for _, m := range r.machines[set.Namespace] {
		if m.DeletionTimestamp == nil && ownerOf(m) == set.UID {
			staying = append(staying, m)
		}
	}
	d, owed := r.due[set.UID], len(staying)-int(*set.Spec.Replicas)
	if owed > 0 {
		owed = len(staying) - int(r.replicas(set))
	}
	switch {
	case owed > 0 && (d == nil || d.over):
		d = &due{machines: map[string]bool{}}
		r.due[set.UID] = d
	case owed <= 0 && d != nil && !d.over:
		if d.over = true; r.replicas(set) > d.replicas {
			d.raised = r.now
		}
	}
	if owed <= 0 {
		return
	}
	d.replicas = r.replicas(set)
	staying = slices.DeleteFunc(staying, func(m *clusterv1.Machine) bool {
		return m.Annotations[ours+"preserve-instance"] != "" || r.hasLastCopy(m)
	})
	byAge := map[bool]int{true: 1, false: -1}[set.Spec.Deletion.Order == clusterv1.OldestMachineSetDeletionOrder]
	// A late Lease counts or not, depending on its peers and the very moment.
	for _, lateLeaseCounts := range []bool{false, true} {
		slices.SortFunc(staying, func(a, b *clusterv1.Machine) int {
			return cmp.Or(strings.Compare(r.faultsOf(b, lateLeaseCounts), r.faultsOf(a, lateLeaseCounts)),
				byAge*a.CreationTimestamp.Compare(b.CreationTimestamp.Time), strings.Compare(a.Name, b.Name))
		})
		open := owed
		for _, m := range staying {
			if open == 0 {
				break
			}
			if d.machines[m.Name] = true; !r.mayBeHeld(m) {
				open--
			}
		}
	}
}

// mayBeHeld is true if m's Node went before a manager had recorded it, so that any volume's last copy may be there.
func (r *replay) mayBeHeld(m *clusterv1.Machine) bool {
	return r.provisioned[m.UID] && r.nodes[m.Name] == nil && !strings.Contains(m.Annotations[ours+"node"], corev1.LabelHostname)
}

// faultsOf sorts higher for a Machine that must go sooner, as "true" sorts above "false".
func (r *replay) faultsOf(m *clusterv1.Machine, lateLeaseCounts bool) string {
	provisioned := r.provisioned[m.UID]
	return fmt.Sprint(!provisioned, m.Annotations[clusterv1.DeleteMachineAnnotation] != "",
		provisioned && (!ready(r.nodes[m.Name]) || lateLeaseCounts && r.late(m.Name)), conditions.IsFalse(m, clusterv1.MachineInfrastructureReadyCondition))
}
