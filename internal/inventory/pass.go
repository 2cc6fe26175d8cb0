package inventory

import (
	"cmp"
	"context"
	"fmt"
	"reflect"
	"slices"
	"time"

	"k8s.io/klog/v2"

	"github.com/hawser/hawser/internal/cloud"
	"github.com/hawser/hawser/internal/fault"
	"github.com/hawser/hawser/internal/kube"
)

const (
	// listFrom is the batch size from which one list beats look-ups by ID. For
	// names, a Finder decides.
	listFrom = 1000
	// The poll slows by one period for each pollBatch Nodes that are not Ready,
	// up to slowestPoll periods, so that a mass outage is not a mass of calls.
	pollBatch, slowestPoll = 100, 12
	// longestRetry bounds the wait of a Node that cannot be initialised yet.
	longestRetry = 30 * time.Second
)

// pass reads whatever is due. It keeps its own schedule, so it never fails.
func (inv *Inventory) pass(ctx context.Context, _ string) error {
	defer func() { inv.queue.AddAfter(passKey, time.Until(inv.nextDue())) }()
	if inv.nextDue().After(time.Now()) {
		return nil
	}
	if err := inv.damper.Wait(ctx); err != nil {
		return err
	}
	start := time.Now()
	reread := inv.takeReread()
	if reread != nil {
		defer close(reread)
	}
	questions, full := inv.ask(start, reread != nil)
	r := &reading{instances: inv.cloud.Instances, full: full}
	r.answer(ctx, questions)
	if ctx.Err() != nil {
		return ctx.Err()
	}

	changed, err := inv.learn(r, questions, start)
	if err != nil {
		klog.FromContext(ctx).Error(err, "Cannot read instances; Nodes and backends stay as they are")
	}
	select {
	case <-inv.ready:
	default:
		close(inv.ready)
	}
	for _, name := range changed {
		inv.fleet.notify(name)
	}
	return nil
}

func (inv *Inventory) takeReread() (reread chan struct{}) {
	inv.mu.Lock()
	defer inv.mu.Unlock()
	reread, inv.reread = inv.reread, nil
	return reread
}

func (inv *Inventory) nextDue() time.Time {
	inv.mu.RLock()
	defer inv.mu.RUnlock()
	if inv.reread != nil {
		return time.Now()
	}
	next := inv.nextRefresh
	for _, e := range inv.entries {
		if !e.due.IsZero() && e.due.Before(next) {
			next = e.due
		}
		if e.polled() && inv.nextPoll.Before(next) {
			next = inv.nextPoll
		}
	}
	return next
}

// polled reports whether the Node's instance may have stopped or gone. One
// whose read failed waits for its own retry instead.
func (e *entry) polled() bool {
	return e.ID != "" && e.Err == nil && !kube.Ready(e.Node)
}

// ask picks the Nodes to read now.
func (inv *Inventory) ask(now time.Time, all bool) (questions []*question, full bool) {
	inv.mu.Lock()
	defer inv.mu.Unlock()
	inv.readingSince = now
	full = all || !inv.nextRefresh.After(now)
	poll := !inv.nextPoll.After(now)
	byID := 0
	for _, e := range inv.entries {
		// Taking retries a little early puts them in one batch.
		due := !e.due.IsZero() && !e.due.After(now.Add(e.slack()))
		if e.tracked() && (full || due || poll && e.polled()) {
			questions = append(questions, &question{node: e.Node, id: e.ID, changes: e.changes})
			if e.ID != "" {
				byID++
			}
		}
	}
	slices.SortFunc(questions, func(a, b *question) int { return cmp.Compare(a.node.Name, b.node.Name) })
	return questions, full || byID >= listFrom
}

func (e *entry) slack() time.Duration {
	if e.Err != nil || e.Standing == Missing {
		return 0
	}
	return e.retryDelay() / 2
}

func (e *entry) retryDelay() time.Duration {
	return min(500*time.Millisecond<<min(e.retries, 8), longestRetry)
}

// learn stores a reading, and returns the Nodes that controllers should look at.
func (inv *Inventory) learn(r *reading, questions []*question, start time.Time) (changed []string, err error) {
	inv.mu.Lock()
	defer inv.mu.Unlock()
	for _, instance := range r.seen {
		if instance.Member && instance.State != cloud.Unknown {
			inv.sighted[instance.Scope] = true
		}
	}
	if r.listed != nil {
		inv.members, inv.listed = r.members, true
	}

	var holders map[string]string
	err = r.listErr
	for _, q := range questions {
		err = cmp.Or(err, q.err)
		e := inv.entries[q.node.Name]
		if e == nil || e.Node.UID != q.node.UID || !e.tracked() || e.ID != q.id {
			continue
		}
		if q.id == "" && q.instance != nil {
			if holders == nil {
				holders = inv.holders(questions)
			}
			q.yieldTo(holders)
		}
		if e.learn(q, start) {
			changed = append(changed, q.node.Name)
		}
	}
	inv.readingSince, inv.failing = time.Time{}, err != nil
	inv.reschedule(r, start)
	return changed, err
}

// holders maps instance IDs to the Ready Nodes that have them as providerID.
func (inv *Inventory) holders(questions []*question) map[string]string {
	holders := map[string]string{}
	for name, e := range inv.entries {
		if e.ID != "" && kube.Ready(e.Node) {
			holders[e.ID] = name
			if e.Instance != nil {
				holders[e.Instance.ID] = name
			}
		}
	}
	for _, q := range questions {
		if q.id != "" && q.instance != nil && kube.Ready(q.node) {
			holders[q.instance.ID] = q.node.Name
		}
	}
	return holders
}

// yieldTo gives up a match that another Ready Node holds, or else takes it, so
// that two Nodes in one batch cannot both have it.
func (q *question) yieldTo(holders map[string]string) {
	id := q.instance.ID
	if holder, held := holders[id]; held && holder != q.node.Name {
		q.instance, q.standing = nil, Ambiguous
		q.detail = fmt.Sprintf("it matches instance %s, which the Ready Node %s holds; delete whichever Node is stale", id, holder)
	} else if kube.Ready(q.node) {
		holders[id] = q.node.Name
	}
}

// learn stores one answer, and reports whether controllers should look.
func (e *entry) learn(q *question, start time.Time) bool {
	before := e.Record
	if e.Err = q.err; q.err != nil {
		e.due = time.Now().Add(min(fault.Backoff(q.err, e.retries), max(longestRetry, fault.Delay(q.err))))
		e.retries++
		return before.Err == nil
	}

	// Keeping an equal instance lets controllers compare by pointer.
	if !reflect.DeepEqual(e.Instance, q.instance) {
		e.Instance = q.instance
	}
	e.Standing, e.Detail, e.ReadAt = q.standing, q.detail, start
	e.Addresses, e.AddressErr = nil, nil
	if e.Instance != nil {
		e.Addresses, e.AddressErr = nodeAddresses(e.Node, e.Instance)
	}
	if q.standing != Missing {
		e.MissingSince = time.Time{}
	} else if before.Standing != Missing {
		e.MissingSince = time.Now()
	}
	if q.changes == e.changes {
		e.Stale = false
		e.schedule()
	}
	// A Node that is not Ready is judged on each read, since time counts too.
	return before.Stale || before.Err != nil || before.Instance != e.Instance || before.Detail != e.Detail || !kube.Ready(e.Node)
}

func (e *entry) schedule() {
	switch {
	case e.Standing == Missing && !e.Confirmed() && !kube.Ready(e.Node):
		e.due = e.MissingSince.Add(ConfirmAfter)
	case e.blocked() || e.Standing == Missing || e.Standing == Hidden:
		e.retries++
		e.due = time.Now().Add(e.retryDelay())
	default:
		e.due, e.retries = time.Time{}, 0
	}
}

func (inv *Inventory) reschedule(r *reading, start time.Time) {
	now := time.Now()
	switch {
	case r.full && r.listErr == nil:
		inv.nextRefresh, inv.refreshFailures = now.Add(inv.options.Refresh), 0
	case r.full:
		inv.nextRefresh = now.Add(fault.Backoff(r.listErr, inv.refreshFailures))
		inv.refreshFailures++
	}
	if !inv.nextPoll.After(start) {
		polled := 0
		for _, e := range inv.entries {
			if e.tracked() && !kube.Ready(e.Node) {
				polled++
			}
		}
		inv.nextPoll = now.Add(inv.options.Poll * time.Duration(min(1+polled/pollBatch, slowestPoll)))
	}
}
