package machine_test

import (
	"testing"
	"time"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/capi-scaledown/capi-scaledown/api"
	"github.com/capi-scaledown/capi-scaledown/machine"
	"github.com/capi-scaledown/capi-scaledown/machine/fixture"
)

func TestDoNotDisrupt(t *testing.T) {
	g := NewWithT(t)
	pod := func(key, value string) *corev1.Pod {
		return &corev1.Pod{
			Annotations: map[string]string{key: value},
			Status:      corev1.PodStatus{StartTime: new(metav1.NewTime(fixture.Now.Add(-3 * time.Hour)))},
		}
	}
	for value, left := range map[string]time.Duration{"4h": time.Hour, "4 H": time.Hour, "3.5h": 30 * time.Minute, "1d": 21 * time.Hour} {
		annotation, until := machine.DoNotDisrupt(pod(api.DoNotDisruptAnnotation, " "+value+"\r\n"), fixture.Now)
		g.Expect(annotation).To(Equal(api.DoNotDisruptAnnotation), value)
		g.Expect(until).To(Equal(fixture.Now.Add(left)), value)
	}
	for _, value := range []string{"3h", "1m", "0s", "-4h", "false", "", "soon"} {
		annotation, _ := machine.DoNotDisrupt(pod(api.DoNotDisruptAnnotation, value), fixture.Now)
		g.Expect(annotation).To(BeEmpty(), value)
	}
	unstarted := pod(api.DoNotDisruptAnnotation, "1m")
	unstarted.Status.StartTime = nil
	for _, open := range []*corev1.Pod{pod(api.DoNotDisruptAnnotation, "True"), pod(api.SafeToEvictAnnotation, "false"), unstarted} {
		annotation, until := machine.DoNotDisrupt(open, fixture.Now)
		g.Expect(open.Annotations).To(HaveKey(annotation))
		g.Expect(until).To(BeZero())
	}
}
