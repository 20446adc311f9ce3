package sandbox

import (
	"bytes"
	"context"
	"crypto/rand"
	_ "embed"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	auditv1 "k8s.io/apiserver/pkg/apis/audit/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capi-scaledown/capi-scaledown/internal/observe"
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
	process      *Process
	// calm is locked during a planned outage, which the requests of WithWatch sit out.
	calm sync.RWMutex

	auditMu   sync.Mutex
	audit     []auditv1.Event
	auditRead int
}

// startEtcd starts the etcd that all API servers share, each under a prefix. So one revision orders all writes.
func (s *Sandbox) startEtcd(ctx context.Context) error {
	s.EtcdURL = "http://" + FreeAddress()
	s.etcd = s.NewProcess("etcd", s.Kubernetes("etcd"), "--data-dir="+filepath.Join(s.Dir, "etcd"),
		"--listen-client-urls="+s.EtcdURL, "--advertise-client-urls="+s.EtcdURL, "--listen-peer-urls=http://"+FreeAddress())
	s.etcd.ready = func(ctx context.Context) error {
		_, err := Get(ctx, s.EtcdURL+"/health")
		return err
	}
	return s.etcd.Start(ctx)
}

// startServer starts an API server. Unlike envtest's, it ends with this process even if that crashes.
func (s *Sandbox) startServer(ctx context.Context, name string) (*Server, error) {
	server := &Server{dir: filepath.Join(s.Dir, name), kubectl: s.Kubernetes("kubectl")}
	file := func(name string) string { return filepath.Join(server.dir, name) }
	address, token := FreeAddress(), rand.Text()
	server.Kubeconfig = file("kubeconfig")
	server.Config = &rest.Config{Host: "https://" + address, BearerToken: token, CAData: s.certificate, QPS: -1}
	_, port, _ := net.SplitHostPort(address) // FreeAddress made it.
	if err := errors.Join(
		clientcmd.WriteToFile(kubeconfig(server.Config), server.Kubeconfig),
		os.WriteFile(file("audit.yaml"), auditPolicy, 0o600),
		os.WriteFile(file("tokens.csv"), []byte(token+",admin,admin,system:masters\n"), 0o600),
	); err != nil {
		return nil, err
	}
	server.process = s.NewProcess(name+"-apiserver", s.Kubernetes("kube-apiserver"), "--etcd-servers="+s.EtcdURL, "--etcd-prefix=/"+name,
		"--bind-address=127.0.0.1", "--advertise-address=127.0.0.1", "--secure-port="+port, "--endpoint-reconciler-type=none",
		"--tls-cert-file="+s.certFile(), "--tls-private-key-file="+s.keyFile(), "--service-cluster-ip-range=192.0.2.0/24",
		"--service-account-issuer=sandbox", "--service-account-key-file="+s.keyFile(), "--service-account-signing-key-file="+s.keyFile(),
		"--token-auth-file="+file("tokens.csv"), "--authorization-mode=RBAC", "--disable-admission-plugins=ServiceAccount",
		"--audit-policy-file="+file("audit.yaml"), "--audit-log-path="+file("audit.log"), "--audit-log-maxsize=10000")
	clients, err := kubernetes.NewForConfig(server.Config)
	if err != nil {
		return nil, err
	}
	if s.options.Roomy {
		server.process.Env = []string{"GOGC=300", "GOMEMLIMIT=4GiB"}
	}
	server.process.ready = func(ctx context.Context) error { return clients.RESTClient().Get().AbsPath("/readyz").Do(ctx).Error() }
	if err := server.process.Start(ctx); err != nil {
		return nil, err
	}
	patient := rest.CopyConfig(server.Config)
	patient.Wrap(func(next http.RoundTripper) http.RoundTripper { return afterOutage{next, &server.calm} })
	server.WithWatch, err = client.NewWithWatch(patient, client.Options{Scheme: observe.Scheme})
	return server, err
}

// startControllers starts kube-controller-manager, and with nodes also its workload controllers and the scheduler.
func (s *Sandbox) startControllers(ctx context.Context, server *Server, nodes bool) error {
	name, controllers := filepath.Base(server.dir), "garbagecollector,namespace,clusterrole-aggregation"
	common := []string{"--kubeconfig=" + server.Kubeconfig, "--leader-elect=false", "--secure-port=0"}
	if nodes {
		controllers += ",deployment,replicaset,statefulset,daemonset,disruption,nodelifecycle,taint-eviction-controller,podgc," +
			"persistentvolume-binder,pvc-protection,pv-protection,endpointslice"
		if err := s.NewProcess(name+"-scheduler", s.Kubernetes("kube-scheduler"), common...).Start(ctx); err != nil {
			return err
		}
	}
	return s.NewProcess(name+"-controller-manager", s.Kubernetes("kube-controller-manager"), append(common, "--controllers="+controllers)...).Start(ctx)
}

func kubeconfig(config *rest.Config) clientcmdapi.Config {
	return clientcmdapi.Config{
		Clusters:       map[string]*clientcmdapi.Cluster{"sandbox": {Server: config.Host, CertificateAuthorityData: config.CAData}},
		AuthInfos:      map[string]*clientcmdapi.AuthInfo{"sandbox": {Token: config.BearerToken}},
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

// Served counts the requests of all clients that the API server has answered. A watch counts when it ends.
func (s *Server) Served(ctx context.Context) (float64, error) {
	page, err := s.Kubectl(ctx, "", "get", "--raw=/metrics")
	if err != nil {
		return 0, err
	}
	return sumSamples(page, "apiserver_request_total")
}

// As returns a client that acts as another user, with the administrator's rights.
func (s *Server) As(user string) (client.Client, error) {
	config := rest.CopyConfig(s.Config)
	config.Impersonate = rest.ImpersonationConfig{UserName: user, Groups: []string{"system:masters"}}
	return client.New(config, client.Options{Scheme: observe.Scheme, Mapper: s.RESTMapper()})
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
