package pace

import (
	"context"
	"sync"
	"time"
)

// Tab adds up what the calls of one job cost, so that background work can rest
// in proportion. The zero value is ready to use.
type Tab struct {
	mu    sync.Mutex
	spent map[*bucket]time.Duration
}

type tabKey struct{}

// WithTab charges the calls made under the context to tab.
func WithTab(ctx context.Context, tab *Tab) context.Context {
	return context.WithValue(ctx, tabKey{}, tab)
}

func charge(ctx context.Context, bs buckets) {
	tab, ok := ctx.Value(tabKey{}).(*Tab)
	if !ok {
		return
	}
	tab.mu.Lock()
	defer tab.mu.Unlock()
	if tab.spent == nil {
		tab.spent = map[*bucket]time.Duration{}
	}
	for _, b := range bs {
		tab.spent[b] += time.Duration(float64(time.Second) / b.limit.PerSecond)
	}
}

// Clear forgets what was spent.
func (t *Tab) Clear() {
	t.mu.Lock()
	defer t.mu.Unlock()
	clear(t.spent)
}

// Cost is how long the hardest-hit limit takes to refill what was spent.
func (t *Tab) Cost() time.Duration { return t.cost(func(*bucket) bool { return true }) }

// EnforcedCost is Cost over the limits that the cloud has been seen to enforce.
func (t *Tab) EnforcedCost() time.Duration { return t.cost((*bucket).enforced) }

func (t *Tab) cost(counts func(*bucket) bool) time.Duration {
	t.mu.Lock()
	defer t.mu.Unlock()
	var cost time.Duration
	for b, spent := range t.spent {
		if counts(b) {
			cost = max(cost, spent)
		}
	}
	return cost
}
