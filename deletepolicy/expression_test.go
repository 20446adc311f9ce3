package deletepolicy_test

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"sigs.k8s.io/yaml"

	"github.com/capi-scaledown/capi-scaledown/api/v1alpha1"
	"github.com/capi-scaledown/capi-scaledown/deletepolicy"
	"github.com/capi-scaledown/capi-scaledown/machine"
	. "github.com/capi-scaledown/capi-scaledown/machine/fixture"
)

func ordering(expression string) string {
	return fmt.Sprintf(`order: [{name: rule, expression: %q}]`, expression)
}

var badSpecs = map[string]string{
	`order: [{criterion: Spot}]`:                           `spec.order[0].criterion: Unsupported value: "Spot"`,
	`order: [{criterion: Marked}, {criterion: " marked"}]`: `spec.order[1].criterion: Duplicate`,
	`order: [{}]`: `spec.order[0]: Required`,
	`order: [{criterion: Marked, expression: "true"}]`:            `spec.order[0]: Forbidden`,
	`order: [{expression: "true"}]`:                               `spec.order[0].name`,
	`protect: [{name: "a\"}", expression: "true"}]`:               `spec.protect[0].name`,
	`protect: [{name: a, expression: "1"}]`:                       `must be bool`,
	`localData: Sometimes`:                                        `"Keep", "Last", "Ignore"`,
	`base: Gentle`:                                                `spec.base: Unsupported value: "Gentle"`,
	`undoWindow: "10"`:                                            `spec.undoWindow`,
	`giveUpAfter: -5m`:                                            `spec.giveUpAfter`,
	ordering("now.getHours('Europe/Berln') > 3"):                  `line 1, column 14: there is no time zone "Europe/Berln"`,
	`maxDeleting: -1`:                                             `spec.maxDeleting`,
	`maxDeleting: 101%`:                                           `spec.maxDeleting`,
	`maxDeleting: few`:                                            `spec.maxDeleting`,
	`order: [` + strings.Repeat(`{criterion: Marked},`, 33) + `]`: `at most 32`,
	ordering("true &&\n  nod.spec.unschedulable"):                 `line 2, column 3: undeclared reference to 'nod'`,
	ordering("machine.spec.version"):                              `the result is string`,
	ordering("machine.spec.version > 3"):                          `no matching overload`,
	ordering("pods.all(a, pods.all(b, pods.all(c, true)))"):       `estimated cost`,
	ordering("true" + strings.Repeat(" ", 4096)):                  `Too long`,
}

func TestBadPolicies(t *testing.T) {
	for spec, want := range badSpecs {
		_, err := tryCompile(spec)
		NewWithT(t).Expect(err).To(MatchError(ContainSubstring(want)), spec)
	}
}

var withGPU = Runs(func(pod *corev1.Pod) {
	pod.Spec.Containers = []corev1.Container{{Resources: corev1.ResourceRequirements{Limits: corev1.ResourceList{"nvidia.com/gpu": resource.MustParse("2")}}}}
	pod.Spec.Volumes = []corev1.Volume{{EmptyDir: &corev1.EmptyDirVolumeSource{}}}
})

var trueExpressions = []string{
	`now.getHours('Europe/Berlin') == 13 && now.getHours('-02:00') == 10`,
	`machine.metadata.name == 'm' && node.metadata.labels['kubernetes.io/hostname'] == 'm'`,
	`!('x' in machine.metadata.labels) && machine.spec.version == '' && !has(machine.spec.version)`,
	`machine.status.nodeInfo.kubeletVersion == '' && !has(machine.status.nodeInfo)`,
	`machine.?spec.?version.orValue('none') == 'none' && machine.?spec.?providerID.orValue('') == 'vm://m'`,
	`now - machine.metadata.creationTimestamp == duration('24h')`,
	`node.status.conditions.exists(c, c.type == 'Ready' && c.status == 'True')`,
	`pods.exists(p, p.spec.containers.exists(c, quantity(c.resources.limits['nvidia.com/gpu']).asInteger() == 2))`,
	`pods[0].spec.volumes.exists(v, has(v.emptyDir)) && pods[0] == pods[0] && pods[0].spec.priority == 0`,
	`pods.map(p, p.metadata.namespace) == ['apps'] && dyn(pods[0]).spec.nodeName == 'm'`,
	`node.metadata.labels.exists(k, k.matches('host.*'))`,
}

func TestExpressionsSeeTheObjects(t *testing.T) {
	for _, expression := range trueExpressions {
		p := plan(compile(t, ordering(expression)), 1, New("m", withGPU))
		NewWithT(t).Expect(p.Errors).To(BeEmpty(), expression)
		NewWithT(t).Expect(p.Places[0].Reason()).To(Equal("rule rule is true"), expression)
	}
}

func TestPodsAreReadOnlyWhenNamed(t *testing.T) {
	g := NewWithT(t)
	g.Expect(custom.Needs & machine.Pods).To(BeZero())
	g.Expect(compile(t, ordering(`'pods' in node.metadata.labels`)).Needs & machine.Pods).To(BeZero())
	g.Expect(compile(t, ordering(`size(pods)`)).Needs & machine.Pods).NotTo(BeZero())
}

func TestFailuresNeverHurryAMachine(t *testing.T) {
	g := NewWithT(t)
	for _, expression := range []string{`-100 / size(pods)`, `1.0 / double(size(pods))`, `pods[0].metadata.name == ''`} {
		p := plan(compile(t, ordering(expression)), 1, New("a"), New("b", Runs()))
		g.Expect(fates(p)).To(HaveExactElements("b:Goes", "a:Stays"), expression)
		g.Expect(p.Errors).To(ConsistOf(MatchError(ContainSubstring("rule rule failed for Machine a"))))
	}

	p := plan(compile(t, `protect: [{name: rule, expression: "pods[0].metadata.name == ''"}]`), 2, New("a"), New("b", Runs()))
	g.Expect(fates(p)).To(HaveExactElements("a:Held", "b:Goes"))
	g.Expect(p.Errors).To(HaveLen(1))
}

func TestCostIsLimitedAtRunTimeToo(t *testing.T) {
	crowded := New("m")
	for range 1000 {
		Runs()(crowded)
	}
	p := plan(compile(t, ordering(`pods.all(a, pods.all(b, true))`)), 1, crowded)
	NewWithT(t).Expect(p.Errors).To(ConsistOf(MatchError(ContainSubstring("cost limit exceeded"))))
}

func TestSamples(t *testing.T) {
	version := func(v string) Trait { return func(h *Host) { h.Machine.Spec.Version = v } }
	gpu := func(h *Host) { h.Node.Status.Capacity = corev1.ResourceList{"nvidia.com/gpu": resource.MustParse("8")} }
	for name, ladder := range map[string][]rung{
		"spot-first":        {{"spot", func(h *Host) { h.Node.Labels["cluster.x-k8s.io/interruptible"] = "" }}, {"spot", Runs()}},
		"old-version-first": {{"old-version", version("v1.9.11")}, {"old-version", version("v1.33.2")}, {"old-version", version("v1.33.10+rke2r1")}, {"old-version", version("")}},
		"spot-ladder":       {{"ladder", Runs()}, {"ladder", func(h *Host) { h.Node.Labels["cluster.x-k8s.io/interruptible"] = "" }}, {"ladder", func(h *Host) { h.Machine.Labels = map[string]string{"example.com/base": ""} }}},
		"gpu-last":          {{"no-gpu", Runs()}, {"gpu-idle", gpu}, {"gpu-idle", func(h *Host) { gpu(h); withGPU(h) }}},
	} {
		t.Run(name, func(t *testing.T) {
			g := NewWithT(t)
			file, err := os.ReadFile("../config/samples/" + name + ".yaml")
			g.Expect(err).NotTo(HaveOccurred())
			stored := &v1alpha1.DeletePolicy{}
			g.Expect(yaml.UnmarshalStrict(file, stored)).To(Succeed())
			policy, errs := deletepolicy.Compile(stored)
			g.Expect(errs).To(BeEmpty())
			expectLadder(t, policy, append(healthLadder, ladder...))
		})
	}
}

// Whatever compiles must plan, and must leave a preserved Machine alone.
func FuzzPolicy(f *testing.F) {
	for spec := range badSpecs {
		f.Add(spec)
	}
	for _, expression := range trueExpressions {
		f.Add(ordering(expression))
	}
	f.Fuzz(func(t *testing.T, spec string) {
		if policy, err := tryCompile(spec); err == nil {
			p := plan(policy, 3, New("kept", Preserved), New("gpu", withGPU), New("new", Nodeless))
			NewWithT(t).Expect(fates(p)).To(And(HaveLen(3), ContainElement("kept:Held")))
		}
	})
}

// The image has no zone database, and the computer that runs this test has one.
func TestZoneDatabaseIsBuiltIn(t *testing.T) {
	out, err := exec.CommandContext(t.Context(), "go", "list", "-f", `{{join .Imports " "}}`, ".").Output()
	NewWithT(t).Expect(strings.Fields(string(out)), err).To(ContainElement("time/tzdata"))
}

func TestPlanThatIsCutShortChoosesNobody(t *testing.T) {
	ctx, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
	defer cancel()

	p, err := compile(t, ordering("lists.range(100000).all(x, x >= 0)")).PlanContext(ctx, deletepolicy.Request{Machines: Observe(New("a"), New("b")), Surplus: 1})

	NewWithT(t).Expect(err).To(MatchError(context.DeadlineExceeded))
	NewWithT(t).Expect(p.Places).To(BeEmpty())
}
