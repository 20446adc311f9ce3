package e2e

import (
	"bytes"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	auditv1 "k8s.io/apiserver/pkg/apis/audit/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/cluster-api/util/conditions"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capi-scaledown/capi-scaledown/api"
	"github.com/capi-scaledown/capi-scaledown/e2e/sandbox"
	"github.com/capi-scaledown/capi-scaledown/e2e/sandbox/sim"
	"github.com/capi-scaledown/capi-scaledown/internal/observe"
)

// world is one test's Cluster.
type world struct {
	*sandbox.Fleet
	*WithT
	master *clusterv1.Machine
}

var worlds atomic.Int32

// parallel starts a test that shares the sandbox, with a Cluster that has one master.
func parallel(t *testing.T, edits ...func(*world)) *world {
	t.Parallel()
	return serial(t, edits...)
}

// serial starts a test that has the sandbox's programs to itself.
func serial(t *testing.T, edits ...func(*world)) *world {
	w := bare(t, edits...)
	w.master = w.AddMaster(sim.Spec{})
	w.AwaitNode(w.master)
	w.awaitConnection()
	return w
}

// bare makes a Cluster with no Machines.
func bare(t *testing.T, edits ...func(*world)) *world {
	w := &world{WithT: NewWithT(t), Fleet: &sandbox.Fleet{
		Sandbox: box, Name: fmt.Sprintf("t%d", worlds.Add(1)), Ctx: interrupted,
		Fail: func(err error) { t.Helper(); t.Fatal(err) },
	}}
	t.Log("Cluster", w.Name)
	for _, edit := range edits {
		edit(w)
	}
	w.Create()
	t.Cleanup(func() {
		if t.Failed() {
			out, _ := w.Management.Kubectl(w.Ctx, "", "-n", w.Name, "get", "machinesets,machines,events")
			t.Log(out)
		}
		w.Retire()
	})
	return w
}

// linked lets a test cut its workload cluster off.
func linked(w *world) {
	var err error
	w.Link, err = w.NewLink(w.Workload)
	w.Must(err)
}

// awaitConnection waits until the leader reads the workload cluster.
func (w *world) awaitConnection() {
	w.Eventually(func() float64 { return w.metric("workload_cluster_connected") }).Should(Equal(1.0))
}

// metric sums one of our metrics for this Cluster over both replicas.
func (w *world) metric(name string, labels ...string) (sum float64) {
	for _, manager := range w.Managers {
		if manager.Running() {
			value, err := manager.Metric(w.Ctx, "capi_scaledown_"+name, append(labels, "namespace", w.Name)...)
			w.Must(err)
			sum += value
		}
	}
	return sum
}

// stopManagers stops both replicas until the test restarts them, or ends.
func (w *world) stopManagers(t *testing.T) {
	w.StopManagers()
	t.Cleanup(func() { w.Must(w.StartManagers(w.Ctx)) })
}

// restartManagersWith gives both replicas one more argument until the test ends.
func (w *world) restartManagersWith(t *testing.T, arg string) {
	restart := func(edit func([]string) []string) {
		w.StopManagers()
		for _, manager := range w.Managers {
			manager.Args = edit(manager.Args)
		}
		w.Must(w.StartManagers(w.Ctx))
	}
	restart(func(args []string) []string { return append(args, arg) })
	t.Cleanup(func() { restart(func(args []string) []string { return args[:len(args)-1] }) })
}

func (w *world) kubectl(args ...string) (string, error) {
	return w.Management.Kubectl(w.Ctx, "", append([]string{"-n", w.Name}, args...)...)
}

// errorOf drops a command's output, which its error repeats.
func errorOf(_ string, err error) error { return err }

func (w *world) mustKubectl(args ...string) string {
	out, err := w.kubectl(args...)
	w.Must(err)
	return out
}

// rehearsal polls what kubectl would print. The webhooks that only warn are skipped when they are late.
func (w *world) rehearsal(args ...string) func() string {
	return func() string { return w.mustKubectl(append(args, "--dry-run=server")...) }
}

func (w *world) apply(manifest string, flags ...string) (string, error) {
	return w.Management.Kubectl(w.Ctx, manifest, append([]string{"-n", w.Name, "apply", "-f", "-"}, flags...)...)
}

// fresh reads object from the management cluster, and reports whether it exists.
func (w *world) fresh(object client.Object) bool {
	err := w.Management.Get(w.Ctx, client.ObjectKeyFromObject(object), object)
	if !apierrors.IsNotFound(err) {
		w.Must(err)
	}
	return err == nil
}

func (w *world) expectGone(objects ...client.Object) {
	w.THelper()
	for _, object := range objects {
		w.Eventually(w.fresh).WithArguments(object).Should(BeFalse(), "%s should go", object.GetName())
	}
}

// expectUntouched checks for a while that none of the Machines is leaving or deleting.
func (w *world) expectUntouched(machines ...*clusterv1.Machine) {
	w.THelper()
	w.Consistently(func() []string {
		return names(slices.DeleteFunc(slices.Clone(machines), func(m *clusterv1.Machine) bool { return w.fresh(m) && len(going([]*clusterv1.Machine{m})) == 0 }))
	}).Should(BeEmpty(), "these should stay")
}

// expectLeft waits until exactly these Machines are left in the pool, and checks that they stay.
func (w *world) expectLeft(pool *sandbox.Pool, machines ...*clusterv1.Machine) {
	w.THelper()
	w.Eventually(func() []string { return names(pool.Machines()) }).Should(ConsistOf(names(machines)))
	w.expectUntouched(machines...)
}

// expectSteady checks that a count comes to rest for that long.
func (w *world) expectSteady(count func() int, period time.Duration) {
	w.THelper()
	w.Eventually(func(g Gomega) {
		before := count()
		time.Sleep(period)
		g.Expect(count()).To(Equal(before))
	}).WithTimeout(3 * period).Should(Succeed())
}

func (w *world) awaitCovered(machines ...*clusterv1.Machine) {
	w.THelper()
	for _, m := range machines {
		w.Eventually(w.annotations(m)).Should(HaveKey(api.DrainHook))
	}
}

func (w *world) annotations(object client.Object) func() map[string]string {
	return func() map[string]string {
		w.fresh(object)
		return object.GetAnnotations()
	}
}

// condition polls one condition as "Reason: message".
func (w *world) condition(object client.Object, conditionType string) func() string {
	return func() string {
		w.fresh(object)
		if c := conditions.Get(object.(conditions.Getter), conditionType); c != nil {
			return c.Reason + ": " + c.Message
		}
		return ""
	}
}

func (w *world) setReport(pool *sandbox.Pool) func() string {
	return w.condition(pool.Object, api.ScaleDownCondition)
}

func (w *world) drainReport(m *clusterv1.Machine) func() string {
	return w.condition(m, api.DrainedCondition)
}

// events polls the messages of the Events with that reason.
func (w *world) events(on client.Object, reason string) func() []string {
	return func() []string {
		events, err := observe.List[corev1.Event](w.Ctx, w.Management, &corev1.EventList{}, client.InNamespace(w.Name),
			client.MatchingFields{"involvedObject.name": on.GetName(), "reason": reason})
		w.Must(err)
		var messages []string
		for _, event := range events {
			messages = append(messages, event.Message)
		}
		return messages
	}
}

func (w *world) node(m *clusterv1.Machine) *corev1.Node {
	node := &corev1.Node{}
	w.Must(w.Workload.Get(w.Ctx, client.ObjectKey{Name: m.Name}, node))
	return node
}

// podsOn polls the names of the Pods on m's Node.
func (w *world) podsOn(m *clusterv1.Machine) func() []string {
	return func() []string {
		return names(slices.DeleteFunc(w.Pods(), func(pod *corev1.Pod) bool { return pod.Spec.NodeName != m.Name }))
	}
}

// evictions returns all eviction requests for Pods whose name has the prefix.
func (w *world) evictions(prefix string) []auditv1.Event {
	return slices.DeleteFunc(w.Requests(w.Workload, "create", "pods"), func(e auditv1.Event) bool { return !strings.HasPrefix(e.ObjectRef.Name, prefix) })
}

// managerRequests returns what the manager has sent to the management cluster.
func (w *world) managerRequests(verb, resource string) []auditv1.Event {
	return slices.DeleteFunc(w.Requests(w.Management, verb, resource), func(e auditv1.Event) bool { return e.User.Username != sandbox.ManagerUser })
}

// deleted names the Machines whose DELETE has passed, in order.
func (w *world) deleted() []string {
	var machines []string
	for _, e := range w.Requests(w.Management, "delete", "machines") {
		if e.ResponseStatus.Code < 300 && !dryRun(e) && !slices.Contains(machines, e.ObjectRef.Name) { // Core may repeat a DELETE.
			machines = append(machines, e.ObjectRef.Name)
		}
	}
	return machines
}

func dryRun(e auditv1.Event) bool {
	return e.RequestObject != nil && bytes.Contains(e.RequestObject.Raw, []byte(`"dryRun"`))
}

// going names the Machines that are leaving or deleting.
func going(machines []*clusterv1.Machine) []string {
	return names(slices.DeleteFunc(slices.Clone(machines), func(m *clusterv1.Machine) bool {
		return m.DeletionTimestamp == nil && m.Annotations[api.LeavingAnnotation] == ""
	}))
}

// delete deletes as kubectl does.
func (w *world) delete(object client.Object, options ...client.DeleteOption) error {
	return w.Management.Delete(w.Ctx, object, append(options, client.PropagationPolicy(metav1.DeletePropagationBackground))...)
}

func (w *world) deleteAs(user string, object client.Object, options ...client.DeleteOption) error {
	c, err := w.Management.As(user)
	w.Must(err)
	return c.Delete(w.Ctx, object, options...)
}

func (w *world) mark(m *clusterv1.Machine) { w.Annotate(m, clusterv1.DeleteMachineAnnotation, "yes") }

// addHealthCheck has core remediate the pool's Machines as soon as their Node is NotReady.
func (w *world) addHealthCheck(pool *sandbox.Pool) {
	w.Must(w.Management.Create(w.Ctx, &clusterv1.MachineHealthCheck{ObjectMeta: w.Meta("check"), Spec: clusterv1.MachineHealthCheckSpec{
		ClusterName: w.Name, Selector: metav1.LabelSelector{MatchLabels: map[string]string{sandbox.PoolLabel: pool.Object.GetName()}},
		Checks: clusterv1.MachineHealthCheckChecks{UnhealthyNodeConditions: []clusterv1.UnhealthyNodeCondition{
			{Type: corev1.NodeReady, Status: corev1.ConditionFalse, TimeoutSeconds: new(int32(0))},
		}},
	}}))
}

func names[T client.Object](objects []T) []string {
	all := make([]string, len(objects))
	for i, object := range objects {
		all[i] = object.GetName()
	}
	return all
}

// containing matches text that has all the parts.
func containing(parts ...string) OmegaMatcher {
	matchers := make([]OmegaMatcher, len(parts))
	for i, part := range parts {
		matchers[i] = ContainSubstring(part)
	}
	return And(matchers...)
}

// refusedWith matches an error whose message has all the parts.
func refusedWith(parts ...string) OmegaMatcher { return MatchError(containing(parts...)) }
