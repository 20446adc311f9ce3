package sim

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// A kubelet's defaults.
const (
	leaseSeconds = 40
	renewEvery   = 10 * time.Second
)

type vm struct {
	on atomic.Bool
	// unplug ends its Lease renewals. It is nil until it has a Node.
	unplug context.CancelFunc
}

// PoweredOn reports whether a Node's kubelet runs.
func (c *Cloud) PoweredOn(node string) bool {
	found, exists := c.vms.Load(node)
	return exists && found.(*vm).on.Load()
}

// run brings a VM to the state that spec asks for.
func (c *Cloud) run(ctx context.Context, name string, spec Spec, controlPlane bool) error {
	found, _ := c.vms.LoadOrStore(name, &vm{})
	v := found.(*vm)
	wasOn := v.on.Swap(!spec.PoweredOff)
	switch {
	case spec.NeverJoins || spec.PoweredOff || v.unplug != nil && wasOn:
		return nil
	case v.unplug != nil:
		v.on.Store(false) // Until it has reported, so that a failure is tried again.
		if err := SetReady(ctx, c.workload, name, corev1.ConditionTrue); !apierrors.IsNotFound(err) {
			v.on.Store(err == nil)
			return err
		}
		v.unplug() // Its Node was deleted meanwhile, so it registers anew.
		v.unplug = nil
		v.on.Store(true)
	}
	node := NewNode(name, spec)
	if controlPlane {
		node.Spec.Taints = []corev1.Taint{{Key: "node-role.kubernetes.io/control-plane", Effect: corev1.TaintEffectNoSchedule}}
	}
	err := c.workload.Create(ctx, node)
	if apierrors.IsAlreadyExists(err) {
		err = c.workload.Get(ctx, client.ObjectKeyFromObject(node), node) // The first answer was lost.
	}
	if err == nil {
		c.renewLease(v, node) //nolint:contextcheck // It outlives this reconcile.
	}
	return err
}

// Adopt gives a kubelet to a Node that another provider has registered.
func (c *Cloud) Adopt(ctx context.Context, node *corev1.Node) error {
	v := &vm{}
	v.on.Store(true)
	c.vms.Store(node.Name, v)
	c.renewLease(v, node) //nolint:contextcheck // It outlives the call.
	return SetReady(ctx, c.workload, node.Name, corev1.ConditionTrue)
}

func (c *Cloud) renewLease(v *vm, node *corev1.Node) {
	var life context.Context
	life, v.unplug = context.WithCancel(c.ctx)
	go wait.JitterUntilWithContext(life, func(ctx context.Context) {
		if !v.on.Load() {
			return
		}
		// Like a kubelet, it tries again at the next renewal.
		lease, seen := NewLease(node), &corev1.Node{}
		renewal := fmt.Appendf(nil, `{"spec":{"renewTime":%q}}`, lease.Spec.RenewTime.UTC().Format(metav1.RFC3339Micro))
		if apierrors.IsNotFound(c.workload.Patch(ctx, lease.DeepCopy(), client.RawPatch(types.MergePatchType, renewal))) {
			_ = c.workload.Create(ctx, lease)
		}
		// After an outage, the node controller may have given it up.
		if c.workload.Get(ctx, client.ObjectKeyFromObject(node), seen) == nil &&
			slices.ContainsFunc(seen.Status.Conditions, func(c corev1.NodeCondition) bool {
				return c.Type == corev1.NodeReady && c.Reason == "NodeStatusUnknown"
			}) {
			_ = SetReady(ctx, c.workload, node.Name, corev1.ConditionTrue)
		}
	}, renewEvery, 0.04, true)
}

// DestroyAll ends the VMs whose names have that prefix. Their Nodes go soon after.
func (c *Cloud) DestroyAll(prefix string) {
	for name := range c.vms.Range {
		if strings.HasPrefix(name.(string), prefix) {
			c.destroy(name.(string))
		}
	}
}

func (c *Cloud) destroy(name string) {
	found, exists := c.vms.LoadAndDelete(name)
	if !exists || found.(*vm).unplug == nil {
		return
	}
	found.(*vm).unplug()
	// As a cloud controller does with a Node that core has left behind.
	go c.removeAfter(renewEvery, &corev1.Node{Name: name})
}

// removeAfter deletes an object of the workload cluster after a pause, and tries again through an outage.
func (c *Cloud) removeAfter(pause time.Duration, object client.Object) {
	_ = wait.PollUntilContextCancel(c.ctx, pause, false, func(ctx context.Context) (bool, error) {
		return client.IgnoreNotFound(c.workload.Delete(ctx, object)) == nil, nil
	})
}

// NewNode returns a Ready Node.
func NewNode(name string, spec Spec) *corev1.Node {
	labels := map[string]string{corev1.LabelHostname: name}
	maps.Copy(labels, spec.NodeLabels)
	size := corev1.ResourceList{
		corev1.ResourceCPU: resource.MustParse("32"), corev1.ResourceMemory: resource.MustParse("128Gi"), corev1.ResourcePods: resource.MustParse("250"),
	}
	return &corev1.Node{
		Name: name, Labels: labels,
		Spec: corev1.NodeSpec{ProviderID: spec.ProviderID},
		Status: corev1.NodeStatus{Capacity: size, Allocatable: size, Conditions: []corev1.NodeCondition{
			condition(corev1.NodeReady, corev1.ConditionTrue), condition(corev1.NodeMemoryPressure, corev1.ConditionFalse),
			condition(corev1.NodeDiskPressure, corev1.ConditionFalse), condition(corev1.NodePIDPressure, corev1.ConditionFalse),
		}},
	}
}

// NewLease returns node's Lease, just renewed.
func NewLease(node *corev1.Node) *coordinationv1.Lease {
	return &coordinationv1.Lease{
		Namespace: corev1.NamespaceNodeLease, Name: node.Name,
		OwnerReferences: []metav1.OwnerReference{{APIVersion: "v1", Kind: "Node", Name: node.Name, UID: node.UID}},
		Spec:            coordinationv1.LeaseSpec{HolderIdentity: &node.Name, LeaseDurationSeconds: new(int32(leaseSeconds)), RenewTime: new(metav1.NowMicro())},
	}
}

// SetReady writes a Node's Ready condition, as its kubelet or the node controller would.
func SetReady(ctx context.Context, workload client.Client, name string, status corev1.ConditionStatus) error {
	node := &corev1.Node{Name: name}
	patch := client.StrategicMergeFrom(node.DeepCopy())
	node.Status.Conditions = []corev1.NodeCondition{condition(corev1.NodeReady, status)}
	return workload.Status().Patch(ctx, node, patch)
}

func condition(kind corev1.NodeConditionType, status corev1.ConditionStatus) corev1.NodeCondition {
	return corev1.NodeCondition{Type: kind, Status: status, Reason: "Simulated", LastHeartbeatTime: metav1.Now(), LastTransitionTime: metav1.Now()}
}
