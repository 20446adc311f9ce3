package webhooks

import (
	"context"
	"testing"

	. "github.com/onsi/gomega"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/fake"
	"sigs.k8s.io/controller-runtime/pkg/client/interceptor"
	"sigs.k8s.io/controller-runtime/pkg/webhook/admission"

	"github.com/capi-scaledown/capi-scaledown/internal/observe"
)

func TestQuorumCheckThatRunsOutOfTimeAdmitsNothing(t *testing.T) {
	cluster := &clusterv1.Cluster{Namespace: "prod", Name: "prod"}
	master := &clusterv1.Machine{Namespace: "prod", Name: "master", Spec: clusterv1.MachineSpec{ClusterName: "prod"}}
	objects := fake.NewClientBuilder().WithScheme(observe.Scheme).WithObjects(cluster, master).Build()
	for _, late := range []error{context.DeadlineExceeded, context.Canceled} {
		h := &Handlers{Live: observe.Reader{Management: objects}, Cached: observe.Reader{Management: objects}, Client: interceptor.NewClient(objects, interceptor.Funcs{
			Get: func(context.Context, client.WithWatch, client.ObjectKey, client.Object, ...client.GetOption) error {
				return late
			},
		})}

		_, err := h.controlPlane(t.Context(), admission.Request{}, master)

		NewWithT(t).Expect(err).To(MatchError(late))
	}
}
