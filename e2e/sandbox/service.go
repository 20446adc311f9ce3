package sandbox

import (
	"context"
	"errors"
	"math"
	"time"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capi-scaledown/capi-scaledown/internal/budget"
)

// Step is a count, and when it was first seen.
type Step struct {
	At    time.Time
	Count int
}

// Series is every change of one count. Its last Step is the end of the watch.
type Series []Step

// Range returns the lowest and the highest count.
func (s Series) Range() (low, high int) {
	low = math.MaxInt
	for _, step := range s {
		low, high = min(low, step.Count), max(high, step.Count)
	}
	return low, high
}

// While returns for how long the count passed a test.
func (s Series) While(test func(count int) bool) (total time.Duration) {
	for i := 1; i < len(s); i++ {
		if test(s[i-1].Count) {
			total += s[i].At.Sub(s[i-1].At)
		}
	}
	return total
}

// Serving is what became of an app.
type Serving struct {
	// Endpoints counts its Service's ready endpoints. Their controller batches changes, so Ready counts the Pods too.
	Endpoints, Ready Series
	// Pods counts those that are not terminating, as maxSurge does.
	Pods Series
}

// Outage is for how long the Service had no ready endpoint.
func (s Serving) Outage() time.Duration { return s.Endpoints.While(func(n int) bool { return n == 0 }) }

// Serve puts a Service in front of an app, waits for that many endpoints, and watches both until stop is called.
func (f *Fleet) Serve(app string, endpoints int) (stop func() Serving) {
	f.Must(f.Workload.Create(f.Ctx, &corev1.Service{Namespace: f.Name, Name: app, Spec: corev1.ServiceSpec{
		Selector: map[string]string{"app": app}, ClusterIP: corev1.ClusterIPNone, Ports: []corev1.ServicePort{{Port: 80}},
	}}))
	ofService, ofApp := client.MatchingLabels{discoveryv1.LabelServiceName: app}, client.MatchingLabels{"app": app}
	f.Await("the endpoints of "+app, func() bool {
		list, ready := &discoveryv1.EndpointSliceList{}, 0
		f.Must(f.Workload.List(f.Ctx, list, client.InNamespace(f.Name), ofService))
		for _, slice := range list.Items {
			ready += readyEndpoints(&slice)
		}
		return ready == endpoints
	})
	pods := func(test func(*corev1.Pod) bool) func() Series {
		return f.count(&corev1.PodList{}, ofApp, func(o runtime.Object) int {
			if pod := o.(*corev1.Pod); pod.DeletionTimestamp == nil && test(pod) {
				return 1
			}
			return 0
		})
	}
	slices, ready, all := f.count(&discoveryv1.EndpointSliceList{}, ofService, readyEndpoints), pods(budget.Ready), pods(func(*corev1.Pod) bool { return true })
	return func() Serving { return Serving{Endpoints: slices(), Ready: ready(), Pods: all()} }
}

func readyEndpoints(slice runtime.Object) (ready int) {
	for _, endpoint := range slice.(*discoveryv1.EndpointSlice).Endpoints {
		if ptr.Deref(endpoint.Conditions.Ready, true) {
			ready++
		}
	}
	return ready
}

// count follows the sum of the objects' weights until stop is called.
func (f *Fleet) count(list client.ObjectList, labels client.MatchingLabels, weight func(runtime.Object) int) (stop func() Series) {
	f.Must(f.Workload.List(f.Ctx, list, client.InNamespace(f.Name), labels))
	weights, sum := map[string]int{}, 0
	put := func(o runtime.Object, w int) {
		name := o.(client.Object).GetName()
		sum, weights[name] = sum+w-weights[name], w
	}
	f.Must(meta.EachListItem(list, func(o runtime.Object) error { put(o, weight(o)); return nil }))
	ctx, cancel := context.WithCancel(f.Ctx)
	changes, err := f.Workload.Watch(ctx, list, labels, &client.ListOptions{Namespace: f.Name, Raw: &metav1.ListOptions{ResourceVersion: list.GetResourceVersion()}})
	f.Must(err)
	series, ended := Series{{time.Now(), sum}}, make(chan error, 1)
	go func() {
		for change := range changes.ResultChan() {
			if change.Type == watch.Deleted {
				put(change.Object, 0)
			} else if change.Type != watch.Error {
				put(change.Object, weight(change.Object))
			}
			series = append(series, Step{time.Now(), sum})
		}
		ended <- ctx.Err()
	}()
	return func() Series {
		if cancel(); <-ended == nil {
			f.Fail(errors.New("a watch ended early, so its counts have a gap"))
		}
		return append(series, Step{time.Now(), sum})
	}
}
