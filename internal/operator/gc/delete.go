package gc

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/hawser/hawser/internal/fault"
	"github.com/hawser/hawser/internal/operator"
	"github.com/hawser/hawser/internal/plan"
	"github.com/hawser/hawser/internal/work"
)

// patience is how long deleting may make no headway. A deleted balancer can
// hold on to its security group for minutes.
const patience = 10 * time.Minute

// Delete deletes what Find reported as deletable, and nothing that has appeared
// since. It records each outcome in r.
func (c Collector) Delete(ctx context.Context, r *Report) {
	var deleting sync.WaitGroup
	for _, l := range r.Clouds {
		if l.Refusal == "" {
			deleting.Go(func() { c.clear(ctx, l) })
		}
	}
	deleting.Wait()
}

// clear reads the cloud and the cluster before each round, the first included:
// the operator may have taken any time to answer.
func (c Collector) clear(ctx context.Context, l *Listing) {
	headway, waits := time.Now(), 0
	for l.count(Deletable) > 0 {
		left := l.count(Deletable)
		fresh, refusal, err := c.find(ctx, l.surveyed)
		if l.Refusal = refusal; refusal != "" {
			return
		}
		if err == nil {
			err = l.round(ctx, fresh)
		}
		if l.count(Deletable) < left {
			headway, waits = time.Now(), 0
		}
		if err == nil {
			continue
		}
		if fault.Lasting(err) || time.Since(headway) > patience || work.Sleep(ctx, fault.Backoff(err, waits)) != nil {
			l.giveUp(err)
		}
		waits++
	}
}

// round goes through the orphans in the provider's order, and returns why any
// is left to try again. One that is stuck holds up only those that go with it.
func (l *Listing) round(ctx context.Context, fresh []*Orphan) (retry error) {
	var standing []*Orphan
	for _, o := range l.Orphans {
		if o.State == Deletable {
			o.refresh(l.counterpart(o, fresh))
		}
		switch i := slices.IndexFunc(standing, o.goesWith); {
		case o.State != Deletable:
		case i < 0:
			if err := o.delete(ctx); err != nil {
				retry = err
			}
		case standing[i].State == Failed:
			o.set(Failed, "it must wait for "+standing[i].Resource)
		}
		if o.State == Deletable || o.State == Failed {
			standing = append(standing, o)
		}
	}
	return retry
}

// counterpart goes by name where it can, since deleting a balancer may change
// what its parts say of their owners.
func (l *Listing) counterpart(o *Orphan, fresh []*Orphan) *Orphan {
	twinned := slices.ContainsFunc(l.Orphans, func(other *Orphan) bool { return other != o && other.Resource == o.Resource })
	var named []*Orphan
	for _, f := range fresh {
		if f.Resource == o.Resource && slices.Equal(f.Owners, o.Owners) {
			return f
		} else if f.Resource == o.Resource {
			named = append(named, f)
		}
	}
	if twinned || len(named) != 1 {
		return nil
	}
	return named[0]
}

func (o *Orphan) refresh(fresh *Orphan) {
	switch {
	case fresh == nil && o.tried:
		o.set(Deleted, "")
	case fresh == nil:
		o.set(Skipped, "it has gone, or is no longer an orphan")
	case fresh.State == Deletable:
		o.owned = fresh.owned
	case !o.confirmed || fresh.owned.Doubt == "":
		o.set(Spared, fresh.Reason)
	}
	// From here on, a doubt only means that we have deleted the evidence.
	o.confirmed = true
}

// delete returns an error only if it is worth trying again.
func (o *Orphan) delete(ctx context.Context) error {
	o.tried = true
	err := plan.Apply(ctx, o.owned.Delete)
	if err == nil && o.owned.Delete.Again {
		err = fault.Errorf(fault.NotReady, "%s is still being deleted", o.Resource)
	}
	switch {
	case err == nil:
		o.set(Deleted, "")
	case fault.Lasting(err):
		o.set(Failed, operator.Describe(err))
	default:
		o.Reason = operator.Describe(err)
		return err
	}
	return nil
}

func (l *Listing) giveUp(err error) {
	for _, o := range l.Orphans {
		if o.State == Deletable {
			o.State = Failed
			if o.Reason == "" {
				o.Reason = operator.Describe(err)
			}
		}
	}
}
