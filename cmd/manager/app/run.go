package app

import (
	"context"
	"errors"
	"net/http"
	"runtime"
	"slices"
	"time"
	"unique"

	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/cluster-api/controllers/clustercache"
	"sigs.k8s.io/cluster-api/util/flags"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/config"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/healthz"
	"sigs.k8s.io/controller-runtime/pkg/webhook"

	"github.com/capi-scaledown/capi-scaledown/api"
	"github.com/capi-scaledown/capi-scaledown/controllers"
	"github.com/capi-scaledown/capi-scaledown/controllers/choosing"
	"github.com/capi-scaledown/capi-scaledown/controllers/departure"
	"github.com/capi-scaledown/capi-scaledown/controllers/deployment"
	"github.com/capi-scaledown/capi-scaledown/controllers/history"
	"github.com/capi-scaledown/capi-scaledown/controllers/policy"
	"github.com/capi-scaledown/capi-scaledown/controllers/protection"
	"github.com/capi-scaledown/capi-scaledown/internal/metrics"
	"github.com/capi-scaledown/capi-scaledown/internal/observe"
	"github.com/capi-scaledown/capi-scaledown/internal/version"
	"github.com/capi-scaledown/capi-scaledown/webhooks"
)

func run(ctx context.Context, o options) error {
	metrics.BuildInfo.WithLabelValues(version.Get(), runtime.Version()).Set(1)
	mgr, err := newManager(o)
	if err != nil {
		return err
	}
	live, err := client.New(mgr.GetConfig(), client.Options{HTTPClient: mgr.GetHTTPClient(), Scheme: observe.Scheme, Mapper: mgr.GetRESTMapper()})
	if err != nil {
		return err
	}
	if err := version.CheckCore(ctx, live); err != nil {
		return err
	}
	cached, err := observe.Indexed(ctx, mgr.GetCache())
	if err != nil {
		return err
	}
	self := &authenticationv1.SelfSubjectReview{}
	if err := live.Create(ctx, self); err != nil {
		return err
	}
	if err := webhooks.ApplyAdmissionPolicies(ctx, live, o.scope); err != nil {
		return err
	}
	clusters, err := clustercache.SetupWithManager(ctx, mgr, clustercache.Options{
		SecretClient: live, WatchFilterValue: o.scope.WatchFilter,
		Cache: clustercache.CacheOptions{DefaultTransform: trim},
		Client: clustercache.ClientOptions{
			UserAgent: api.Owner, QPS: 500, Burst: 1000,
			Cache: clustercache.ClientCacheOptions{DisableFor: []client.Object{&corev1.Pod{}}},
		},
		// The webhooks of every replica read workload clusters.
	}, controller.Options{MaxConcurrentReconciles: 50, NeedLeaderElection: new(false)})
	if err != nil {
		return err
	}
	journal := history.New(live, mgr.GetCache(), o.scope, o.history, mgr.GetLogger().WithName("history"))
	env := controllers.Env{
		Client: live, Clusters: clusters, Scope: o.scope, Handover: controllers.NewHandover(o.evictionConcurrency, journal), History: journal,
		Live: observe.Reader{Management: live, Connect: func(ctx context.Context, cluster client.ObjectKey) (client.Reader, error) {
			return clusters.GetUncachedClient(ctx, cluster)
		}},
		Cached:   observe.Reader{Management: cached, Connect: clusters.GetReader},
		Recorder: mgr.GetEventRecorder(api.Owner),
	}
	handlers := webhooks.Handlers{Client: live, Live: env.Live, Cached: env.Cached, Scope: o.scope, Self: self.Status.UserInfo.Username}
	handlers.Register(mgr.GetWebhookServer())
	if err := errors.Join(
		choosing.Setup(mgr, env), departure.Setup(mgr, env), protection.Setup(mgr, env), policy.Setup(mgr, env),
		deployment.Setup(mgr, env), mgr.Add(journal),
		mgr.AddHealthzCheck("ping", healthz.Ping),
		mgr.AddReadyzCheck("webhooks", mgr.GetWebhookServer().StartedChecker()),
		mgr.AddReadyzCheck("cache", func(r *http.Request) error {
			if !mgr.GetCache().WaitForCacheSync(r.Context()) {
				return errors.New("the cache is still filling")
			}
			return nil
		}),
	); err != nil {
		return err
	}
	return mgr.Start(ctx)
}

func newManager(o options) (ctrl.Manager, error) {
	restConfig, err := ctrl.GetConfig()
	if err != nil {
		return nil, err
	}
	restConfig.UserAgent = api.Owner
	tlsOptions, diagnostics, err := flags.GetManagerOptions(o.serving)
	if err != nil {
		return nil, err
	}
	cacheOptions := cache.Options{DefaultTransform: trim}
	if o.scope.Namespace != "" {
		cacheOptions.DefaultNamespaces = map[string]cache.Config{o.scope.Namespace: {}}
	}
	return ctrl.NewManager(restConfig, ctrl.Options{
		Scheme: observe.Scheme, Cache: cacheOptions, Metrics: *diagnostics, HealthProbeBindAddress: o.healthAddress,
		WebhookServer:  webhook.NewServer(webhook.Options{Host: o.webhookHost, Port: o.webhookPort, CertDir: o.certDir, TLSOpts: tlsOptions}),
		LeaderElection: o.leaderElect, LeaderElectionID: api.LeaderLease, LeaderElectionNamespace: o.leaderNamespace,
		LeaseDuration: &o.leaseDuration, RenewDeadline: &o.renewDeadline, RetryPeriod: &o.retryPeriod, LeaderElectionReleaseOnCancel: true,
		// A standby must take in the cluster cache's events, which would block it otherwise, and then starts with full caches.
		Controller: config.Controller{EnableWarmup: new(true), ReconciliationTimeout: 2 * time.Minute},
	})
}

// trim drops the large parts of a cached object that nothing here reads.
func trim(in any) (any, error) {
	switch object := in.(type) {
	case *corev1.Node:
		object.Status.Images = nil
	case *clusterv1.Machine:
		//nolint:staticcheck // Only the failure fields of the old status are used.
		if old := object.Status.Deprecated; old != nil && old.V1Beta1 != nil {
			old.V1Beta1.Conditions = nil
		}
		// Decoding leaves up to half of the slice unused, and gives each Machine its own copy of the same few words.
		object.Status.Conditions = slices.Clone(object.Status.Conditions)
		for i := range object.Status.Conditions {
			c := &object.Status.Conditions[i]
			c.Type, c.Status, c.Reason = unique.Make(c.Type).Value(), unique.Make(c.Status).Value(), unique.Make(c.Reason).Value()
		}
	}
	return cache.TransformStripManagedFields()(in)
}
