package observe_test

import (
	"context"
	"testing"

	. "github.com/onsi/gomega"

	"github.com/capi-scaledown/capi-scaledown/api/v1alpha1"
	"github.com/capi-scaledown/capi-scaledown/internal/observe"
)

func TestANewGenerationStopsTheOldOnesPlans(t *testing.T) {
	g := NewWithT(t)
	stored := &v1alpha1.DeletePolicy{Name: "mine", UID: "uid", Generation: 1}
	old, err := observe.Compile(stored)
	g.Expect(err).NotTo(HaveOccurred())

	observe.Limited(t.Context(), old, 1, func(ctx context.Context) {
		stored.Generation++
		g.Expect(observe.Compile(stored)).NotTo(BeIdenticalTo(old))
		<-ctx.Done()
		g.Expect(context.Cause(ctx)).To(MatchError(observe.ErrReplaced))
	})
}
