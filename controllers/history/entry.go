package history

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"slices"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capi-scaledown/capi-scaledown/api"
	"github.com/capi-scaledown/capi-scaledown/api/v1alpha1"
	"github.com/capi-scaledown/capi-scaledown/internal/text"
	"github.com/capi-scaledown/capi-scaledown/machine"
)

const (
	// stepDelete is Cluster API's part: removing the VM and the Node.
	stepDelete = "delete"
	maxSteps   = 20
	maxPods    = 50
)

// entry is one departure in memory. The Journal's lock guards all but stored.
type entry struct {
	key     client.ObjectKey
	machine string
	uid     types.UID
	spec    v1alpha1.MachineRemovalSpec
	// status has no steps: marks has the start of each.
	status v1alpha1.MachineRemovalStatus
	marks  []mark
	forced bool
	// stored is what the API server is known to have.
	stored *v1alpha1.MachineRemoval
}

type mark struct {
	step string
	at   time.Time
}

// keyOf names the record of m's present departure. Every leader comes to the same name, and a Machine that is
// chosen again gets another.
func keyOf(m *clusterv1.Machine) client.ObjectKey {
	var chosen int64
	if d := machine.Leaving(m); d != nil {
		chosen = d.Start.UnixNano()
	}
	sum := sha256.Sum256(fmt.Append(nil, m.UID, chosen))
	return client.ObjectKey{Namespace: m.Namespace, Name: fmt.Sprintf("%s-%x", strings.TrimRight(text.Clip(m.Name, 240), ".-"), sum[:4])}
}

// newEntry has what the Machine alone shows.
func newEntry(m *clusterv1.Machine, now time.Time) *entry {
	spec := v1alpha1.MachineRemovalSpec{
		Started: metav1.NewTime(now), Cause: v1alpha1.CauseDeletion, ClusterName: m.Spec.ClusterName,
		MachineDeployment: m.Labels[clusterv1.MachineDeploymentNameLabel], Machine: m.Name, Node: m.Status.NodeRef.Name, ProviderID: m.Spec.ProviderID,
	}
	if set := machine.SetRef(m); set != nil {
		spec.MachineSet = set.Name
	}
	if deleted := m.DeletionTimestamp; deleted != nil && now.Sub(deleted.Time) > 2*time.Second { // It has no fraction of a second.
		spec.Started = *deleted
	}
	switch d := machine.Leaving(m); {
	case d != nil:
		spec.Started, spec.Cause, spec.Policy, spec.Rule = metav1.NewTime(d.Start), v1alpha1.CauseScaleDown, d.Policy, d.Rule
	case machine.Has(m, api.RemovedByAnnotation):
		spec.Cause, spec.By = v1alpha1.CauseRemove, text.Clip(m.Annotations[api.RemovedByAnnotation], 256)
	case machine.IsRemediation(m, false):
		spec.Cause = v1alpha1.CauseRemediation
	}
	return &entry{key: keyOf(m), machine: m.Name, uid: m.UID, spec: spec}
}

// step notes that the departure is at a step. The last has room whatever came before, and nothing follows it.
func (e *entry) step(name string, at time.Time) {
	if n := len(e.marks); e.status.Ended == nil && (n == 0 || e.marks[n-1].step != name && e.marks[n-1].step != stepDelete && (n < maxSteps || name == stepDelete)) {
		e.marks = append(e.marks, mark{name, at})
	}
}

// end closes the entry. last is the Machine as it was last seen in this departure, and now as it is. Either may be nil.
func (e *entry) end(last, now *clusterv1.Machine, at time.Time) {
	if e.status.Ended != nil {
		return
	}
	e.status.Ended = new(metav1.NewTime(at))
	switch {
	case now == nil && last != nil && machine.Has(last, machine.DeleteForMoveAnnotation):
		e.status.Outcome = v1alpha1.OutcomeMoved
	case now != nil && now.DeletionTimestamp == nil:
		e.status.Outcome = cmp.Or(e.status.Outcome, v1alpha1.OutcomeWithdrawn)
	case e.forced:
		e.status.Outcome = v1alpha1.OutcomeForced
	default:
		e.status.Outcome = v1alpha1.OutcomeDeleted
	}
}

// absorb puts what an earlier leader stored before what this one has seen.
func (e *entry) absorb(stored *v1alpha1.MachineRemoval) {
	own, at := e.marks, stored.Spec.Started.Time
	e.spec, e.marks = stored.Spec, nil
	for _, step := range stored.Status.Steps {
		e.marks, at = append(e.marks, mark{step.Name, at}), at.Add(step.Duration.Duration)
	}
	if stored.Status.Ended != nil {
		e.status = stored.Status
		return
	}
	ended := e.status.Ended
	e.status.Ended = nil
	for _, m := range own {
		if !m.at.Before(at) {
			e.step(m.step, m.at)
		}
	}
	e.status.Ended = ended
	for _, pod := range stored.Status.Pods {
		e.moved(pod)
	}
	e.status.PodsMoved += stored.Status.PodsMoved - int32(len(stored.Status.Pods)) //nolint:gosec // A list is far shorter.
	// Only a timeout leaves a message on an open record.
	if stored.Status.Message != "" {
		e.forced, e.status.Message = true, cmp.Or(e.status.Message, stored.Status.Message)
		if e.status.Outcome == v1alpha1.OutcomeDeleted {
			e.status.Outcome = v1alpha1.OutcomeForced
		}
	}
}

func (e *entry) moved(pod string) {
	if slices.Contains(e.status.Pods, pod) {
		return
	}
	if e.status.PodsMoved++; len(e.status.Pods) < maxPods {
		e.status.Pods = append(e.status.Pods, pod)
	}
}

// record is the entry as an object. It stays the same while a step lasts, so a stuck drain costs no writes.
func (e *entry) record() *v1alpha1.MachineRemoval {
	r := &v1alpha1.MachineRemoval{Namespace: e.key.Namespace, Name: e.key.Name, Spec: e.spec, Status: e.status}
	r.Status.Steps = nil
	for i, m := range e.marks {
		if i == 0 {
			m.at = e.spec.Started.Time
		}
		end := m.at
		if i+1 < len(e.marks) {
			end = e.marks[i+1].at
		} else if e.status.Ended != nil {
			end = e.status.Ended.Time
		}
		r.Status.Steps = append(r.Status.Steps, v1alpha1.Step{Name: m.step, Duration: metav1.Duration{Duration: max(0, end.Sub(m.at)).Round(10 * time.Millisecond)}})
	}
	if r.Status.Ended == nil {
		r.Status.Outcome = v1alpha1.OutcomeUnderWay
	}
	r.Labels = map[string]string{api.OutcomeLabel: string(r.Status.Outcome)}
	return r.DeepCopy()
}
