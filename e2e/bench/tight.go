package bench

import (
	"context"
	"fmt"
	"math/bits"
	"math/rand/v2"
	"slices"
	"strings"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"github.com/capi-scaledown/capi-scaledown/deletepolicy"
	"github.com/capi-scaledown/capi-scaledown/deletepolicy/fit"
	"github.com/capi-scaledown/capi-scaledown/e2e/sandbox"
	"github.com/capi-scaledown/capi-scaledown/e2e/sandbox/sim"
	"github.com/capi-scaledown/capi-scaledown/internal/text"
	"github.com/capi-scaledown/capi-scaledown/machine"
)

// shape is how many Machines a tight fleet has and keeps. Its Pods request 80% of the CPUs that stay.
type shape struct{ size, left int }

// The small shape runs on the sandbox. Many more of both are simulated, to count rare misses.
var small, large = shape{smallSize, 6}, shape{12, 8}

const smallSize, simulatedSeeds = 8, 300

// tightFleet gives the Nodes of these names one of three zones each, and Pods of 1 to 16 CPUs. A quarter of the apps
// are bound to a zone, and a quarter have host anti-affinity.
func (sh shape) tightFleet(seed int, fleet *sandbox.Fleet, names []string) (s fit.Snapshot) {
	random, free := rand.New(rand.NewPCG(uint64(seed), 1)), slices.Repeat([]int64{32}, sh.size) //nolint:gosec // It must be repeatable.
	for i, name := range names {
		s.Nodes = append(s.Nodes, sim.NewNode(name, sim.Spec{NodeLabels: map[string]string{sandbox.FleetLabel: fleet.Name, corev1.LabelTopologyZone: "abc"[i%3:][:1]}}))
	}
	for app, left := 0, int64(32*sh.left*80/100); left > 0; app++ {
		cpus, kind := []int64{1, 2, 2, 4, 4, 6, 8, 12, 16}[random.IntN(9)], random.IntN(4)
		template := fleet.NewPod(fmt.Sprint("app", app))
		template.Spec.Containers[0].Resources.Requests = corev1.ResourceList{corev1.ResourceCPU: *resource.NewQuantity(cpus, resource.DecimalSI)}
		zone, replicas := "abc"[random.IntN(3):][:1], 1+random.IntN(3)
		switch kind {
		case 0:
			template.Spec.NodeSelector[corev1.LabelTopologyZone] = zone
		case 1:
			template.Spec.Affinity = &corev1.Affinity{PodAntiAffinity: &corev1.PodAntiAffinity{RequiredDuringSchedulingIgnoredDuringExecution: []corev1.PodAffinityTerm{
				{TopologyKey: corev1.LabelHostname, LabelSelector: &metav1.LabelSelector{MatchLabels: template.Labels}},
			}}}
		}
		for _, i := range random.Perm(sh.size) {
			if replicas > 0 && left > 0 && free[i] >= cpus && (kind != 0 || s.Nodes[i].Labels[corev1.LabelTopologyZone] == zone) {
				pod := template.DeepCopy()
				pod.Name, pod.Spec.NodeName = fmt.Sprint(pod.Name, "-", replicas), names[i]
				s.Pods, replicas, left, free[i] = append(s.Pods, pod), replicas-1, left-cpus, free[i]-cpus
			}
		}
	}
	return s
}

// tightFleets shrinks one fleet per seed, and returns how many Pods each leaves Pending.
func tightFleets(ctx context.Context, s *sandbox.Sandbox, policy string, seeds int) []int {
	var pools []*sandbox.Pool
	for seed := range seeds {
		pools = append(pools, s.NewFleet(ctx, fmt.Sprint("tight-", seed)).AddSet("pool", smallSize, policy))
	}
	var sizes []int
	for seed, pool := range pools {
		sizes = append(sizes, pack(pool, seed))
		pool.Scale(small.left)
	}
	stranded := make([]int, seeds)
	for seed, pool := range pools {
		pool.Ready(small.left)
		pool.Await("the scheduler", func() bool {
			pods, decided := pool.Pods(), 0
			stranded[seed] = 0
			for _, pod := range pods {
				if pod.DeletionTimestamp == nil && slices.ContainsFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool { return c.Type == corev1.PodScheduled || c.Type == corev1.PodReady }) {
					decided++
				}
				if pod.Spec.NodeName == "" {
					stranded[seed]++
				}
			}
			return decided == sizes[seed] && len(pods) == decided
		})
		pool.Retire()
	}
	return stranded
}

// pack creates the Pods on their Nodes, and then ReplicaSets that adopt them. It returns how many there are.
func pack(pool *sandbox.Pool, seed int) int {
	var names []string
	for _, m := range pool.Ready(small.size) {
		names = append(names, m.Name)
	}
	slices.Sort(names) // Stock's Random order goes by name.
	layout, apps := small.tightFleet(seed, pool.Fleet, names), map[string]*appsv1.ReplicaSet{}
	for _, node := range layout.Nodes {
		pool.Must(pool.Workload.Patch(pool.Ctx, node, sandbox.MergePatch(`{"metadata":{"labels":{%q:%q}}}`, corev1.LabelTopologyZone, node.Labels[corev1.LabelTopologyZone])))
	}
	for _, pod := range layout.Pods {
		name, _, _ := strings.Cut(pod.Name, "-")
		if apps[name] == nil {
			apps[name] = &appsv1.ReplicaSet{Namespace: pod.Namespace, Name: name, Spec: appsv1.ReplicaSetSpec{
				Replicas: new(int32(0)), Selector: &metav1.LabelSelector{MatchLabels: pod.Labels},
				Template: corev1.PodTemplateSpec{ObjectMeta: metav1.ObjectMeta{Labels: pod.Labels}, Spec: *pod.Spec.DeepCopy()},
			}}
			apps[name].Spec.Template.Spec.NodeName = ""
		}
		*apps[name].Spec.Replicas++
		pool.Must(pool.Workload.Create(pool.Ctx, pod))
	}
	pool.AwaitPods(len(layout.Pods))
	for _, app := range apps {
		pool.Must(pool.Workload.Create(pool.Ctx, app))
	}
	pool.Await("the adoptions", func() bool {
		return !slices.ContainsFunc(pool.Pods(), func(pod *corev1.Pod) bool { return len(pod.OwnerReferences) == 0 })
	})
	return len(layout.Pods)
}

// simulate returns the simulation's verdict on LeastDisruptive's victims, and on the best of all choices.
func (sh shape) simulate(seed int) (ours, best fit.Verdict) {
	var names []string
	var machines []*clusterv1.Machine
	for i := range sh.size {
		m := &clusterv1.Machine{Name: fmt.Sprint("m", i)}
		m.Status.NodeRef.Name = m.Name
		names, machines = append(names, m.Name), append(machines, m)
	}
	layout := sh.tightFleet(seed, &sandbox.Fleet{Name: "tight"}, names)
	facts := machine.Observe(machines, machine.Workload{Nodes: layout.Nodes, Pods: layout.Pods}, time.Time{})
	verdict := func(take func(*deletepolicy.Room)) (worst fit.Verdict) {
		room := &deletepolicy.Room{Cluster: fit.New(layout)}
		take(room)
		for _, moves := range room.Moves() {
			worst = max(worst, moves.Worst().Verdict)
		}
		return worst
	}
	ours = verdict(func(room *deletepolicy.Room) {
		deletepolicy.Builtin("LeastDisruptive").Plan(deletepolicy.Request{Machines: facts, Surplus: sh.size - sh.left, Room: room})
	})
	best = ours
	for choice := uint(0); choice < 1<<sh.size && best != fit.Fits; choice++ {
		if bits.OnesCount(choice) == sh.size-sh.left {
			best = min(best, verdict(func(room *deletepolicy.Room) {
				for i, f := range facts {
					if choice>>i&1 == 1 {
						room.Vacate(f)
					}
				}
			}))
		}
	}
	return ours, best
}

func strandedTable(stock, ours []int) string {
	if len(stock) == 0 || len(ours) == 0 {
		return ""
	}
	rows := [][]string{{"TIGHT FLEET", "STRANDED: STOCK", "LEASTDISRUPTIVE", "THE BEST CHOICE"}}
	for seed := range stock {
		_, best := small.simulate(seed)
		rows = append(rows, []string{fmt.Sprint("seed ", seed), fmt.Sprint(stock[seed]), fmt.Sprint(ours[seed]), best.String()})
	}
	return "\n" + text.Table(rows) + "\n" + small.misses() + large.misses()
}

// misses says how often LeastDisruptive does worse than trying every choice of victims would.
func (sh shape) misses() string {
	possible, got := 0, map[fit.Verdict]int{}
	for seed := range simulatedSeeds {
		if ours, best := sh.simulate(seed); best == fit.Fits {
			possible++
			got[ours]++
		}
	}
	return fmt.Sprintf("From %d Machines to %d, some choice of victims fits in %d of %d simulated fleets. "+
		"LeastDisruptive's fits in %d, is tight in %d, and leaves a Pod no place in %d.\n",
		sh.size, sh.left, possible, simulatedSeeds, got[fit.Fits], got[fit.Tight], got[fit.NoPlace])
}
