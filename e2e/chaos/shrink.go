package chaos

import (
	"slices"
	"time"

	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"github.com/capi-scaledown/capi-scaledown/e2e/sandbox"
)

// shrinkAndRegrow scales a full pool down in steps, of which one in wideEvery takes several Machines. One Machine is
// preserved, or has local data, throughout.
func (a *actor) shrinkAndRegrow(pool *sandbox.Pool, wideEvery int) {
	machines := a.resize(pool, fullSize)
	protected := a.one(machines)
	release := a.protect(protected)
	for len(machines) > leastSize && !a.done() {
		replicas := len(machines) - 1
		if a.chance(wideEvery) {
			replicas = max(leastSize, replicas-1-a.dice.IntN(2))
		}
		machines = a.shrink(pool, machines, protected, replicas)
	}
	release()
	switch _, deployment := pool.Object.(*clusterv1.MachineDeployment); {
	case a.done():
	case a.chance(3):
		a.shrinkAgainstHolds(pool, machines)
	case deployment && a.chance(2):
		a.insist(pool.RollOut)
		a.Await("the rollout", func() bool {
			return !slices.ContainsFunc(machines, func(m *clusterv1.Machine) bool { return a.exists(a.Management, m) })
		})
		pool.Ready(len(machines))
		a.turn("rollout")
	}
}

// shrink disturbs the pool, scales it down at once, and returns the Machines that are left.
func (a *actor) shrink(pool *sandbox.Pool, machines []*clusterv1.Machine, protected *clusterv1.Machine, replicas int) []*clusterv1.Machine {
	mend := []func(){a.disturbLink()}
	paused := a.chance(7)
	if paused && a.chance(3) {
		a.turn("pause")
		a.setPaused(true)
	} else if paused {
		a.restore(machines)
	}
	if m := a.one(machines); m.Name != protected.Name && a.chance(3) {
		a.insist(func() { a.Annotate(m, clusterv1.DeleteMachineAnnotation, "yes") })
	}
	if a.chance(3) {
		mend = append(mend, a.breakNode(a.one(machines)))
	}

	a.scale(pool, replicas)

	if paused {
		time.Sleep(6 * time.Second) // A busy manager that ignores the pause needs seconds to choose.
		a.setPaused(false)
	} else if a.chance(6) {
		mend = append(mend, a.breakNode(a.one(machines)))
	}
	machines = a.shrunk(pool, replicas)
	a.scaleDowns.Add(1)
	for _, step := range mend {
		step()
	}
	return machines
}

// shrinkAgainstHolds protects every Machine and asks for one less.
func (a *actor) shrinkAgainstHolds(pool *sandbox.Pool, machines []*clusterv1.Machine) {
	var releases []func()
	for _, m := range machines {
		releases = append(releases, a.protect(m))
	}
	a.scale(pool, len(machines)-1)
	a.awaitHold(pool)
	for _, release := range releases {
		release()
	}
	a.shrunk(pool, len(machines)-1)
	a.scaleDowns.Add(1)
}
