// Package protect says what holds a Machine. It does no I/O and reads no clock.
package protect

import (
	"fmt"

	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"github.com/capi-scaledown/capi-scaledown/api"
	"github.com/capi-scaledown/capi-scaledown/machine"
)

// Rule names a reason why a Machine may not go.
type Rule string

// The rules.
const (
	RulePreserve        Rule = "preserve-instance"
	RuleLocalData       Rule = "local-data"
	RuleLastMaster      Rule = "last-master"
	RuleQuorum          Rule = "etcd-quorum"
	RulePaused          Rule = "paused"
	RulePolicy          Rule = "policy-protect"
	RuleFit             Rule = "require-fit"
	RuleMissingEvidence Rule = "missing-evidence"
)

// Hold is a verdict that a Machine may not go. A nil *Hold means that it may.
type Hold struct {
	Machine string
	Rule    Rule
	// Evidence is what was seen.
	Evidence string
	// Override is the command that lifts the hold.
	Override string
}

func (h *Hold) String() string {
	return fmt.Sprintf("Machine %s is held by %s: %s. To override: %s", h.Machine, h.Rule, h.Evidence, h.Override)
}

func hold(m *clusterv1.Machine, rule Rule, annotate, evidence string) *Hold {
	return &Hold{
		Machine: m.Name, Rule: rule, Evidence: evidence,
		Override: fmt.Sprintf("kubectl annotate --overwrite -n %s machines.cluster.x-k8s.io %s %s", m.Namespace, m.Name, annotate),
	}
}

// guardHold is a hold that the allow-delete annotation lifts.
func guardHold(m *clusterv1.Machine, rule Rule, format string, args ...any) *Hold {
	return hold(m, rule, api.AllowDeleteAnnotation+"=true", fmt.Sprintf(format, args...))
}

// PausedHold keeps a paused Machine from scale-down.
func PausedHold(m *clusterv1.Machine) *Hold {
	if _, paused := m.Annotations[clusterv1.PausedAnnotation]; !paused {
		return nil
	}
	return hold(m, RulePaused, clusterv1.PausedAnnotation+"-", "it has the paused annotation")
}

// EvidenceHold keeps a Machine whose status is not back yet, which core might not drain. It also keeps one whose
// workload cluster cannot be read, unless it has no VM or a person chose it.
func EvidenceHold(f *machine.Facts) *Hold {
	m := f.Machine
	switch {
	case f.StatusMissing():
		evidence := "its status does not name its Node yet, as after a move or a restore"
		if f.Unreadable != nil {
			evidence += fmt.Sprintf(", and the Nodes cannot be read (%v)", f.Unreadable)
		}
		return &Hold{Machine: m.Name, Rule: RuleMissingEvidence, Evidence: evidence, Override: DeleteCommand(m)}
	case f.Unreadable == nil || f.Nodeless() || f.MarkedByPerson():
		return nil
	}
	return hold(m, RuleMissingEvidence, clusterv1.DeleteMachineAnnotation+"=yes", fmt.Sprintf("its Node and volumes cannot be read (%v)", f.Unreadable))
}

// DeleteCommand overrides the holds that do not bind a person.
func DeleteCommand(m *clusterv1.Machine) string {
	return fmt.Sprintf("kubectl delete -n %s machines.cluster.x-k8s.io %s", m.Namespace, m.Name)
}
