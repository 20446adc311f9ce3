package sandbox

import (
	"bytes"
	"context"
	_ "embed"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	auditv1 "k8s.io/apiserver/pkg/apis/audit/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/envtest"

	"github.com/capi-scaledown/capi-scaledown/internal/facts"
)

//go:embed audit.yaml
var auditPolicy []byte

// Server is one Kubernetes cluster, and its administrator's way in.
type Server struct {
	client.WithWatch
	Config *rest.Config
	// Kubeconfig is the path of the administrator's kubeconfig.
	Kubeconfig string

	dir, kubectl string

	auditMu   sync.Mutex
	audit     []auditv1.Event
	auditRead int
}

// startServer starts etcd and an API server.
func (s *Sandbox) startServer(name string) (*Server, error) {
	server := &Server{dir: filepath.Join(s.Dir, name), kubectl: s.Kubernetes("kubectl")}
	server.Kubeconfig = filepath.Join(server.dir, "kubeconfig")
	if err := errors.Join(os.Mkdir(server.dir, 0o700), os.WriteFile(filepath.Join(server.dir, "audit.yaml"), auditPolicy, 0o600)); err != nil {
		return nil, err
	}
	log, err := os.Create(filepath.Join(s.Dir, name+"-apiserver.log"))
	if err != nil {
		return nil, err
	}
	env := &envtest.Environment{UseExistingCluster: new(false), ControlPlaneStartTimeout: 2 * time.Minute, ControlPlaneStopTimeout: 5 * time.Second}
	env.ControlPlane.KubectlPath = server.kubectl
	env.ControlPlane.Etcd = &envtest.Etcd{Path: s.Kubernetes("etcd")}
	apiServer := env.ControlPlane.GetAPIServer()
	apiServer.Path, apiServer.Out, apiServer.Err = s.Kubernetes("kube-apiserver"), log, log
	apiServer.Configure().Set("advertise-address", "127.0.0.1").Set("endpoint-reconciler-type", "none").
		Set("shutdown-send-retry-after", "true"). // Without it, open watches hold the shutdown for a minute.
		Set("audit-policy-file", filepath.Join(server.dir, "audit.yaml")).
		Set("audit-log-maxsize", "10000").Set("audit-log-path", filepath.Join(server.dir, "audit.log"))
	s.onStop(func() {
		if env.ControlPlane.GetAPIServer().Stop() != nil || env.ControlPlane.Etcd.Stop() != nil {
			_ = env.ControlPlane.Etcd.Stop() // What does not stop in time is killed, and reported as an error.
		}
		_ = log.Close()
	})
	if server.Config, err = env.Start(); err != nil {
		return nil, fmt.Errorf("starting the %s API server: %w", name, err)
	}
	server.Config.QPS = -1
	if server.WithWatch, err = client.NewWithWatch(server.Config, client.Options{Scheme: facts.Scheme}); err != nil {
		return nil, err
	}
	return server, clientcmd.WriteToFile(kubeconfig(server.Config), server.Kubeconfig)
}

// startControllers starts kube-controller-manager, and with nodes also its workload controllers and the scheduler.
func (s *Sandbox) startControllers(ctx context.Context, server *Server, nodes bool) error {
	name, controllers := filepath.Base(server.dir), "garbagecollector,namespace,clusterrole-aggregation"
	common := []string{"--kubeconfig=" + server.Kubeconfig, "--leader-elect=false", "--secure-port=0"}
	if nodes {
		controllers += ",deployment,replicaset,statefulset,daemonset,disruption,nodelifecycle,taint-eviction-controller,podgc," +
			"persistentvolume-binder,pvc-protection,pv-protection"
		if err := s.NewProcess(name+"-scheduler", s.Kubernetes("kube-scheduler"), common...).Start(ctx); err != nil {
			return err
		}
	}
	return s.NewProcess(name+"-controller-manager", s.Kubernetes("kube-controller-manager"), append(common, "--controllers="+controllers)...).Start(ctx)
}

func kubeconfig(config *rest.Config) clientcmdapi.Config {
	return clientcmdapi.Config{
		Clusters: map[string]*clientcmdapi.Cluster{"sandbox": {Server: config.Host, CertificateAuthorityData: config.CAData}},
		AuthInfos: map[string]*clientcmdapi.AuthInfo{"sandbox": {
			ClientCertificateData: config.CertData, ClientKeyData: config.KeyData, Token: config.BearerToken,
		}},
		Contexts:       map[string]*clientcmdapi.Context{"sandbox": {Cluster: "sandbox", AuthInfo: "sandbox"}},
		CurrentContext: "sandbox",
	}
}

// Kubectl runs kubectl as the administrator and returns all its output.
func (s *Server) Kubectl(ctx context.Context, stdin string, args ...string) (string, error) {
	command := exec.CommandContext(ctx, s.kubectl, append([]string{"--kubeconfig", s.Kubeconfig, "--cache-dir", filepath.Join(s.dir, "cache")}, args...)...)
	command.Stdin, command.Env = strings.NewReader(stdin), append(os.Environ(), "KUBERC=off")
	out, err := command.CombinedOutput()
	if err != nil {
		err = fmt.Errorf("kubectl %s: %w: %s", strings.Join(args, " "), err, out)
	}
	return string(out), err
}

// As returns a client that acts as another user, with the administrator's rights.
func (s *Server) As(user string) (client.Client, error) {
	config := rest.CopyConfig(s.Config)
	config.Impersonate = rest.ImpersonationConfig{UserName: user, Groups: []string{"system:masters"}}
	return client.New(config, client.Options{Scheme: facts.Scheme, Mapper: s.RESTMapper()})
}

// Audit returns the API server's record of the requests that audit.yaml selects.
func (s *Server) Audit() ([]auditv1.Event, error) {
	s.auditMu.Lock()
	defer s.auditMu.Unlock()
	log, err := os.ReadFile(filepath.Join(s.dir, "audit.log"))
	for line := range bytes.Lines(log[min(s.auditRead, len(log)):]) {
		var event auditv1.Event
		if !bytes.HasSuffix(line, []byte("\n")) {
			break // It is half written.
		}
		err = errors.Join(err, json.Unmarshal(line, &event))
		s.audit, s.auditRead = append(s.audit, event), s.auditRead+len(line)
	}
	return slices.Clone(s.audit), err
}
