package choosing

import (
	"testing"
	"testing/synctest"
	"time"

	. "github.com/onsi/gomega"

	"github.com/capi-scaledown/capi-scaledown/api/v1alpha1"
	"github.com/capi-scaledown/capi-scaledown/deletepolicy"
	"github.com/capi-scaledown/capi-scaledown/machine"
	. "github.com/capi-scaledown/capi-scaledown/machine/fixture"
)

func TestSilenceCountsOnlyOnceItHasLasted(t *testing.T) {
	// glimpse is one look at a victim, some time after the one before.
	type glimpse struct {
		after  time.Duration
		traits []Trait
		goes   bool
	}
	silent := []Trait{Silent(25 * time.Second)}
	for name, glimpses := range map[string][]glimpse{
		"stays silent":    {{0, silent, false}, {confirmAfter - time.Second, silent, false}, {time.Second, silent, true}},
		"beats once more": {{0, silent, false}, {time.Second, nil, true}, {confirmAfter, silent, false}},
		"also marked":     {{0, append(silent, Marked), true}},
		"also failed":     {{0, append(silent, Failed), true}},
		"NotReady":        {{0, append(silent, NotReady), true}},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				g, memory := NewWithT(t), &setMemory{}
				policy, errs := deletepolicy.Compile(&v1alpha1.DeletePolicy{})
				g.Expect(errs).To(BeEmpty())
				for i, glimpse := range glimpses {
					time.Sleep(glimpse.after)
					host := New("m", glimpse.traits...)
					s := &shrink{memory: memory, moves: []move{{machine: host.Machine, action: deleteFirst}},
						Pool: &machine.Pool{Set: Own("set", 0, host)}, Plan: policy.Plan(deletepolicy.Request{Machines: Observe(host), Surplus: 1})}

					s.doubtSilence(time.Now())

					g.Expect(len(s.moves) > 0).To(Equal(glimpse.goes), "look %d", i)
				}
			})
		})
	}
}
