// Package app is the manager as a library, for builds that register criteria of their own.
package app

import (
	"cmp"
	"errors"
	"flag"
	"os"
	"runtime/debug"
	"time"

	"github.com/spf13/cobra"
	"k8s.io/cli-runtime/pkg/genericiooptions"
	logsv1 "k8s.io/component-base/logs/api/v1"
	_ "k8s.io/component-base/logs/json/register" // For --logging-format=json.
	"k8s.io/klog/v2"
	"sigs.k8s.io/cluster-api/util/flags"
	ctrl "sigs.k8s.io/controller-runtime"

	"github.com/capi-scaledown/capi-scaledown/api"
	"github.com/capi-scaledown/capi-scaledown/cli"
	"github.com/capi-scaledown/capi-scaledown/controllers/history"
	"github.com/capi-scaledown/capi-scaledown/internal/version"
	"github.com/capi-scaledown/capi-scaledown/machine"
)

type options struct {
	scope   machine.Scope
	history history.Retention
	serving flags.ManagerOptions

	leaderElect                               bool
	leaderNamespace                           string
	leaseDuration, renewDeadline, retryPeriod time.Duration

	webhookHost, certDir, healthAddress string
	webhookPort                         int
	evictionConcurrency                 int
}

// NewCommand returns the manager's command.
func NewCommand() *cobra.Command {
	var o options
	logging := logsv1.NewLoggingConfiguration()
	command := &cobra.Command{
		Use: "manager", Short: "Choose, drain and protect the Machines of a Cluster API management cluster",
		Version: version.Get(), Args: cobra.NoArgs,
		RunE: func(*cobra.Command, []string) error {
			if o.evictionConcurrency < 1 {
				return errors.New("--eviction-concurrency must be at least 1")
			}
			if o.history.MaxAge <= 0 || o.history.MaxCount < 0 {
				return errors.New("--history-max-age must be positive, and --history-max-count must not be negative")
			}
			if err := logsv1.ValidateAndApply(logging, nil); err != nil {
				return err
			}
			ctrl.SetLogger(klog.Background())
			if os.Getenv("GOGC") == "" {
				debug.SetGCPercent(25) // The heap is nearly all caches, and need not double between collections.
			}
			return run(ctrl.SetupSignalHandler(), o)
		},
	}
	command.CompletionOptions.DisableDefaultCmd = true
	command.AddCommand(cli.NewUninstallHook(genericiooptions.IOStreams{In: os.Stdin, Out: os.Stdout, ErrOut: os.Stderr}))
	f := command.Flags()
	f.AddGoFlag(flag.Lookup("kubeconfig"))
	logsv1.AddFlags(logging, f)
	flags.AddManagerOptions(f, &o.serving)
	f.StringVar(&o.scope.Namespace, "namespace", "", "Namespace to work in. Empty means all.")
	f.StringVar(&o.scope.WatchFilter, "watch-filter", "", "Work only on objects whose cluster.x-k8s.io/watch-filter label has this value.")
	f.StringSliceVar(&o.scope.CoreUsers, "core-user", nil, "User that Cluster API's core runs as, besides "+machine.DefaultCoreUser+". * is a wildcard.")
	f.StringSliceVar(&o.scope.ControlPlaneUsers, "control-plane-user", nil,
		"User of a control-plane controller that checks quorum itself, besides the providers that are recognised. * is a wildcard.")
	f.BoolVar(&o.leaderElect, "leader-elect", false, "Elect a leader, as more than one replica must.")
	f.StringVar(&o.leaderNamespace, "leader-elect-resource-namespace", cmp.Or(os.Getenv("POD_NAMESPACE"), api.Namespace), "Namespace of the leader's Lease.")
	f.DurationVar(&o.leaseDuration, "leader-elect-lease-duration", 15*time.Second, "How long a silent leader keeps its Lease.")
	f.DurationVar(&o.renewDeadline, "leader-elect-renew-deadline", 10*time.Second, "How long the leader tries to renew before it exits.")
	f.DurationVar(&o.retryPeriod, "leader-elect-retry-period", 2*time.Second, "Time between attempts on the Lease.")
	f.StringVar(&o.webhookHost, "webhook-host", "", "Address that the webhooks listen on. Empty means all.")
	f.IntVar(&o.webhookPort, "webhook-port", 9443, "Port of the webhooks.")
	f.StringVar(&o.certDir, "webhook-cert-dir", "/tmp/k8s-webhook-server/serving-certs/", "Folder with the webhooks' tls.crt and tls.key.")
	f.StringVar(&o.healthAddress, "health-addr", ":9440", "Address of /healthz and /readyz. 0 turns them off.")
	f.IntVar(&o.evictionConcurrency, "eviction-concurrency", 32, "Most evictions in flight per workload cluster.")
	f.DurationVar(&o.history.MaxAge, "history-max-age", 30*24*time.Hour, "How long a MachineRemoval is kept.")
	f.IntVar(&o.history.MaxCount, "history-max-count", 1000, "Most finished MachineRemovals per namespace. 0 keeps no history.")
	return command
}
