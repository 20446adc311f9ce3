package sandbox

import (
	"context"
	"errors"
	"net/http"
	"net/http/httputil"
	"slices"
	"sync"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// afterOutage holds a script's requests back while their server is down. All programs get the errors.
type afterOutage struct {
	next http.RoundTripper
	calm *sync.RWMutex
}

func (a afterOutage) RoundTrip(request *http.Request) (*http.Response, error) {
	a.calm.RLock()
	defer a.calm.RUnlock()
	response, err := a.next.RoundTrip(request)
	if err == nil && !request.URL.Query().Has("watch") {
		_, err = httputil.DumpResponse(response, true) // It takes the body into memory, where no outage cuts it short.
	}
	return response, err
}

// Crash kills the API server, and starts it again when meanwhile returns.
func (s *Server) Crash(ctx context.Context, meanwhile func()) error {
	return crash(ctx, s.process, meanwhile, s)
}

// CrashEtcd is Crash for the etcd of all API servers.
func (s *Sandbox) CrashEtcd(ctx context.Context, meanwhile func()) error {
	return crash(ctx, s.etcd, meanwhile, slices.Compact([]*Server{s.Management, s.Workload})...)
}

func crash(ctx context.Context, p *Process, meanwhile func(), affected ...*Server) error {
	for _, server := range affected {
		server.calm.Lock()
		defer server.calm.Unlock()
	}
	p.Kill()
	meanwhile()
	err := p.Start(ctx)
	for _, server := range affected {
		err = errors.Join(err, server.process.Start(ctx))
	}
	return err
}

// RemoveAdmissionRules deletes the webhooks and admission policies among our manifests, as clusterctl upgrade does.
// It returns what installs them again.
func (s *Sandbox) RemoveAdmissionRules(ctx context.Context) (reinstall func() error, err error) {
	objects, err := s.ManagerObjects(ctx)
	objects = slices.DeleteFunc(objects, func(o unstructured.Unstructured) bool { return o.GroupVersionKind().Group != admissionv1.GroupName })
	for i := range objects {
		err = errors.Join(err, s.Management.Get(ctx, client.ObjectKeyFromObject(&objects[i]), &objects[i]), s.Management.Delete(ctx, objects[i].DeepCopy()))
	}
	return sync.OnceValue(func() (err error) {
		for i := range objects {
			objects[i].SetResourceVersion("")
			err = errors.Join(err, s.Management.Create(ctx, &objects[i]))
		}
		return err
	}), err
}
