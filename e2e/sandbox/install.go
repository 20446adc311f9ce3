package sandbox

import (
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"net"
	"path/filepath"
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	utilyaml "sigs.k8s.io/cluster-api/util/yaml"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capi-scaledown/capi-scaledown/e2e/sandbox/sim"
)

// ManagerUser is the user that our managers run as.
const ManagerUser = "system:serviceaccount:capi-scaledown-system:capi-scaledown-manager"

// CoreUser is the user that Cluster API's manager runs as.
const CoreUser = "system:serviceaccount:capi-system:capi-manager"

func (s *Sandbox) installCore(ctx context.Context, options Options) error {
	objects, err := s.CoreObjects(ctx)
	if err != nil {
		return err
	}
	if options.Bare {
		return s.Management.InstallCRDs(ctx, objects)
	}
	address := FreeAddress()
	deployment, err := s.install(ctx, objects, address)
	if err != nil {
		return err
	}
	// Core's webhooks have no flag for their host, so they listen on all of this machine's addresses.
	s.Core, err = s.newManager(ctx, "core", s.core, deployment, s.Management.Config.Host, address, append([]string{"--leader-elect=false"}, options.CoreArgs...))
	return err
}

// CoreObjects renders Cluster API's own manifests and the simulated provider's, labelled as clusterctl would.
func (s *Sandbox) CoreObjects(ctx context.Context) ([]unstructured.Unstructured, error) {
	objects, err := s.providerObjects(ctx, s.ClusterAPI.coreFolder())
	if err != nil {
		return nil, err
	}
	simulated, err := utilyaml.ToUnstructured([]byte(sim.CRDs))
	objects = append(objects, simulated...)
	for i := range objects {
		err = errors.Join(err, unstructured.SetNestedField(objects[i].Object, "", "metadata", "labels", "clusterctl.cluster.x-k8s.io"))
	}
	return objects, err
}

// InstallManager installs config/default and starts our managers. Start does this.
func (s *Sandbox) InstallManager(ctx context.Context) error {
	objects, err := s.ManagerObjects(ctx)
	if err != nil {
		return err
	}
	address, err := s.startService()
	if err != nil {
		return err
	}
	deployment, err := s.install(ctx, objects, address)
	if err != nil {
		return err
	}
	return s.runManagers(ctx, deployment, s.options.Replicas)
}

// runManagers starts processes in the place of the Deployment's Pods.
func (s *Sandbox) runManagers(ctx context.Context, deployment *appsv1.Deployment, replicas int) (err error) {
	options, host := s.options, s.Management.Config.Host
	if options.Linked {
		if s.ManagerLink, err = s.NewLink(s.Management); err != nil {
			return err
		}
		host = s.ManagerLink.URL
	}
	managers := make([]*Process, replicas)
	for i := range managers {
		args := append([]string{"--webhook-host=127.0.0.1"}, options.ManagerArgs...)
		if managers[i], err = s.newManager(ctx, fmt.Sprintf("manager-%d", i), s.manager, deployment, host, FreeAddress(), args); err != nil {
			return err
		}
	}
	s.Managers = managers
	return s.StartManagers(ctx)
}

// ManagerObjects renders config/default.
func (s *Sandbox) ManagerObjects(ctx context.Context) ([]unstructured.Unstructured, error) {
	manifests, err := s.Management.Kubectl(ctx, "", "kustomize", filepath.Join(s.source, "config", "default"))
	if err != nil {
		return nil, err
	}
	return utilyaml.ToUnstructured([]byte(manifests))
}

// install creates objects, with their webhooks at address and the sandbox in cert-manager's place. It returns
// their Deployment, whose Pods are never scheduled: a Process stands in for them.
func (s *Sandbox) install(ctx context.Context, objects []unstructured.Unstructured, address string) (*appsv1.Deployment, error) {
	var err error
	deployment := &appsv1.Deployment{}
	objects = slices.DeleteFunc(objects, func(o unstructured.Unstructured) bool { return o.GetKind() == "Issuer" })
	for i, object := range objects {
		pointWebhooks(object.Object, address, s.certificate)
		switch object.GetKind() {
		case "Certificate":
			name, _, _ := unstructured.NestedString(object.Object, "spec", "secretName")
			labels, _, _ := unstructured.NestedMap(object.Object, "spec", "secretTemplate", "labels")
			objects[i].Object = map[string]any{
				"apiVersion": "v1", "kind": "Secret", "stringData": map[string]any{corev1.TLSCertKey: string(s.certificate)},
				"metadata": map[string]any{"namespace": object.GetNamespace(), "name": name, "labels": labels},
			}
		case "Deployment":
			err = errors.Join(runtime.DefaultUnstructuredConverter.FromUnstructured(object.Object, deployment),
				unstructured.SetNestedField(object.Object, "none", "spec", "template", "spec", "schedulerName"))
		}
	}
	return deployment, errors.Join(err, s.Management.create(ctx, objects))
}

// pointWebhooks replaces every Service in a webhook's clientConfig with address.
func pointWebhooks(value any, address string, ca []byte) {
	switch value := value.(type) {
	case []any:
		for _, item := range value {
			pointWebhooks(item, address, ca)
		}
	case map[string]any:
		if path, found, _ := unstructured.NestedString(value, "clientConfig", "service", "path"); found {
			value["clientConfig"] = map[string]any{"url": "https://" + address + path, "caBundle": base64.StdEncoding.EncodeToString(ca)}
		}
		for _, item := range value {
			pointWebhooks(item, address, ca)
		}
	}
}

// InstallCRDs creates only the CRDs among objects, without their conversion webhooks.
func (s *Server) InstallCRDs(ctx context.Context, objects []unstructured.Unstructured) error {
	objects = slices.DeleteFunc(objects, func(o unstructured.Unstructured) bool { return o.GetKind() != "CustomResourceDefinition" })
	for _, crd := range objects {
		unstructured.RemoveNestedField(crd.Object, "spec", "conversion")
	}
	return s.create(ctx, objects)
}

func (s *Server) create(ctx context.Context, objects []unstructured.Unstructured) error {
	for i := range objects {
		err := s.Create(ctx, &objects[i], client.FieldValidation(metav1.FieldValidationStrict))
		if apierrors.IsAlreadyExists(err) {
			err = s.replace(ctx, &objects[i])
		}
		if err != nil {
			return fmt.Errorf("creating %s %s: %w", objects[i].GetKind(), objects[i].GetName(), err)
		}
	}
	_, err := s.Kubectl(ctx, "", "wait", "--for=condition=Established", "--all", "customresourcedefinitions")
	return err
}

// newManager prepares a Deployment's program with that Deployment's arguments and service account.
func (s *Sandbox) newManager(ctx context.Context, name, path string, deployment *appsv1.Deployment, host, webhookAddress string, args []string) (*Process, error) {
	pod := deployment.Spec.Template.Spec
	configPath, health, metrics := filepath.Join(s.Dir, name+".kubeconfig"), FreeAddress(), FreeAddress()
	_, port, _ := net.SplitHostPort(webhookAddress) // FreeAddress made it.
	p := s.NewProcess(name, path, slices.Concat(pod.Containers[0].Args, []string{
		"--kubeconfig=" + configPath, "--webhook-port=" + port, "--webhook-cert-dir=" + s.Dir,
		"--health-addr=" + health, "--diagnostics-address=" + metrics, "--insecure-diagnostics=true",
	}, args)...)
	p.MetricsAddress, p.webhookAddress, p.ready = metrics, webhookAddress, readyAt(health)
	return p, s.writeKubeconfig(ctx, configPath, host, deployment.Namespace, pod.ServiceAccountName)
}

// writeKubeconfig stands in for the token that a Pod of that service account would have.
func (s *Sandbox) writeKubeconfig(ctx context.Context, path, host, namespace, serviceAccount string) error {
	account := &corev1.ServiceAccount{Namespace: namespace, Name: serviceAccount}
	token := &authenticationv1.TokenRequest{Spec: authenticationv1.TokenRequestSpec{ExpirationSeconds: new(int64(30 * 24 * 3600))}}
	if err := s.Management.SubResource("token").Create(ctx, account, token); err != nil {
		return err
	}
	config := rest.AnonymousClientConfig(s.Management.Config)
	config.Host, config.BearerToken = host, token.Status.Token
	return clientcmd.WriteToFile(kubeconfig(config), path)
}
