package chaos

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/cluster-api/util/conditions"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capi-scaledown/capi-scaledown/api"
	"github.com/capi-scaledown/capi-scaledown/e2e/sandbox"
	"github.com/capi-scaledown/capi-scaledown/e2e/sandbox/sim"
)

// actor plays the users of one Cluster.
type actor struct {
	*run
	*sandbox.Fleet
	dice *rand.Rand
}

func (r *run) newActor(ctx context.Context, i int) *actor {
	return &actor{run: r, Fleet: r.box.Scripted(ctx, fmt.Sprint("fleet-", i)), dice: r.random(i)}
}

func (a *actor) one(machines []*clusterv1.Machine) *clusterv1.Machine {
	return machines[a.dice.IntN(len(machines))]
}

func (a *actor) chance(oneIn int) bool { return a.dice.IntN(oneIn) == 0 }

// insist repeats a write until it passes. It may fail while core or our managers, and so their webhooks, are down.
func (a *actor) insist(write func()) {
	a.Await("a write to pass", func() bool { return sandbox.Try(write) == nil })
}

func (a *actor) scale(pool *sandbox.Pool, replicas int) { a.insist(func() { pool.Scale(replicas) }) }

func (a *actor) resize(pool *sandbox.Pool, replicas int) []*clusterv1.Machine {
	a.scale(pool, replicas)
	return pool.Ready(replicas)
}

// shrunk waits until a scale-down has ended for good. After an outage, core may learn of the lower replicas only once
// a Machine has gone, and has replaced it by then.
func (a *actor) shrunk(pool *sandbox.Pool, replicas int) []*clusterv1.Machine {
	pool.Ready(replicas)
	a.Await("core to see the replicas", func() bool {
		sets := &clusterv1.MachineSetList{}
		a.Must(a.Management.List(a.Ctx, sets, client.InNamespace(a.Name)))
		// If core's write of status.observedGeneration fails, it does not repeat it until something else changes.
		return !slices.ContainsFunc(sets.Items, func(set clusterv1.MachineSet) bool {
			seen := conditions.Get(&set, clusterv1.MachineSetScalingDownCondition)
			return seen == nil || seen.ObservedGeneration != set.Generation
		})
	})
	return pool.Ready(replicas)
}

func (a *actor) setPaused(paused bool) {
	a.insist(func() { a.Patch(a.Cluster, `{"spec":{"paused":%t}}`, paused) })
}

// exists refreshes an object that exists.
func (a *actor) exists(server *sandbox.Server, object client.Object) bool {
	err := server.Get(a.Ctx, client.ObjectKeyFromObject(object), object)
	a.Must(client.IgnoreNotFound(err))
	return err == nil
}

func (a *actor) preserve(m *clusterv1.Machine) (release func()) {
	a.insist(func() { a.Annotate(m, api.PreserveInstanceAnnotation, "true") })
	return func() { a.insist(func() { a.Unannotate(m, api.PreserveInstanceAnnotation) }) }
}

// storeData adds a volume that has a copy on each of the Machines.
func (a *actor) storeData(machines ...*clusterv1.Machine) (release func()) {
	var nodes []string
	for _, m := range machines {
		nodes = append(nodes, m.Name)
	}
	claim := a.AddVolume(fmt.Sprint("data-", a.dice.Uint32()), sandbox.OnHost(corev1.LabelHostname, nodes...))
	return func() {
		a.Must(a.Workload.Delete(a.Ctx, claim))
		volume := &corev1.PersistentVolume{Name: claim.Spec.VolumeName}
		a.Must(a.Workload.Delete(a.Ctx, volume))
		a.Await("the volume to go", func() bool { return !a.exists(a.Workload, volume) })
	}
}

func (a *actor) protect(m *clusterv1.Machine) (release func()) {
	if a.chance(2) {
		return a.preserve(m)
	}
	return a.storeData(m)
}

// awaitHold waits until one of the pools says that its present scale-down waits for a protection.
func (a *actor) awaitHold(pools ...*sandbox.Pool) {
	a.Await("a set to say why it waits", func() bool {
		return slices.ContainsFunc(pools, func(pool *sandbox.Pool) bool {
			a.exists(a.Management, pool.Object)
			c := conditions.Get(pool.Object.(conditions.Getter), api.ScaleDownCondition)
			return c != nil && c.Reason == api.ReasonProtected && c.ObservedGeneration == pool.Object.GetGeneration()
		})
	})
	a.turn("wait for a hold")
	time.Sleep(time.Second) // Core tries its own pick meanwhile.
}

// awaitDrain waits until the Node of one of the Machines is cordoned, or has gone already.
func (a *actor) awaitDrain(machines []*clusterv1.Machine) {
	a.Await("a drain to begin", func() bool {
		return slices.ContainsFunc(machines, func(m *clusterv1.Machine) bool {
			node := &corev1.Node{Name: m.Name}
			return !a.exists(a.Workload, node) || node.Spec.Unschedulable
		})
	})
}

// awaitService waits until no Node of the Machines is cordoned or tainted by us, and no Pod is detached.
func (a *actor) awaitService(machines []*clusterv1.Machine) {
	a.Await("a withdrawal to be complete", func() bool {
		return !slices.ContainsFunc(a.Pods(), detached) && !slices.ContainsFunc(machines, func(m *clusterv1.Machine) bool {
			node := &corev1.Node{Name: m.Name}
			return a.exists(a.Workload, node) && marked(node)
		})
	})
}

// disturbLink may slow or cut the managers' path to the workload cluster.
func (a *actor) disturbLink() (mend func()) {
	if a.chance(12) {
		a.fault(workloadDelayed)
		a.Link.Delay(time.Duration(50+a.dice.IntN(150)) * time.Millisecond)
		return a.Link.Restore
	}
	if a.chance(25) {
		a.fault("workload cut")
		a.Link.Cut()
		time.AfterFunc(time.Duration(500+a.dice.IntN(3000))*time.Millisecond, a.Link.Restore)
	}
	return func() {}
}

// breakNode makes a Node NotReady or powers it off, and may then delete its object as a cloud controller does. It
// returns what mends it, if its Machine is still there.
func (a *actor) breakNode(m *clusterv1.Machine) (mend func()) {
	power := func(off bool) {
		a.insist(func() {
			a.Must(client.IgnoreNotFound(a.Management.Patch(a.Ctx, sim.Object("SimMachine", a.Name, m.Name), sandbox.MergePatch(`{"spec":{"poweredOff":%t}}`, off))))
		})
	}
	ready := func(status corev1.ConditionStatus) {
		a.Must(client.IgnoreNotFound(sim.SetReady(a.Ctx, a.Workload, m.Name, status)))
	}
	switch a.dice.IntN(5) {
	case 0:
		a.fault("Node powered off")
		power(true)
		ready(corev1.ConditionUnknown)
	case 1:
		a.fault("Node object deleted")
		power(true)
		a.Await("the kubelet to stop", func() bool { return !a.Cloud.PoweredOn(m.Name) })
		a.Must(client.IgnoreNotFound(a.Workload.Delete(a.Ctx, &corev1.Node{Name: m.Name})))
	default:
		a.fault("Node NotReady")
		ready(corev1.ConditionFalse)
	}
	// A budget may need this Node's Pods before the scale-down can end.
	once := sync.OnceFunc(func() {
		power(false)
		ready(corev1.ConditionTrue)
	})
	timer := time.AfterFunc(10*time.Second, func() { _ = sandbox.Try(once) })
	return func() {
		timer.Stop()
		once()
	}
}

// restore pauses the Cluster and empties the Machines' statuses, as they are after a move or a restore.
func (a *actor) restore(machines []*clusterv1.Machine) {
	a.fault("statuses emptied")
	a.setPaused(true)
	for _, m := range machines {
		a.Await("core to pause "+m.Name, func() bool { return a.exists(a.Management, m) && conditions.IsTrue(m, clusterv1.PausedCondition) })
		a.insist(func() { a.Must(a.Management.Status().Patch(a.Ctx, m, sandbox.MergePatch(`{"status":null}`))) })
	}
}
