package drain

import (
	"sync"
	"time"

	policyv1 "k8s.io/api/policy/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/capi-scaledown/capi-scaledown/internal/budget"
)

// stagger is how long an eviction has a budget to itself. Each eviction writes the budget's status, and the API
// server sleeps half a second after a conflict there. One that takes longer than this is probably asleep.
const stagger = 50 * time.Millisecond

// ledger shares out each budget's room among all drains of a cluster, so that a Pod is tried only when it can go.
type ledger struct {
	mu       sync.Mutex
	accounts map[types.UID]*account
}

type account struct {
	inFlight  int
	lastStart time.Time
	// spent counts the finished evictions that the budget at this version does not show yet.
	spent   int
	version string
}

// claim takes room for one eviction. If there is room but it is too soon, wait says for how long.
func (l *ledger) claim(b *policyv1.PodDisruptionBudget, now time.Time) (granted bool, wait time.Duration) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.accounts == nil {
		l.accounts = map[types.UID]*account{}
	}
	a := l.accounts[b.UID]
	if a == nil {
		a = &account{}
		l.accounts[b.UID] = a
	}
	if a.version != b.ResourceVersion {
		a.version, a.spent = b.ResourceVersion, 0
	}
	if budget.Room(b) <= a.inFlight+a.spent {
		return false, 0
	}
	if wait := a.lastStart.Add(stagger).Sub(now); a.inFlight > 0 && wait > 0 {
		return false, wait
	}
	a.inFlight, a.lastStart = a.inFlight+1, now
	return true, 0
}

// settle ends the claim that was made on b. used says whether the budget had that room taken, by anyone.
func (l *ledger) settle(b *policyv1.PodDisruptionBudget, used bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	a := l.accounts[b.UID]
	a.inFlight--
	if used && a.version == b.ResourceVersion {
		a.spent++
	}
}
