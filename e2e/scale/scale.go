// Package scale measures the manager against large fleets. They are only objects: Cluster API's own manager and
// the simulated cloud are left out, as two cores cannot carry them at this size.
package scale

import (
	"context"
	"fmt"
	"io"
	"os/exec"
	"slices"
	"sync/atomic"
	"time"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	autoscalingv1 "k8s.io/api/autoscaling/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	auditv1 "k8s.io/apiserver/pkg/apis/audit/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capi-scaledown/capi-scaledown/e2e/sandbox"
	"github.com/capi-scaledown/capi-scaledown/internal/text"
)

const (
	clusters    = 50
	unreachable = 10
	idleFor     = 30 * time.Second
)

// Run measures each size in a sandbox of its own, and prints one table.
func Run(ctx context.Context, sizes []int, out, progress io.Writer) error {
	rows := [][]string{{"MACHINES"}}
	for _, size := range sizes {
		if size < 10*clusters || size%clusters != 0 {
			return fmt.Errorf("%d is not a multiple of %d and at least %d", size, clusters, 10*clusters)
		}
		rows[0] = append(rows[0], fmt.Sprint(size))
		row := 0
		note := func(what, format string, args ...any) {
			if row++; row == len(rows) {
				rows = append(rows, []string{what})
			}
			rows[row] = append(rows[row], fmt.Sprintf(format, args...))
			_, _ = fmt.Fprintf(progress, "%d Machines, %s: %s\n", size, what, fmt.Sprintf(format, args...))
		}
		options := sandbox.Options{Replicas: 1, Bare: true, SeparateWorkload: true, Progress: progress}
		if err := sandbox.With(ctx, options, func(s *sandbox.Sandbox) {
			(&trial{Fleet: s.Scripted(ctx, ""), manager: s.Managers[0], perSet: size / clusters, note: note}).run()
		}); err != nil {
			return err
		}
	}
	_, err := fmt.Fprint(out, text.Table(rows))
	return err
}

type trial struct {
	*sandbox.Fleet
	manager *sandbox.Process
	perSet  int
	pools   []*sandbox.Pool
	note    func(what, format string, args ...any)
}

func (t *trial) run() {
	plugin, err := t.Build(t.Ctx, io.Discard, "./cmd/kubectl-scaledown")
	t.Must(err)
	t.manager.Stop()
	var hang, never atomic.Bool
	for i := range clusters {
		name, flag := fmt.Sprint("cluster-", i), &never
		if i >= clusters-unreachable {
			flag = &hang
		}
		workload, err := view(t.Workload, name, flag)
		t.Must(err)
		defer workload.Close()
		pool := newPool(t.Ctx, t.Sandbox, name, workload)
		pool.Scale(t.perSet)
		t.Each(t.perSet, func(i int) { addMachine(pool, i) })
		t.pools = append(t.pools, pool)
	}
	defer t.manager.Kill() // Its watches would keep the views open.

	t.note("First start, until all Machines are hooked", "%.1f s", t.start().Seconds())
	t.manager.Stop()
	t.note("Restart, until idle", "%.1f s", t.start().Seconds())
	t.idle("no Pods")
	first, second := t.pools[0], t.pools[1]
	t.addPods(first, 20_000)
	t.addPods(second, 200)
	t.idle("20,000 Pods")
	t.dryRuns("Gate, on core's pick", sandbox.CoreUser)
	t.dryRuns("Gate, on a person's delete", "person")
	t.note("Metrics scrape, median", "%s", percentile(t.times(20, func(int) {
		_, err := sandbox.Get(t.Ctx, "http://"+t.manager.MetricsAddress+"/metrics")
		t.Must(err)
	}), 50))
	command := func(what string, args ...string) {
		t.note(what, "%s", percentile(t.times(3, func(int) {
			t.Must(exec.CommandContext(t.Ctx, plugin, append([]string{"--kubeconfig", t.Management.Kubeconfig, "-n", first.Name}, args...)...).Run())
		}), 50))
	}
	command("plan -o name", "plan", "ms/"+first.Object.GetName(), "--replicas=5", "-o=name")
	command("plan with fit, 20,000 Pods", "plan", "ms/"+first.Object.GetName(), "--replicas=5")
	command("plan with fit, 200 Pods", "plan", "ms/"+second.Object.GetName(), "--replicas=5", "-n", second.Name)
	command("status -A", "status", "-A")
	t.scaleWarning("Scale with its warning, 20,000 Pods", first)
	t.scaleWarning("Scale with its warning, 200 Pods", second)

	t.firstDelete("Scale to the choice", t.pools[:20])
	hang.Store(true)
	for _, pool := range t.pools[clusters-unreachable:] {
		pool.Scale(1)
	}
	time.Sleep(2 * time.Second) // Their first reads of the management cluster are those of any scale-down.
	t.firstDelete("The same, while 10 clusters hang", t.pools[20:40])
	t.note("Resident at the end", "%.0f MiB", t.metric("process_resident_memory_bytes")/(1<<20))

	t.Must(t.Management.Delete(t.Ctx, &admissionv1.ValidatingWebhookConfiguration{Name: "capi-scaledown-guards"}))
	time.Sleep(time.Second)
	t.dryRuns("A person's delete with no webhook", "person")

	t.manager.Kill() // It would prune them.
	t.Each(10, func(i int) { addRecord(second, i) })
	command("history, 10 records", "history", "-n", second.Name)
	t.Each(10_000, func(i int) { addRecord(first, i) })
	command("history, 10,000 records", "history")
}

func (t *trial) addPods(pool *sandbox.Pool, n int) {
	t.Each(n, func(i int) {
		pool.AddPod(fmt.Sprint("pod-", i), &clusterv1.Machine{ObjectMeta: pool.Meta(machineName(pool, i%t.perSet))})
	})
}

// scaleWarning times a dry run of a scale-down by one.
func (t *trial) scaleWarning(what string, pool *sandbox.Pool) {
	t.note(what+": median", "%s", percentile(t.times(9, func(int) {
		t.Must(t.Management.SubResource("scale").Patch(t.Ctx, pool.Object, sandbox.MergePatch(`{"spec":{"replicas":%d}}`, t.perSet-1),
			client.WithSubResourceBody(&autoscalingv1.Scale{}), client.DryRunAll))
	}), 50))
}

func (t *trial) metric(name string, labels ...string) float64 {
	value, err := t.manager.Metric(t.Ctx, name, labels...)
	t.Must(err)
	return value
}

// start returns how long the manager takes to have seen everything.
func (t *trial) start() time.Duration {
	began := time.Now()
	t.Must(t.manager.Start(t.Ctx))
	t.Await("the manager to settle", func() bool {
		time.Sleep(300 * time.Millisecond) // Scrapes cost it time too.
		return t.metric("capi_scaledown_workload_cluster_connected") == clusters &&
			t.metric("controller_runtime_reconcile_total", "controller", "departure") >= float64(t.perSet*clusters) &&
			t.metric("workqueue_depth")+t.metric("controller_runtime_active_workers") == 0
	})
	return time.Since(began)
}

func (t *trial) idle(with string) {
	// To any API server. The only PUTs are those of the leader's Lease.
	writes := func() (n float64) {
		for _, method := range []string{"POST", "PATCH", "DELETE"} {
			n += t.metric("rest_client_requests_total", "method", method)
		}
		return n
	}
	written, cpu := writes(), t.metric("process_cpu_seconds_total")
	time.Sleep(idleFor)
	t.note("Idle with "+with+": CPU, writes, resident", "%.1f%%, %.0f, %.0f MiB",
		100*(t.metric("process_cpu_seconds_total")-cpu)/idleFor.Seconds(), writes()-written, t.metric("process_resident_memory_bytes")/(1<<20))
}

// dryRuns times whole dry-run DELETEs, so it counts the API server's share too.
func (t *trial) dryRuns(what, user string) {
	as, err := t.Management.As(user)
	t.Must(err)
	options := []client.DeleteOption{client.DryRunAll}
	if user != sandbox.CoreUser {
		options = append(options, client.PropagationPolicy(metav1.DeletePropagationBackground)) // As kubectl does.
	}
	times := t.times(2000, func(i int) {
		pool := t.pools[i%clusters]
		err := as.Delete(t.Ctx, &clusterv1.Machine{ObjectMeta: pool.Meta(machineName(pool, i%t.perSet))}, options...)
		if (err != nil) != (user == sandbox.CoreUser) {
			t.Fail(fmt.Errorf("the gate was wrong about %s: %w", user, err))
		}
	})
	t.note(what+": p50, p99", "%s, %s", percentile(times, 50), percentile(times, 99))
}

// firstDelete scales each pool down by one, and times it until the audit log shows the end of our first DELETE,
// which is the dry run that begins a departure.
func (t *trial) firstDelete(what string, pools []*sandbox.Pool) {
	var times []time.Duration
	for _, pool := range pools {
		began := time.Now()
		pool.Scale(t.perSet - 1)
		time.Sleep(500 * time.Millisecond)
		t.Await("the DELETE", func() bool {
			return slices.ContainsFunc(pool.Requests(t.Management, "delete", "machines"), func(request auditv1.Event) bool {
				ours := request.User.Username == sandbox.ManagerUser && request.ResponseStatus.Code < 300
				if ours {
					times = append(times, request.StageTimestamp.Sub(began))
				}
				return ours
			})
		})
	}
	t.note(what+": median, worst", "%s, %s", percentile(times, 50), percentile(times, 100))
}

func (t *trial) times(n int, step func(int)) []time.Duration {
	times := make([]time.Duration, n)
	for i := range times {
		began := time.Now()
		step(i)
		times[i] = time.Since(began)
	}
	return times
}

func percentile(times []time.Duration, p int) string {
	slices.Sort(times)
	return fmt.Sprintf("%.1f ms", times[(len(times)*p+99)/100-1].Seconds()*1000)
}
