package service

import (
	"context"
	"time"

	"github.com/hawser/hawser/internal/work"
)

const (
	// While Nodes keep changing in an account that is throttled, waves are
	// churnRest times their cost apart, up to longestRest. That leaves room for
	// new Services and for the account's other users.
	churnRest   = 3
	longestRest = 30 * time.Second
	// A joining Node is found and then labelled, and settle lets one wave carry
	// both. It grows with the cluster, since each look is a walk over all Nodes.
	settle, settleEach = 100 * time.Millisecond, 100 * time.Microsecond
)

// wave is one waking of every Service, to follow the Nodes.
type wave struct {
	roster *roster
	at     time.Time
}

// rest is how long after the last wave the next should come. It grows as calls go out.
func (c *balancer) rest() time.Duration {
	return min(churnRest*c.following.EnforcedCost(), longestRest)
}

func (c *balancer) nodeChanged() {
	c.damper.Note()
	c.nodesChangedAt.CompareAndSwap(nil, new(time.Now()))
}

// followNodes starts a wave once a burst of Node changes allows.
func (c *balancer) followNodes(ctx context.Context, _ string) error {
	if err := work.Sleep(ctx, max(settle, time.Duration(len(c.roster.Load().Nodes))*settleEach)); err != nil {
		return err
	}
	// With no Service there is no need to look: the first takes the roster for itself.
	if len(c.keys()) == 0 || c.takeRoster() == c.wave.Load().roster {
		return nil
	}
	if err := c.damper.Wait(ctx); err != nil {
		return err
	}
	c.following.Clear()
	c.wave.Store(&wave{roster: c.takeRoster(), at: time.Now()})
	for _, key := range c.keys() {
		c.queue.Add(key)
	}
	return nil
}

// takeRoster brings the roster up to date. It stays the same one unless the
// Nodes have changed in a way that matters.
func (c *balancer) takeRoster() *roster {
	c.enlisting.Lock()
	defer c.enlisting.Unlock()
	last, changedAt := c.roster.Load(), c.nodesChangedAt.Swap(nil)
	if changedAt == nil && last != nil {
		return last
	}
	next := enlist(c.Inventory.All(), c.Cloud.Nodes)
	if next.Version = 1; last != nil {
		if last.same(next) {
			return last
		}
		next.Version, next.epoch = last.Version+1, last.epoch
		last.outdatedAt = *changedAt
	}
	if c.history.reborn(next) {
		next.epoch++
	}
	c.roster.Store(next)
	return next
}
