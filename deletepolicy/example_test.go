package deletepolicy_test

import (
	"fmt"
	"time"

	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"github.com/capi-scaledown/capi-scaledown/api/v1alpha1"
	"github.com/capi-scaledown/capi-scaledown/deletepolicy"
	"github.com/capi-scaledown/capi-scaledown/machine"
)

func init() {
	deletepolicy.Register(deletepolicy.First("OutOfWarranty", 0, func(f *machine.Facts) string {
		if f.Machine.Labels["example.com/warranty"] == "expired" {
			return "its warranty has expired"
		}
		return ""
	}, "it is under warranty"))
}

// The criterion is registered in init, above. A build of the manager or the CLI does the same before it starts.
func ExampleRegister() {
	policy, errs := deletepolicy.Compile(&v1alpha1.DeletePolicy{
		Spec: v1alpha1.DeletePolicySpec{Order: []v1alpha1.OrderRule{{Criterion: "OutOfWarranty"}}},
	})
	if len(errs) > 0 {
		panic(errs)
	}
	machines := []*clusterv1.Machine{
		{Name: "a"},
		{Name: "b", Labels: map[string]string{"example.com/warranty": "expired"}},
	}

	plan := policy.Plan(deletepolicy.Request{Machines: machine.Observe(machines, machine.Workload{}, time.Now()), Surplus: 1})

	for _, place := range plan.Places {
		fmt.Printf("%s %s: %s\n", place.Machine.Name, place.Fate, place.Reason())
	}
	// Output:
	// b Goes: its warranty has expired
	// a Stays: it is under warranty
}
