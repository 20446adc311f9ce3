package cli

import (
	"testing"

	. "github.com/onsi/gomega"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"github.com/capi-scaledown/capi-scaledown/api"
	"github.com/capi-scaledown/capi-scaledown/machine"
)

func TestFindMachineNeverGuesses(t *testing.T) {
	g := NewWithT(t)
	var machines []*clusterv1.Machine
	for name, node := range map[string]string{"a": "b", "b": "worker", "c": "worker", "same": "same", "nodeless": ""} {
		machines = append(machines, &clusterv1.Machine{Name: name, Status: clusterv1.MachineStatus{NodeRef: clusterv1.MachineNodeReference{Name: node}}})
	}
	for target, want := range map[string]string{"Machine/A": "a", "node/b": "a", "machine/b": "b", "same": "same"} {
		g.Expect(findMachine(machines, target, "ns")).To(HaveField("Name", want), target)
	}
	for target, why := range map[string]string{"b": "name one", "no/worker": "name one", "node/a": "is no Machine", "md/a": "neither", "node/": "neither", "": "neither"} {
		g.Expect(findMachine(machines, target, "ns")).Error().To(MatchError(ContainSubstring(why)), target)
	}
}

func TestWhatStopsARemoval(t *testing.T) {
	topology := func(replicas *int32) func(*removal) {
		return func(r *removal) {
			r.scaled.SetLabels(map[string]string{clusterv1.ClusterTopologyMachineDeploymentNameLabel: "md-0"})
			r.cluster.Spec.Topology.Workers.MachineDeployments = []clusterv1.MachineDeploymentTopology{{Name: "md-0", Replicas: replicas}}
		}
	}
	autoscaled := func(least string) func(*removal) {
		return func(r *removal) {
			r.scaled.SetAnnotations(map[string]string{clusterv1.AutoscalerMinSizeAnnotation: least, clusterv1.AutoscalerMaxSizeAnnotation: "9"})
		}
	}
	for name, tc := range map[string]struct {
		edit func(*removal)
		// These are parts of the refusals without and with --replace, and of the warning.
		lower, replace, warning string
	}{
		"plain":                   {edit: func(*removal) {}},
		"paused":                  {edit: func(r *removal) { r.cluster.Spec.Paused = new(true) }, lower: "is paused", replace: "is paused"},
		"not covered":             {edit: func(r *removal) { r.cluster.Annotations = nil }, lower: "no delete policy"},
		"rolling out":             {edit: func(r *removal) { r.pool.RollingOut = true }, lower: "rolling out"},
		"shrinking":               {edit: func(r *removal) { r.pool.Machines = append(r.pool.Machines, r.machine) }, replace: "would not be replaced"},
		"a topology's replicas":   {edit: topology(new(int32(2))), lower: "from the topology"},
		"a topology without them": {edit: topology(nil)},
		"autoscaled":              {edit: autoscaled("1"), warning: "autoscaler manages"},
		"at the minimum":          {edit: autoscaled("2"), lower: "minimum of 2", warning: "autoscaler manages"},
		"applied from Git": {warning: "flux applies", edit: func(r *removal) {
			r.scaled.SetManagedFields([]metav1.ManagedFieldsEntry{{Manager: "flux", Operation: "Apply", FieldsV1: metav1.NewFieldsV1(`{"f:spec":{"f:replicas":{}}}`)}})
		}},
	} {
		t.Run(name, func(t *testing.T) {
			g, m, two := NewWithT(t), &clusterv1.Machine{}, new(int32(2))
			r := newRemoval(m, &clusterv1.Cluster{Annotations: map[string]string{api.DeletePolicyAnnotation: "Custom"}}, &machine.Pool{
				Set: &clusterv1.MachineSet{Spec: clusterv1.MachineSetSpec{Replicas: two}}, Machines: []*clusterv1.Machine{m, {}},
				Deployment: &clusterv1.MachineDeployment{Spec: clusterv1.MachineDeploymentSpec{Replicas: two}},
			}, false)
			tc.edit(r)
			if tc.warning == "" {
				g.Expect(r.warnings()).To(BeEmpty())
			} else {
				g.Expect(r.warnings()).To(ConsistOf(ContainSubstring(tc.warning)))
			}
			for replace, why := range map[bool]string{false: tc.lower, true: tc.replace} {
				if r.replace = replace; why == "" {
					g.Expect(r.obstacle()).To(Succeed())
				} else {
					g.Expect(r.obstacle()).To(MatchError(ContainSubstring(why)))
				}
			}
		})
	}
}
