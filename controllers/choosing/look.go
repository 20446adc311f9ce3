package choosing

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"github.com/capi-scaledown/capi-scaledown/controllers"
	"github.com/capi-scaledown/capi-scaledown/deletepolicy"
	"github.com/capi-scaledown/capi-scaledown/internal/observe"
	"github.com/capi-scaledown/capi-scaledown/machine"
)

// look is one view of a Cluster, from the caches or from the API servers, and the plans that follow from it.
type look struct {
	*reconciler
	*observe.Fleet
	memory *clusterMemory
	fresh  bool
	readAt time.Time
	// chosenAt is the start of all departures that this look begins.
	chosenAt time.Time
	// shrinks has the sets that are this manager's and not paused.
	shrinks []*shrink
	// nodes is nil unless the plans have read them.
	nodes []*corev1.Node
	// drains says whether the Cluster's control plane lets core drain.
	drains  bool
	drained sets.Set[types.UID]
}

// shrink is one set in one look. Its Plan is empty unless it is covered and has Machines to lose.
type shrink struct {
	observe.SetPlan
	memory *setMemory
	// policyName is set if the set is covered.
	policyName string
	covered    bool
	moves      []move
	// deleted are the Machines that this look has deleted.
	deleted []*clusterv1.Machine
	// choseUnmarked is true when this look has chosen a Machine that nobody marked.
	choseUnmarked bool
	digests       map[string]*digest
	wait
}

// podEvidence is what only a choice needs: the rules over it are not judged again for a leaving Machine.
const podEvidence = machine.Pods | machine.Budgets

// glance plans on the caches, which hold neither Pods nor Leases.
func (r *reconciler) glance(ctx context.Context, cluster *clusterv1.Cluster, memory *clusterMemory) (*look, error) {
	l, err := r.newLook(ctx, r.Cached, cluster, memory)
	if err == nil {
		l.drains = true
		l.plan(ctx, r.Cached, podEvidence|machine.Mounts|machine.Leases)
	}
	return l, err
}

// read plans on fresh reads. It reads Pods only if there is a choice to make.
func (r *reconciler) read(ctx context.Context, cached *clusterv1.Cluster, memory *clusterMemory) (*look, error) {
	readAt := time.Now()
	cluster, err := r.Live.Cluster(ctx, cached.Namespace, cached.Name)
	if err != nil || machine.Frozen(cluster, cluster) {
		return nil, cmp.Or(staleIfChanged(err), errStale)
	}
	l, err := r.newLook(ctx, r.Live, cluster, memory)
	if err != nil {
		return nil, err
	}
	l.fresh, l.readAt = true, readAt
	if l.drains, err = r.Live.ControlPlaneAllowsDrains(ctx, cluster, l.Machines); err != nil {
		return nil, err
	}
	if !slices.ContainsFunc(l.shrinks, func(s *shrink) bool { return s.plans() && s.Owed() > s.Leaving }) {
		l.plan(ctx, r.Live, podEvidence)
		if !slices.ContainsFunc(l.shrinks, func(s *shrink) bool { return len(s.With(deletepolicy.Goes, deletepolicy.Queued)) > 0 }) {
			return l.unlessReplaced()
		}
	}
	l.plan(ctx, r.Live, 0)
	return l.unlessReplaced()
}

func (l *look) unlessReplaced() (*look, error) {
	if slices.ContainsFunc(l.shrinks, func(s *shrink) bool { return errors.Is(s.Err, observe.ErrReplaced) }) {
		return nil, errStale
	}
	return l, nil
}

func (r *reconciler) newLook(ctx context.Context, from observe.Reader, cluster *clusterv1.Cluster, memory *clusterMemory) (*look, error) {
	fleet, err := from.Fleet(ctx, cluster)
	if err != nil {
		return nil, err
	}
	l := &look{reconciler: r, Fleet: fleet, memory: memory, drained: sets.New[types.UID]()}
	for _, m := range fleet.Machines {
		if _, drained := r.Handover.State(m); drained {
			l.drained.Insert(m.UID)
		}
	}
	for _, pool := range fleet.Pools {
		if !r.Scope.Includes(pool.Set) || machine.Frozen(cluster, pool.Set) {
			continue
		}
		s := &shrink{Pool: pool, memory: memory.of(pool.Set)}
		if s.policyName, s.covered = r.Scope.Policy(pool.Set, cluster); s.covered && !machine.TornDown(pool.Set, cluster) {
			reader := r.Cached
			if pool.Owed() > 0 {
				reader = from
			}
			if s.Policy, s.Err = reader.Policy(ctx, cluster.Namespace, s.policyName); s.Err != nil && !errors.As(s.Err, &observe.UnusableError{}) {
				return nil, s.Err
			}
		}
		l.shrinks = append(l.shrinks, s)
	}
	return l, nil
}

func (s *shrink) plans() bool { return s.Policy != nil && s.Owed() > 0 }

// plan fills in each set's plan, its moves and what it waits for.
func (l *look) plan(ctx context.Context, from observe.Reader, unread machine.Evidence) {
	var plans []*observe.SetPlan
	for _, s := range l.shrinks {
		if s.plans() {
			plans = append(plans, &s.SetPlan)
		}
	}
	if len(plans) > 0 {
		l.nodes = from.Plan(ctx, l.Cluster, plans, observe.PlanOptions{Less: unread, Drained: l.drained, Machines: l.Machines}).Nodes
	}
	now := time.Now()
	for _, s := range l.shrinks {
		s.moves = nil
		if !machine.TornDown(s.Set, l.Cluster) {
			s.moves = situation{cluster: l.Cluster, plan: &s.SetPlan, drains: l.drains, drained: l.drained, now: now}.moves(l.Machines)
		}
		s.wait = waitOf(s, now)
	}
}

// outlook sums up what there is to do and to wait for. It is empty while drains only take their course.
func (l *look) outlook() string {
	var out strings.Builder
	for _, s := range l.shrinks {
		before := out.Len()
		for _, move := range s.moves {
			fmt.Fprintln(&out, move.machine.UID, move.action)
		}
		for _, place := range s.With(deletepolicy.Leaving) {
			if cleared, _ := l.Handover.State(place.Machine); !cleared {
				fmt.Fprintln(&out, place.Machine.UID)
			}
		}
		if s.plans() && (s.Short > 0 || s.Err != nil || len(s.With(deletepolicy.Queued)) > 0) {
			fmt.Fprintln(&out, s.reason, s.machines, s.Short, s.Leaving)
			for _, place := range s.With(deletepolicy.Held, deletepolicy.Waits, deletepolicy.Queued) {
				fmt.Fprintln(&out, place.Machine.UID, place.Fate)
			}
		}
		if out.Len() > before {
			fmt.Fprintf(&out, "%s %d %d %p\n", s.Set.UID, s.Set.Generation, s.Surplus(), s.Policy)
		}
	}
	return out.String()
}

// recall puts what the last fresh look found in place of a glance's guess at why a set waits.
func (l *look) recall() {
	for _, s := range l.shrinks {
		if s.plans() && l.memory.outlook != "" {
			s.wait = s.memory.wait
		} else {
			s.memory.silentUntil = nil
		}
	}
}

// going lists the Machines whose drains may run.
func (l *look) going() []*clusterv1.Machine {
	var going []*clusterv1.Machine
	for _, s := range l.shrinks {
		for _, m := range s.Machines {
			if cleared, _ := l.Handover.State(m); !cleared && machine.Leaving(m) != nil && !s.returns(m) {
				going = append(going, m)
			}
		}
		going = append(going, s.deleted...)
	}
	return going
}

func (s *shrink) returns(m *clusterv1.Machine) bool {
	return slices.ContainsFunc(s.moves, func(move move) bool { return move.machine == m && move.action == withdraw })
}

// nextLook is the time until a deadline passes, or a set that waits is looked at again. Zero means never.
func (l *look) nextLook(waits bool) time.Duration {
	var deadlines []time.Time
	if waits {
		deadlines = append(deadlines, l.memory.lookAgain)
	}
	for _, s := range l.shrinks {
		for _, m := range s.Machines {
			if d := machine.Leaving(m); d != nil && m.DeletionTimestamp == nil && s.Policy != nil {
				deadlines = append(deadlines, slices.DeleteFunc([]time.Time{time.Now().Add(time.Minute), d.Start.Add(s.Policy.GiveUpAfter), d.Drained.Add(s.Policy.UndoWindow)}, time.Now().After)...)
			}
		}
	}
	if len(deadlines) == 0 {
		return 0
	}
	return max(time.Until(slices.MinFunc(deadlines, time.Time.Compare)), 10*time.Millisecond)
}

func staleIfChanged(err error) error {
	if controllers.Stale(err) {
		return errStale
	}
	return err
}
