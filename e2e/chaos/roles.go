package chaos

import (
	"slices"
	"strings"
	"sync"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capi-scaledown/capi-scaledown/api"
	"github.com/capi-scaledown/capi-scaledown/e2e/sandbox"
	"github.com/capi-scaledown/capi-scaledown/e2e/sandbox/sim"
)

// What the checker knows of the fleets.
const (
	fullSize, leastSize, autoscaledSize = 8, 3, 2
	// budgetApp has a budget, and soloApp one replica that is replaced first.
	budgetApp, soloApp, daemonApp = "app", "solo", "daemon"
	appSize, appMinimum           = 4, 2
	// batchedPolicy has a maxDeleting of 1.
	batchedPolicy           = "batched"
	plainSet, autoscaledSet = "plain", "autoscaled"
	provider                = "system:serviceaccount:cacppt-system:default"
)

// roles build a fleet and return its round. The first fleets get one each, and further ones those after the first three.
var roles = []func(*actor) (round func()){
	(*actor).masters, (*actor).sharedVolumes, (*actor).autoscaled,
	(*actor).replacingFirst, (*actor).batched, (*actor).budgeted, (*actor).bare,
}

func (a *actor) prepare(i int) (round func()) {
	var err error
	a.Link, err = a.NewLink(a.Workload)
	a.Must(err)
	a.Create()
	if once := 3; i >= len(roles) {
		i = once + (i-once)%(len(roles)-once)
	}
	if i > 0 {
		a.AwaitNode(a.AddMaster(sim.Spec{}))
	}
	return roles[i](a)
}

// masters has people race for a master, a provider ask to delete one, and a set that is not covered.
func (a *actor) masters() func() {
	masters := []*clusterv1.Machine{a.AddMaster(sim.Spec{}), a.AddMaster(sim.Spec{}), a.AddMaster(sim.Spec{})}
	a.AwaitNode(masters...)
	plain := a.AddSet(plainSet, 2, "Newest")
	asProvider, err := a.Management.As(provider)
	a.Must(err)
	return func() {
		a.raceForAMaster(masters)
		for i := range 10 {
			if i%5 == 0 {
				a.resize(plain, 1+i/5)
			}
			a.turn("a provider's delete, as a dry run")
			_ = asProvider.Delete(a.Ctx, masters[2].DeepCopy(), client.DryRunAll) // The audit log has the answer.
			time.Sleep(500 * time.Millisecond)
		}
	}
}

// raceForAMaster deletes two of the three at once, and replaces what went.
func (a *actor) raceForAMaster(masters []*clusterv1.Machine) {
	var wg sync.WaitGroup
	a.upgrading.RLock()
	for _, m := range masters[:2] {
		wg.Go(func() { _ = a.Management.Delete(a.Ctx, m) }) // The history shows which passed.
	}
	wg.Wait()
	a.upgrading.RUnlock()
	a.turn("race for a master")
	for i, m := range masters[:2] {
		if !a.exists(a.Management, m) || m.DeletionTimestamp != nil {
			a.Await("a master to go", func() bool { return !a.exists(a.Management, m) })
			a.insist(func() { masters[i] = a.AddMaster(sim.Spec{}) })
		}
	}
	a.AwaitNode(masters...)
}

// sharedVolumes empties two sets at once, which have the two copies of a volume.
func (a *actor) sharedVolumes() func() {
	left, right := a.AddSet("left", 0, "Custom"), a.AddSet("right", 0, "Custom")
	return func() {
		release := a.storeData(a.one(a.resize(left, 2)), a.one(a.resize(right, 2)))
		a.turn("two sets with one volume")
		a.scale(left, 0)
		a.scale(right, 0)
		a.Await("all but the last copy to go", func() bool { return len(left.Machines())+len(right.Machines()) <= 1 })
		a.awaitHold(left, right)
		release()
		left.Ready(0)
		a.shrunk(right, 0)
		a.scaleDowns.Add(2)
	}
}

// autoscaled has the autoscaler remove a Machine that never got a Node, and may be preserved at first.
func (a *actor) autoscaled() func() {
	pool := a.AddSet(autoscaledSet, autoscaledSize, "Custom")
	return func() {
		a.shrunk(pool, autoscaledSize)
		var nodeless *clusterv1.Machine
		a.insist(func() { nodeless = pool.Grow(false) })
		loop := func() {
			a.turn("autoscaler loop")
			_ = sandbox.Try(func() { _ = pool.AutoscalerLoop(nodeless) }) // It tries again on its next loop.
			time.Sleep(time.Second)
		}
		if a.chance(2) {
			release := a.preserve(nodeless)
			for range 4 {
				loop()
			}
			release()
		}
		a.Await("the autoscaler's victim to go", func() bool {
			loop()
			return !a.exists(a.Management, nodeless)
		})
		a.scaleDowns.Add(1)
	}
}

// oldestFirst makes the pool lose the Machines that have had time to get Pods.
func (a *actor) oldestFirst(add func(string, int32, string) *sandbox.Pool) *sandbox.Pool {
	pool := add("pool", fullSize, "Oldest")
	a.Annotate(pool.Object, api.DeletePolicyAnnotation, "Custom")
	pool.Ready(fullSize)
	a.AddDaemonSet(daemonApp)
	a.AddApp(budgetApp, appSize)
	a.AwaitPods(fullSize + appSize)
	a.AddBudget(budgetApp, budgetApp, appMinimum)
	return pool
}

func (a *actor) budgeted() func() {
	pool := a.oldestFirst(a.AddSet)
	return func() { a.shrinkAndRegrow(pool, 6) }
}

func (a *actor) bare() func() {
	pool := a.AddSet("pool", fullSize, "Custom")
	return func() { a.shrinkAndRegrow(pool, 6) }
}

func (a *actor) batched() func() {
	_, err := a.Management.Kubectl(a.Ctx, "---\n{apiVersion: "+api.Group+"/v1alpha1, kind: DeletePolicy, metadata: {name: "+batchedPolicy+"}, spec: {maxDeleting: 1}}",
		"apply", "-n", a.Name, "-f", "-")
	a.Must(err)
	pool := a.AddDeployment("pool", fullSize, batchedPolicy)
	return func() { a.shrinkAndRegrow(pool, 2) }
}

// replacingFirst changes its mind in mid-drain. It breaks no Node, as that would take the single replica down.
func (a *actor) replacingFirst() func() {
	pool := a.oldestFirst(a.AddDeployment)
	solo := a.NewApp(soloApp, 1, sandbox.Annotated(sim.StartTime, "2s"))
	metav1.SetMetaDataAnnotation(&solo.ObjectMeta, api.ReplaceFirstAnnotation, "true")
	a.Must(a.Workload.Create(a.Ctx, solo))
	setPolicy := func(name string) { a.insist(func() { a.Annotate(pool.Object, api.DeletePolicyAnnotation, name) }) }
	return func() {
		machines := a.resize(pool, fullSize)
		for len(machines) > leastSize && !a.done() {
			// Most of these reach the single replica.
			replicas := max(leastSize, len(machines)-1-max(0, slices.IndexFunc(machines, a.runsSolo)))
			mend := a.disturbLink()
			a.scale(pool, replicas)
			if !a.chance(4) { // The others race the choice.
				a.awaitDrain(machines)
			}
			time.Sleep(time.Duration(a.dice.IntN(2000)) * time.Millisecond)
			switch a.dice.IntN(6) {
			case 0, 1:
				a.turn("scale-up in mid-drain")
				a.awaitService(a.resize(pool, len(machines)))
				replicas = len(machines)
			case 2:
				a.turn("opt-out in mid-drain")
				setPolicy(api.NoPolicy)
				a.awaitService(pool.Ready(replicas))
				setPolicy("Custom")
				a.Await("the opt-in", func() bool {
					return !slices.ContainsFunc(pool.Machines(), func(m *clusterv1.Machine) bool { return m.Labels[api.CoveredLabel] != "true" })
				})
			}
			machines = a.shrunk(pool, replicas)
			a.scaleDowns.Add(1)
			mend()
		}
	}
}

func (a *actor) runsSolo(m *clusterv1.Machine) bool {
	for _, pod := range a.Pods() {
		if pod.Spec.NodeName == m.Name && strings.HasPrefix(pod.Name, soloApp) {
			return true
		}
	}
	return false
}
