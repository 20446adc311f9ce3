package e2e

import (
	"cmp"
	"encoding/json"
	"fmt"
	"math"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	. "github.com/onsi/gomega"
	promapi "github.com/prometheus/client_golang/api"
	promv1 "github.com/prometheus/client_golang/api/prometheus/v1"
	"github.com/prometheus/common/model"
	auditv1 "k8s.io/apiserver/pkg/apis/audit/v1"
	"sigs.k8s.io/yaml"

	"github.com/capi-scaledown/capi-scaledown/api"
	"github.com/capi-scaledown/capi-scaledown/e2e/sandbox"
	"github.com/capi-scaledown/capi-scaledown/e2e/sandbox/sim"
)

func (w *world) promtool(stdin string, args ...string) string {
	path, err := w.Prometheus(w.Ctx, os.Stderr, "promtool")
	w.Must(err)
	command := exec.CommandContext(w.Ctx, path, args...)
	command.Stdin = strings.NewReader(stdin)
	return w.run(command)
}

func (w *world) source(path string) []byte {
	content, err := os.ReadFile(filepath.Join(w.Root, path))
	w.Must(err)
	return content
}

func TestEveryAlertHasItsTestAndRunbook(t *testing.T) {
	t.Parallel()
	w, dir := bare(t), t.TempDir()
	var rule struct{ Spec json.RawMessage }
	w.Must(yaml.Unmarshal(w.source("config/prometheus/alerts.yaml"), &rule))
	tests := w.source("e2e/testdata/alerts_test.yaml")
	w.Must(cmp.Or(os.WriteFile(filepath.Join(dir, "rules.yaml"), rule.Spec, 0o600), os.WriteFile(filepath.Join(dir, "tests.yaml"), tests, 0o600)))

	w.Expect(w.promtool("", "test", "rules", filepath.Join(dir, "tests.yaml"))).To(ContainSubstring("SUCCESS"))

	alerts := regexp.MustCompile(`"alert":"(\w+)"`).FindAllStringSubmatch(string(rule.Spec), -1)
	w.Expect(alerts).To(HaveLen(6))
	for _, alert := range alerts {
		w.Expect(string(tests)).To(ContainSubstring("alertname: " + alert[1]))
		w.Expect(string(w.source("docs/runbooks.md"))).To(ContainSubstring("\n## " + alert[1] + "\n"))
	}
}

// startPrometheus restarts the managers with the secured endpoint, and scrapes both with the shipped account.
func (w *world) startPrometheus(t *testing.T) promv1.API {
	w.restartManagersWith(t, "--insecure-diagnostics=false")
	withoutOperator, _, _ := strings.Cut(string(w.source("config/prometheus/scrape.yaml")), "apiVersion: monitoring.coreos.com")
	w.Expect(w.Management.Kubectl(w.Ctx, withoutOperator, "apply", "-f", "-")).Error().NotTo(HaveOccurred())
	token, err := w.Management.Kubectl(w.Ctx, "", "create", "token", "-n", api.Namespace, "capi-scaledown-metrics")
	w.Must(err)
	dir, address := t.TempDir(), sandbox.FreeAddress()
	w.Must(os.WriteFile(filepath.Join(dir, "config.yaml"), fmt.Appendf(nil, `{global: {scrape_interval: 1s}, scrape_configs: [
		{job_name: ours, scheme: https, honor_labels: true, tls_config: {insecure_skip_verify: true}, authorization: {credentials: %q},
		 static_configs: [{targets: [%q, %q], labels: {namespace: %s}}]},
		{job_name: anonymous, scheme: https, tls_config: {insecure_skip_verify: true}, static_configs: [{targets: [%[2]q]}]}]}`,
		strings.TrimSpace(token), w.Managers[0].MetricsAddress, w.Managers[1].MetricsAddress, api.Namespace), 0o600))
	path, err := w.Prometheus(w.Ctx, os.Stderr, "prometheus")
	w.Must(err)
	server := w.NewProcess("prometheus", path, "--config.file="+filepath.Join(dir, "config.yaml"), "--storage.tsdb.path="+dir, "--web.listen-address="+address)
	w.Must(server.Start(w.Ctx))
	t.Cleanup(server.Kill)
	connection, err := promapi.NewClient(promapi.Config{Address: "http://" + address})
	w.Must(err)
	return promv1.NewAPI(connection)
}

func TestPrometheusSeesAScaleDown(t *testing.T) {
	w := serial(t)
	prometheus, start := w.startPrometheus(t), time.Now()
	value := func(query string) func() (float64, error) {
		return func() (float64, error) {
			result, _, _, err := prometheus.Query(w.Ctx, strings.ReplaceAll("sum("+query+") or vector(0)", "@", fmt.Sprintf("namespace=%q", w.Name)), time.Now())
			if err != nil {
				return 0, err
			}
			return float64(result.(model.Vector)[0].Value), nil
		}
	}
	expect := func(values map[string]float64) {
		t.Helper()
		for query, want := range values {
			w.Eventually(value(query)).Should(Equal(want), query)
		}
	}
	w.addPolicy("mine", `{order: [{criterion: Marked}, {name: broken, expression: "1 / 0"}]}`)
	pool := w.AddSet("a", 3, "mine")
	m := pool.Ready(3)
	stuck, plain, kept := m[0], m[1], m[2]
	w.mark(stuck)
	w.Annotate(kept, api.PreserveInstanceAnnotation, time.Now().Add(time.Hour).Format(time.RFC3339))
	w.AddPod("db", stuck)
	w.AddPod("web", stuck)
	w.AddAttachment(plain.Name, plain)
	w.AddPod("disk", plain, sandbox.Annotated(sim.Attachment, plain.Name))
	w.AwaitPods(3)
	guard := w.AddBudget("guard", "db", 1)
	expect(map[string]float64{
		`up{job="ours"}`: 2, `count(up{job="anonymous"} == 0)`: 1, `capi_scaledown_build_info`: 2, `capi_scaledown_policy_valid{@}`: 1,
		`capi_scaledown_workload_cluster_connected{@}`: 1, `capi_scaledown_protected_machines{@}`: 1,
	})
	w.Expect(w.delete(w.master)).NotTo(Succeed())

	pool.Scale(0)

	expect(map[string]float64{
		`capi_scaledown_stuck_drains{@}`: 1, `capi_scaledown_blocked_pods{@, reason="Budget"}`: 1,
		`capi_scaledown_waiting_machines{@, reason="Protected"}`: 1, `capi_scaledown_deleting_machines{@}`: 1,
	})
	w.Must(w.Workload.Delete(w.Ctx, guard))
	pool.Scale(1)
	w.expectGone(stuck, plain)
	evicted := slices.DeleteFunc(w.evictions(""), func(e auditv1.Event) bool { return e.ResponseStatus.Code >= 300 })
	w.Expect(evicted).To(HaveLen(3))
	expect(map[string]float64{
		`capi_scaledown_victims_total{@}`: 2, `capi_scaledown_victims_total{@, policy="mine", reason="Marked"}`: 1,
		`capi_scaledown_evictions_total{@, result="evicted"}`: 3, `capi_scaledown_evictions_total{@}`: float64(len(w.evictions(""))),
		`capi_scaledown_drain_duration_seconds_count{@}`: 2, `capi_scaledown_detach_duration_seconds_count{@}`: 1,
		`capi_scaledown_scale_down_duration_seconds_count{@}`: 1, `capi_scaledown_refusals_total{guard="last-master"}`: 1,
		`capi_scaledown_waiting_machines{@}`: 0, `count(capi_scaledown_oldest_drain_age_seconds{@})`: 0,
	})
	w.expectDashboardsShowData(prometheus, start, pool)

	w.Unannotate(kept, api.PreserveInstanceAnnotation)
	w.mustKubectl("delete", "--wait=false", "cluster/"+w.Name, "deletepolicy/mine")
	expect(map[string]float64{`count({@})`: 0})
}

// expectDashboardsShowData runs every query of both dashboards over the test's time, with the variables filled in.
func (w *world) expectDashboardsShowData(prometheus promv1.API, start time.Time, pool *sandbox.Pool) {
	fill := strings.NewReplacer("$namespace", w.Name, "$cluster_name", w.Name, "$machineset", pool.Object.GetName(), "$__rate_interval", "10s")
	for _, file := range []string{"fleet.json", "machineset.json"} {
		var dashboard struct {
			Templating struct {
				List []struct{ Type, Query string }
			}
			Panels []struct {
				Type, Title string
				Targets     []struct{ Expr string }
			}
		}
		w.Must(json.Unmarshal(w.source("config/grafana/"+file), &dashboard))
		w.Expect(len(dashboard.Panels)).To(BeNumerically(">", 10))
		for _, variable := range dashboard.Templating.List[1:] {
			parts := regexp.MustCompile(`^label_values\((.+), (\w+)\)$`).FindStringSubmatch(fill.Replace(variable.Query))
			values, _, _, err := prometheus.LabelValues(w.Ctx, parts[2], parts[1:2], start, time.Now())
			w.Expect(values, err).To(ContainElement(BeEquivalentTo(fill.Replace("$" + parts[2]))))
		}
		for _, panel := range dashboard.Panels {
			w.Expect(len(panel.Targets) > 0).To(Equal(panel.Type != "row"))
			for _, target := range panel.Targets {
				w.Eventually(func() bool {
					result, _, _, err := prometheus.QueryRange(w.Ctx, fill.Replace(target.Expr), promv1.Range{Start: start, End: time.Now(), Step: time.Second})
					w.Must(err)
					return slices.ContainsFunc(result.(model.Matrix), func(series *model.SampleStream) bool {
						return slices.ContainsFunc(series.Values, func(sample model.SamplePair) bool { return !math.IsNaN(float64(sample.Value)) })
					})
				}).WithTimeout(10*time.Second).Should(BeTrue(), "%s: %s should have data", file, panel.Title)
			}
		}
	}
}

func TestPromtoolPassesTheMetrics(t *testing.T) {
	w := parallel(t)
	w.addPolicy("mine", `{}`)
	pool := w.AddSet("a", 2, "mine")
	m := pool.Ready(2)
	w.Annotate(m[0], api.PreserveInstanceAnnotation, "2999-01-01")
	w.AddPod("slow", m[1], sandbox.Annotated(sim.StopTime, "1h"))
	pool.Scale(0)
	w.Eventually(func() float64 { return w.metric("blocked_pods") }).Should(Equal(1.0))

	page, err := sandbox.Get(w.Ctx, "http://"+w.Leader(w.Ctx).MetricsAddress+"/metrics")

	w.Must(err)
	ours := regexp.MustCompile(`(?m)^(# \w+ )?capi_scaledown_.*\n`).FindAllString(page, -1)
	w.promtool(strings.Join(ours, ""), "check", "metrics")
	var served, documented []string
	for _, match := range regexp.MustCompile(`# TYPE capi_scaledown_(\w+)`).FindAllStringSubmatch(page, -1) {
		served = append(served, match[1])
	}
	for _, match := range regexp.MustCompile("(?m)^\\| `(\\w+)` \\| (counter|gauge|histogram)").FindAllStringSubmatch(string(w.source("docs/metrics.md")), -1) {
		documented = append(documented, match[1])
	}
	w.Expect(served).To(And(Not(BeEmpty()), ConsistOf(documented)))
}
