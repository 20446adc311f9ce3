package observe

import (
	"context"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capi-scaledown/capi-scaledown/deletepolicy"
	"github.com/capi-scaledown/capi-scaledown/deletepolicy/fit"
	"github.com/capi-scaledown/capi-scaledown/drain"
	"github.com/capi-scaledown/capi-scaledown/internal/budget"
	"github.com/capi-scaledown/capi-scaledown/internal/text"
	"github.com/capi-scaledown/capi-scaledown/machine"
)

// ForecastEvidence is what a plan must have read for a forecast.
const ForecastEvidence = machine.Pods | machine.Budgets | machine.Room

// Forecast is what the departure of one victim will do.
type Forecast struct {
	Moves    fit.Moves       `json:"pods,omitempty"`
	Blockers []drain.Blocker `json:"blockers,omitempty"`
	Hooks    []string        `json:"hooks,omitempty"`
	Outages  []Outage        `json:"outages,omitempty"`
}

// mover is a Pod on a victim.
type mover struct {
	fit.Move
	from *deletepolicy.Place
	into *Forecast
}

// unplaced reports whether the Pod's replacement stays Pending while the victims drain.
func (m mover) unplaced() bool { return m.Verdict == fit.NoPlace || m.OnceGone }

type forecaster struct {
	drain.Foresight
	movers []mover
	err    error
}

// replacedFirst reports whether the Pod's replacement will be Ready before it goes.
func (f *forecaster) replacedFirst(ctx context.Context, m mover) bool {
	if m.unplaced() || f.err != nil {
		return false
	}
	var first bool
	first, f.err = f.ReplacesFirst(ctx, m.Pod)
	return first
}

// Forecast returns one forecast for each of a plan's places. Those of Machines that stay are empty.
func (r Reader) Forecast(ctx context.Context, cluster *clusterv1.Cluster, plan *SetPlan, w machine.Workload) ([]Forecast, error) {
	forecasts := make([]Forecast, len(plan.Places))
	inputs, err := r.DrainInputs(ctx, cluster)
	if err != nil {
		return forecasts, err
	}
	f := &forecaster{Policy: plan.Policy.Drain, Namespaces: inputs.Namespaces, Budgets: budget.NewIndex(w.Budgets)}
	if f.Workload, err = r.Connect(ctx, client.ObjectKeyFromObject(cluster)); err != nil {
		return forecasts, err
	}
	for i := range plan.Places {
		place, into := &plan.Places[i], &forecasts[i]
		if place.Fate == deletepolicy.Held || place.Fate == deletepolicy.Stays {
			continue
		}
		into.Moves = plan.Moves[place.NodeName()]
		movers := map[string]mover{}
		for _, move := range into.Moves {
			m := mover{move, place, into}
			f.movers, movers[move.Name()] = append(f.movers, m), m
		}
		if !machine.Drained(place.Machine, cluster) {
			continue
		}
		into.Hooks = machine.HooksAhead(place.Machine, cluster)
		if into.Blockers, err = drain.Forecast(ctx, drain.Subject{Cluster: cluster, Machine: place.Machine, Rules: inputs.Rules}, plan.Policy.Drain, place.Facts, inputs.Namespaces, f.Budgets); err != nil {
			return forecasts, err
		}
		into.Blockers = slices.DeleteFunc(into.Blockers, func(b drain.Blocker) bool {
			m, moves := movers[b.Pod]
			return moves && b.Cause == drain.CauseBudget && f.replacedFirst(ctx, m)
		})
	}
	f.findStarvedBudgets(ctx, cluster)
	f.findOutages(ctx, cluster, w.Pods)
	return forecasts, f.err
}

// findStarvedBudgets finds the budgets that have room now, and never get it back because replacements stay Pending.
func (f *forecaster) findStarvedBudgets(ctx context.Context, cluster *clusterv1.Cluster) {
	var budgets []*policyv1.PodDisruptionBudget
	unplaced, placed := map[*policyv1.PodDisruptionBudget][]mover{}, map[*policyv1.PodDisruptionBudget][]mover{}
	for _, m := range f.movers {
		switch charged := f.Budgets.Charged(m.Pod); {
		case len(charged) != 1 || budget.Room(charged[0]) == 0 || !machine.Drained(m.from.Machine, cluster):
		case !m.unplaced():
			placed[charged[0]] = append(placed[charged[0]], m)
		default:
			if unplaced[charged[0]] = append(unplaced[charged[0]], m); len(unplaced[charged[0]]) == budget.Room(charged[0]) {
				budgets = append(budgets, charged[0])
			}
		}
	}
	for _, b := range budgets {
		for _, m := range slices.Concat(unplaced[b][budget.Room(b):], placed[b]) {
			if !f.replacedFirst(ctx, m) {
				m.into.Blockers = append(m.into.Blockers, drain.Blocker{Pod: m.Name(), Cause: drain.CauseBudget, Detail: fmt.Sprintf(
					"disruption budget %s allows %s, and gets none back while the replacement of %s is Pending; add capacity or relax the budget",
					b.Name, text.Count(budget.Room(b), "disruption"), unplaced[b][0].Name())})
			}
		}
	}
}

// guarded reports whether a budget keeps a Pod of this one's app up.
func (f *forecaster) guarded(pod *corev1.Pod) bool {
	return slices.ContainsFunc(f.Budgets.Selecting(pod), func(b *policyv1.PodDisruptionBudget) bool {
		return b.Status.DesiredHealthy > 0 || budget.Room(b) == 0
	})
}
