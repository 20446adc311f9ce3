package sim

import (
	"cmp"
	"context"
	"net/netip"
	"time"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capi-scaledown/capi-scaledown/internal/budget"
)

// Annotations of a Pod.
const (
	// StartTime and StopTime are durations. Each is one second if it is not set.
	StartTime = "sim.example/start"
	StopTime  = "sim.example/stop"
	// Unready keeps the kubelet from making the Pod Ready.
	Unready = "sim.example/unready"
	// Attachment names a VolumeAttachment that goes a second after the Pod.
	Attachment = "sim.example/attachment"
)

func (c *Cloud) reconcilePod(ctx context.Context, req ctrl.Request) (ctrl.Result, error) {
	pod := &corev1.Pod{}
	if err := c.workload.Get(ctx, req.NamespacedName, pod); err != nil || pod.Spec.NodeName == "" {
		return ctrl.Result{}, client.IgnoreNotFound(err)
	}
	step := StartTime
	if pod.DeletionTimestamp != nil {
		step = StopTime
	} else if budget.Ready(pod) || budget.Finished(pod) || pod.Annotations[Unready] != "" {
		return ctrl.Result{}, nil
	}
	if !c.PoweredOn(pod.Spec.NodeName) {
		return ctrl.Result{RequeueAfter: time.Second}, nil
	}
	takes, err := time.ParseDuration(pod.Annotations[step])
	if err != nil {
		takes = time.Second
	}
	key := string(pod.UID) + step
	began, _ := c.podTimes.LoadOrStore(key, time.Now())
	if left := time.Until(began.(time.Time).Add(takes)); left > 0 {
		return ctrl.Result{RequeueAfter: left}, nil
	}
	if step == StopTime {
		err = c.stopPod(ctx, pod)
	} else {
		pod.Status.Phase = corev1.PodRunning
		pod.Status.Conditions = []corev1.PodCondition{{Type: corev1.PodReady, Status: corev1.ConditionTrue, LastTransitionTime: metav1.Now()}}
		// An EndpointSlice lists only Pods that have an address. Nothing is ever sent to this one.
		pod.Status.PodIP = netip.AddrFrom4([4]byte{198, 18, pod.UID[0], pod.UID[1]}).String()
		pod.Status.StartTime = cmp.Or(pod.Status.StartTime, new(metav1.NewTime(began.(time.Time))))
		err = c.workload.Status().Update(ctx, pod)
	}
	if err == nil {
		c.podTimes.Delete(key)
	}
	return ctrl.Result{}, client.IgnoreNotFound(err)
}

func (c *Cloud) stopPod(ctx context.Context, pod *corev1.Pod) error {
	if *pod.DeletionGracePeriodSeconds == 0 && len(pod.Finalizers) > 0 {
		return nil // Only a finalizer holds it. Without one, the API server died halfway through the last DELETE.
	}
	if name := pod.Annotations[Attachment]; name != "" {
		go c.removeAfter(time.Second, &storagev1.VolumeAttachment{Name: name})
	}
	return c.workload.Delete(ctx, pod, client.GracePeriodSeconds(0), client.Preconditions{UID: &pod.UID})
}
