package deletepolicy_test

import (
	"errors"
	"fmt"
	"testing"
	"time"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"

	"github.com/capi-scaledown/capi-scaledown/api/v1alpha1"
	"github.com/capi-scaledown/capi-scaledown/deletepolicy"
	"github.com/capi-scaledown/capi-scaledown/machine"
	. "github.com/capi-scaledown/capi-scaledown/machine/fixture"
)

var custom, leastDisruptive = deletepolicy.Builtin("custom"), deletepolicy.Builtin("LeastDisruptive")

func tryCompile(spec string) (*deletepolicy.Policy, error) {
	stored := &v1alpha1.DeletePolicy{Name: "mine"}
	if err := yaml.UnmarshalStrict([]byte(spec), &stored.Spec); err != nil {
		return nil, err
	}
	policy, errs := deletepolicy.Compile(stored)
	return policy, errs.ToAggregate()
}

func compile(tb testing.TB, spec string) *deletepolicy.Policy {
	tb.Helper()
	policy, err := tryCompile(spec)
	NewWithT(tb).Expect(err).NotTo(HaveOccurred())
	return policy
}

func plan(policy *deletepolicy.Policy, surplus int, hosts ...*Host) deletepolicy.Plan {
	return policy.Plan(deletepolicy.Request{Machines: Observe(hosts...), Surplus: surplus})
}

// fates writes a plan as "name:Fate", in order.
func fates(p deletepolicy.Plan) []string {
	var all []string
	for _, place := range p.Places {
		all = append(all, place.Machine.Name+":"+string(place.Fate))
	}
	return all
}

type rung struct {
	criterion string
	trait     Trait
}

// expectLadder checks every pair both ways. The Machine that must go later is newer, and first by name.
func expectLadder(t *testing.T, policy *deletepolicy.Policy, ladder []rung) {
	t.Helper()
	g := NewWithT(t)
	for i, sooner := range ladder {
		for j, later := range ladder[i+1:] {
			a, b := New("z", sooner.trait, Aged(time.Hour)), New("a", later.trait, Aged(time.Minute))
			for _, hosts := range [][]*Host{{a, b}, {b, a}} {
				first := plan(policy, 1, hosts...).Places[0]
				g.Expect(first.Machine.Name).To(Equal("z"), "rung %d before rung %d", i, i+1+j)
				g.Expect(first.Criterion()).To(BeElementOf(sooner.criterion, later.criterion))
				g.Expect(first.Reason()).NotTo(BeEmpty())
			}
		}
	}
}

var healthLadder = []rung{
	{"Deleting", Deleting}, {"AutoscalerDrained", Autoscaled}, {"NoNode", Nodeless}, {"Marked", Marked},
	{"NotReady", NotReady}, {"Failed", Failed}, {"Updating", Updating},
}

func TestCustomOrder(t *testing.T) {
	expectLadder(t, custom, append(healthLadder, rung{"", Cordoned}))
}

func TestLeastDisruptiveOrder(t *testing.T) {
	expectLadder(t, leastDisruptive, append(healthLadder, []rung{
		{"Cordoned", Cordoned},
		{"EvictionCost", Daemon},
		{"EvictionCost", Runs(PodAnnotation(corev1.PodDeletionCost, "-100"))},
		{"EvictionCost", Runs()},
		{"EvictionCost", func(h *Host) { Runs()(h); Runs()(h) }},
		{"EvictionCost", Runs(func(pod *corev1.Pod) { pod.Spec.Priority = new(int32(1_000_000)) })},
		{"BudgetBlocked", Guarded},
		{"DatabasePrimary", Primary},
		{"DoNotDisrupt", Runs(PodAnnotation("karpenter.sh/do-not-disrupt", "true"))},
	}...))
}

func TestSignsOfPrimariesAndOfPodsThatAskToStay(t *testing.T) {
	nodeSays := func(key string) Trait {
		return func(h *Host) { h.Node.Annotations = map[string]string{key: "True"} }
	}
	for criterion, traits := range map[string][]Trait{
		"DatabasePrimary": {Primary, Runs(PodLabel("role", "primary")), Runs(PodLabel("cnpg.io/instanceRole", "primary"))},
		"DoNotDisrupt": {
			Runs(PodAnnotation("cluster-autoscaler.kubernetes.io/safe-to-evict", "false")),
			nodeSays("karpenter.sh/do-not-disrupt"), nodeSays("cluster-autoscaler.kubernetes.io/scale-down-disabled"),
		},
	} {
		for _, trait := range traits {
			expectLadder(t, leastDisruptive, []rung{{criterion, Runs(PodLabel("spilo-role", "replica"))}, {criterion, trait}})
		}
	}
}

func TestAgeThenName(t *testing.T) {
	g := NewWithT(t)
	machines := Observe(New("old", Aged(time.Hour)), New("b", Aged(time.Minute)), New("a", Aged(time.Minute)))

	newest := custom.Plan(deletepolicy.Request{Machines: machines, Surplus: 1})
	oldest := custom.Plan(deletepolicy.Request{Machines: machines, Surplus: 1, OldestFirst: true})

	g.Expect(fates(newest)).To(HaveExactElements("a:Goes", "b:Stays", "old:Stays"))
	g.Expect(newest.Places[0].Reason()).To(Equal("it ties with b on every rule"))
	g.Expect(fates(oldest)).To(HaveExactElements("old:Goes", "a:Stays", "b:Stays"))
	g.Expect(oldest.Places[0].Criterion()).To(Equal("Oldest"))
}

func TestVictimsAreExplainedAgainstWhoStays(t *testing.T) {
	g := NewWithT(t)
	hosts := []*Host{New("a", NotReady, Aged(time.Minute)), New("b", NotReady), New("c")}
	criteria := func(surplus int) (all []string) {
		for _, place := range plan(custom, surplus, hosts...).Places {
			all = append(all, place.Criterion())
		}
		return all
	}
	g.Expect(criteria(2)).To(HaveExactElements("NotReady", "NotReady", "NotReady"))
	g.Expect(criteria(3)).To(HaveExactElements("NotReady", "NotReady", deletepolicy.AllGo))
	g.Expect(criteria(1)).To(HaveExactElements("Newest", "Newest", "NotReady"))
}

func TestFates(t *testing.T) {
	mirrored := func(h *Host) { h.Volumes = append(h.Volumes, Volume("mirrored", corev1.LabelHostname, "a", "b")) }
	for name, tc := range map[string]struct {
		spec    string
		surplus int
		traits  [3]Trait
		want    string
		short   int
	}{
		"deleting fills the surplus":      {`{}`, 1, [3]Trait{2: Deleting}, "[c:Deleting a:Stays b:Stays]", 0},
		"preserved and deleting":          {`{}`, 1, [3]Trait{2: func(h *Host) { Deleting(h); Preserved(h) }}, "[c:Deleting a:Stays b:Stays]", 0},
		"the next takes a preserved turn": {`{}`, 1, [3]Trait{Preserved}, "[a:Held b:Goes c:Stays]", 0},
		"too few may go":                  {`{}`, 3, [3]Trait{Preserved, Paused}, "[a:Held b:Held c:Goes]", 2},
		"marked and held":                 {`{}`, 2, [3]Trait{2: func(h *Host) { Autoscaled(h); LocalData(h) }}, "[c:Waits a:Goes b:Stays]", 1},
		"local data is kept":              {`{}`, 3, [3]Trait{LocalData}, "[a:Held b:Goes c:Goes]", 1},
		"the last copy is kept":           {`{}`, 2, [3]Trait{mirrored}, "[a:Goes b:Held c:Goes]", 0},
		"local data goes last":            {`localData: last`, 3, [3]Trait{func(h *Host) { LocalData(h); NotReady(h) }}, "[b:Goes c:Goes a:Goes]", 0},
		"local data is ignored":           {`localData: " IGNORE"`, 1, [3]Trait{LocalData}, "[a:Goes b:Stays c:Stays]", 0},
		"no policy lifts preserve":        {`localData: Ignore`, 1, [3]Trait{Preserved}, "[a:Held b:Goes c:Stays]", 0},
		"maxDeleting":                     {`maxDeleting: 2`, 3, [3]Trait{Deleting}, "[a:Deleting b:Goes c:Queued]", 0},
		"maxDeleting rounds up":           {`maxDeleting: 1 %`, 2, [3]Trait{}, "[a:Goes b:Queued c:Stays]", 0},
		"maxDeleting in quotes":           {`maxDeleting: "2"`, 3, [3]Trait{}, "[a:Goes b:Goes c:Queued]", 0},
		"an empty status waits in place":  {`{}`, 1, [3]Trait{Restored}, "[a:Waits b:Stays c:Stays]", 1},
		"an empty status is not nodeless": {`{}`, 1, [3]Trait{2: Restored}, "[a:Goes b:Stays c:Stays]", 0},
		"deleting is always first":        {`order: [{criterion: cordoned}, {criterion: Deleting}]`, 1, [3]Trait{Cordoned, Deleting}, "[b:Deleting a:Stays c:Stays]", 0},
	} {
		t.Run(name, func(t *testing.T) {
			g := NewWithT(t)
			hosts := []*Host{New("a"), New("b"), New("c")}
			for i, trait := range tc.traits {
				if trait != nil {
					trait(hosts[i])
				}
			}
			p := plan(compile(t, tc.spec), tc.surplus, hosts...)
			g.Expect(fmt.Sprint(fates(p))).To(Equal(tc.want))
			g.Expect(p.Short).To(Equal(tc.short))
		})
	}
}

func TestUnreadableClusterLetsOnlyThoseGoThatHaveNoVMOrAreMarked(t *testing.T) {
	noVM := func(h *Host) { h.Machine.Spec.ProviderID = "" }
	machines, _ := Workload(New("plain"), New("nodeless", Nodeless, noVM), New("restored", Restored), New("marked", Marked),
		New("marked-restored", Marked, Restored), New("autoscaled", Autoscaled))
	observed := machine.Observe(machines, machine.Workload{Err: errors.New("down")}, Now)

	p := custom.Plan(deletepolicy.Request{Machines: observed, Surplus: 6})

	NewWithT(t).Expect(fates(p)).To(HaveExactElements(
		"autoscaled:Waits", "nodeless:Goes", "marked:Goes", "marked-restored:Waits", "plain:Held", "restored:Waits"))
}

func TestZonesAreRecountedAfterEveryPick(t *testing.T) {
	var hosts []*Host
	for _, name := range []string{"a1", "a2", "a3", "b1", "b2", "b3", "b4", "c1"} {
		hosts = append(hosts, New(name, InZone(name[:1])))
	}
	Preserved(hosts[3])

	p := plan(leastDisruptive, 4, hosts...)

	NewWithT(t).Expect(fates(p)[:5]).To(HaveExactElements("b1:Held", "b2:Goes", "a1:Goes", "b3:Goes", "a2:Goes"))
}
