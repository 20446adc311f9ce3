package bench

import (
	"context"
	"fmt"
	"maps"
	"math"
	"math/rand/v2"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"github.com/capi-scaledown/capi-scaledown/e2e/sandbox"
	"github.com/capi-scaledown/capi-scaledown/internal/text"
)

// An uneven fleet shrinks by a third.
const unevenSize, unevenLeft = 18, 12

// disruption is what one scale-down cost.
type disruption struct{ evicted, primaries, skew int }

// unevenFleets shrinks one fleet per seed. They run side by side, as nothing is timed.
func unevenFleets(ctx context.Context, s *sandbox.Sandbox, policy string, seeds int) []disruption {
	var pools []*sandbox.Pool
	var zones []map[string]string
	for seed := range seeds {
		pools = append(pools, s.NewFleet(ctx, fmt.Sprint("uneven-", seed)).AddSet("pool", unevenSize, policy))
	}
	for seed, pool := range pools {
		zones = append(zones, load(pool, rand.New(rand.NewPCG(uint64(seed), 0)))) //nolint:gosec // It must be repeatable.
		pool.Scale(unevenLeft)
	}
	results := make([]disruption, seeds)
	for seed, pool := range pools {
		left := map[string]int{"a": 0, "b": 0, "c": 0}
		for _, m := range pool.Ready(unevenLeft) {
			left[zones[seed][m.Name]]++
		}
		sizes := slices.Collect(maps.Values(left))
		results[seed].skew = slices.Max(sizes) - slices.Min(sizes)
		for _, request := range pool.Requests(s.Workload, "create", "pods") {
			if request.ResponseStatus.Code < 300 {
				results[seed].evicted++
				if strings.HasPrefix(request.ObjectRef.Name, "primary") {
					results[seed].primaries++
				}
			}
		}
	}
	return results
}

// load gives each Machine a random zone and a log-normal number of Pods, with a median of 6, and places three
// database primaries. It returns the zones.
func load(pool *sandbox.Pool, random *rand.Rand) map[string]string {
	machines, zones, pods := pool.Ready(unevenSize), map[string]string{}, 3
	// Stock's Random order goes by name, so this makes its result follow from the seed too.
	slices.SortFunc(machines, func(a, b *clusterv1.Machine) int { return strings.Compare(a.Name, b.Name) })
	for _, m := range machines {
		zones[m.Name] = []string{"a", "b", "c"}[random.IntN(3)]
		pool.Must(pool.Workload.Patch(pool.Ctx, &corev1.Node{Name: m.Name},
			sandbox.MergePatch(`{"metadata":{"labels":{%q:%q}}}`, corev1.LabelTopologyZone, zones[m.Name])))
		for range min(60, int(6*math.Exp(random.NormFloat64()))) {
			pods++
			pool.AddPod(fmt.Sprint("pod-", pods), m)
		}
	}
	for _, i := range random.Perm(unevenSize)[:3] {
		pool.AddPod(fmt.Sprint("primary-", i), machines[i], sandbox.Labelled("cnpg.io/instanceRole", "primary"))
	}
	pool.AwaitPods(pods)
	return zones
}

func disruptionTable(stock, ours []disruption) string {
	if len(stock) == 0 || len(ours) == 0 {
		return ""
	}
	rows := [][]string{{"UNEVEN FLEET", "EVICTED: STOCK", "LEASTDISRUPTIVE", "PRIMARIES: STOCK", "LEASTDISRUPTIVE", "ZONE SKEW: STOCK", "LEASTDISRUPTIVE"}}
	var total [6]int
	add := func(name string, values [6]int) {
		row := []string{name}
		for i, value := range values {
			row, total[i] = append(row, fmt.Sprint(value)), total[i]+value
		}
		rows = append(rows, row)
	}
	for seed, s := range stock {
		o := ours[seed]
		add(fmt.Sprint("seed ", seed), [6]int{s.evicted, o.evicted, s.primaries, o.primaries, s.skew, o.skew})
	}
	add("sum", total)
	return "\n" + text.Table(rows)
}
