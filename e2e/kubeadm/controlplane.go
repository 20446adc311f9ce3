// Package kubeadm runs Cluster API's kubeadm control plane in a sandbox, with one real etcd member on each master.
// The workload API server keeps its own etcd, so that it can still be asked when the members have lost quorum.
package kubeadm

import (
	"context"
	"errors"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capi-scaledown/capi-scaledown/e2e/sandbox"
	"github.com/capi-scaledown/capi-scaledown/e2e/sandbox/sim"
)

const kubernetesVersion = "v1.34.3"

// ControlPlane is a Cluster with a KubeadmControlPlane. It takes all control-plane Nodes of the workload API server
// for its own, so a sandbox has room for one.
type ControlPlane struct {
	*sandbox.Fleet
	Object *unstructured.Unstructured
	Etcd   *Etcd
	// Provider is the controller.
	Provider *sandbox.Process
}

// Create installs the provider, and creates the fleet's Cluster with one master. It does not wait for that.
func Create(f *sandbox.Fleet) *ControlPlane {
	provider, err := f.InstallKubeadm(f.Ctx)
	f.Must(err)
	c := &ControlPlane{Fleet: f, Provider: provider, Object: &unstructured.Unstructured{}, Etcd: newEtcd(f.Sandbox)}
	address, err := f.ServeTLS(forwardPorts(f.Sandbox, c.Etcd))
	f.Must(err)
	f.Link = &sandbox.Link{URL: "https://" + address}
	f.ControlPlaneRef = clusterv1.ContractVersionedObjectReference{APIGroup: "controlplane.cluster.x-k8s.io", Kind: "KubeadmControlPlane", Name: f.Name}
	f.Create()
	f.Patch(f.Cluster, `{"spec":{"controlPlaneEndpoint":{"host":"127.0.0.1","port":6443}}}`) // It must be set, but is not used.
	c.keepKubeconfig()
	f.Cloud.RunOnMasters(c)

	template := sim.Object("SimMachineTemplate", f.Name, f.Name)
	template.Object["spec"] = map[string]any{"template": map[string]any{"spec": sim.Spec{NodeLabels: map[string]string{"node-role.kubernetes.io/control-plane": ""}}}}
	f.Must(f.Management.Create(f.Ctx, template))
	f.Must(c.Object.UnmarshalJSON(fmt.Appendf(nil, `{"apiVersion":"controlplane.cluster.x-k8s.io/v1beta2","kind":"KubeadmControlPlane",
		"metadata":{"namespace":%[1]q,"name":%[1]q},
		"spec":{"replicas":1,"version":%q,"machineTemplate":{"spec":{"infrastructureRef":{"apiGroup":%q,"kind":"SimMachineTemplate","name":%[1]q}}}}}`,
		f.Name, kubernetesVersion, sim.Group)))
	f.Must(f.Management.Create(f.Ctx, c.Object))
	return c
}

// keepKubeconfig marks the kubeconfig Secret as the user's, which the provider then does not replace.
func (c *ControlPlane) keepKubeconfig() {
	secret := &corev1.Secret{ObjectMeta: c.Meta(c.Name + "-kubeconfig")}
	c.Must(c.Management.Get(c.Ctx, client.ObjectKeyFromObject(secret), secret))
	c.Must(c.Management.Delete(c.Ctx, secret))
	c.Must(c.Management.Create(c.Ctx, &corev1.Secret{ObjectMeta: c.Meta(secret.Name), Data: secret.Data}))
}

// Boot does the work of the bootstrap provider, and of kubeadm on the VM.
func (c *ControlPlane) Boot(ctx context.Context, vm string) error {
	config := &unstructured.Unstructured{}
	config.SetAPIVersion("bootstrap.cluster.x-k8s.io/v1beta2")
	config.SetKind("KubeadmConfig")
	config.SetNamespace(c.Name)
	config.SetName(vm)
	authority := &corev1.Secret{}
	if err := errors.Join(
		// Without the date, the provider would ask an API server on the VM for it.
		c.Management.Patch(ctx, config, sandbox.MergePatch(`{"metadata":{"annotations":{%q:%q}}}`,
			clusterv1.MachineCertificatesExpiryDateAnnotation, time.Now().AddDate(1, 0, 0).UTC().Truncate(24*time.Hour).Format(time.RFC3339))),
		c.Management.Status().Patch(ctx, config, sandbox.MergePatch(`{"status":{"dataSecretName":"unused","initialization":{"dataSecretCreated":true}}}`)),
		c.Management.Get(ctx, client.ObjectKey{Namespace: c.Name, Name: c.Name + "-etcd"}, authority),
	); err != nil {
		return err
	}
	if err := c.Etcd.start(ctx, vm, authority); err != nil {
		return err
	}
	objects := []client.Object{&corev1.ConfigMap{
		Namespace: metav1.NamespaceSystem, Name: "kubeadm-config",
		Data: map[string]string{"ClusterConfiguration": "apiVersion: kubeadm.k8s.io/v1beta4\nkind: ClusterConfiguration\nkubernetesVersion: " + kubernetesVersion},
	}}
	for _, component := range []string{"etcd", "kube-apiserver", "kube-controller-manager", "kube-scheduler"} {
		objects = append(objects, staticPod(component, vm))
	}
	var err error
	for _, object := range objects {
		err = errors.Join(err, client.IgnoreAlreadyExists(c.Workload.Create(ctx, object)))
	}
	return err
}

// Halt kills the VM's etcd member.
func (c *ControlPlane) Halt(vm string) { c.Etcd.kill(vm) }

func staticPod(component, node string) *corev1.Pod {
	return &corev1.Pod{
		Namespace: metav1.NamespaceSystem, Name: component + "-" + node,
		Labels:      map[string]string{"tier": "control-plane", "component": component},
		Annotations: map[string]string{corev1.MirrorPodAnnotationKey: "static"},
		Spec: corev1.PodSpec{
			NodeName: node, Containers: []corev1.Container{{Name: component, Image: component}},
			Tolerations: []corev1.Toleration{{Operator: corev1.TolerationOpExists}},
		},
	}
}
