package service

import (
	"context"
	"maps"
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/klog/v2"

	"github.com/hawser/hawser/internal/cloud"
	"github.com/hawser/hawser/internal/fault"
	"github.com/hawser/hawser/internal/kube"
	"github.com/hawser/hawser/internal/metrics"
	"github.com/hawser/hawser/internal/pace"
	"github.com/hawser/hawser/internal/plan"
)

// memory is what one sync of a Service leaves for the next.
type memory struct {
	// svc is the latest version seen, our own writes included.
	svc *v1.Service
	// tried is the Service as the last attempt left it, and roster the Nodes
	// that it used. While both stand there is nothing new to do.
	tried  *v1.Service
	roster *roster
	// follow plans from the last observation. It is nil after any failure.
	follow func(context.Context, *cloud.Backends) (*cloud.Proposal, error)
	// notices are the provider's, from its last full plan.
	notices []plan.Notice

	// repairs is what a drift check has put back so far. It is not nil from when
	// one finds something to write until that is done, however many tries it takes.
	repairs []plan.Step

	// changedAt is when an edit that is not yet carried out was first seen.
	changedAt time.Time
	// began is when the sync that has not yet ended was first attempted.
	began time.Time
	// createdAt is when a plan that creates something last ended.
	createdAt time.Time
	failures  int
	retryAt   time.Time
	// stuck means that the failure will not pass at once.
	stuck bool
}

// job is one sync of one Service.
type job struct {
	*balancer
	*memory
	duty
	key   string
	nodes *roster
	// vanished means that the object no longer exists, so it cannot be written.
	vanished bool
	// wrote means that a plan had steps, and elsewhere that the balancer is another controller's.
	wrote, elsewhere bool
}

// sync keeps its own backoff, since a wake-up by a Node must not reset it.
func (c *balancer) sync(ctx context.Context, key string) error {
	ctx, cancel := context.WithCancel(klog.NewContext(ctx, klog.FromContext(ctx).WithValues("service", key)))
	defer cancel()
	c.mu.Lock()
	e := c.entries[key]
	if e == nil {
		c.mu.Unlock()
		return nil
	}
	check := e.check
	e.check, e.cancel = nil, cancel
	c.mu.Unlock()
	if check != nil {
		defer close(check.done)
		ctx = pace.WithTab(ctx, &check.tab)
	}

	j := &job{balancer: c, memory: &e.memory, key: key, nodes: c.roster.Load()}
	cached := c.View.Services.Get(key)
	j.vanished = cached == nil || cached.UID != j.svc.UID
	if !j.vanished && !kube.Newer(j.svc, cached) {
		j.svc = cached
	}
	j.assess()
	removing := j.task == remove
	j.run(ctx, check)
	if j.task == ignore {
		j.tellSynced(cloud.SyncForget, time.Now(), nil)
	}

	// The watch will report a deleted Service with our finalizer still on it. Only
	// its entry can tell that from one that vanished before it was cleaned up.
	leaving := removing && j.svc.DeletionTimestamp != nil
	if j.failures > 0 {
		c.queue.AddAfter(key, time.Until(j.retryAt))
	} else if j.vanished || j.task == ignore && len(j.duty.notices) == 0 && !leaving {
		c.forget(key, e, j.vanished)
	}
	return nil
}

// assess decides the duty. What a vanished Service had is removed from its last copy.
func (j *job) assess() {
	j.duty = decide(j.Env, j.svc)
	if !j.vanished {
		return
	}
	if j.held && j.task != paused {
		j.task = remove
	} else {
		j.duty = duty{}
	}
}

// forget drops an entry, or hands it to the Service that now has its name.
func (c *balancer) forget(key string, e *entry, vanished bool) {
	c.Events.Standing(key, nil)
	c.setFailing(key, false)
	c.mu.Lock()
	defer c.mu.Unlock()
	if current := c.View.Services.Get(key); current != nil && (vanished || kube.Newer(current, e.svc)) {
		e.memory = memory{svc: current}
		c.queue.Add(key)
		return
	}
	if e.check != nil {
		close(e.check.done)
	}
	delete(c.entries, key)
}

func (j *job) run(ctx context.Context, check *check) {
	edited := j.tried == nil || !sameInputs(j.tried, j.svc) || j.vanished && j.failures == 0
	if edited || check != nil || j.failures > 0 {
		// A fresh reading needs fresh Nodes: the last wave's may have been terminated since.
		j.nodes = j.takeRoster()
	}
	moved := j.memory.roster != j.nodes
	if edited {
		j.failures, j.retryAt, j.changedAt, j.repairs = 0, time.Time{}, time.Now(), nil
		j.began = time.Time{}
	}
	switch {
	case j.task == ignore:
		j.failures, j.tried = 0, j.svc
	case j.failures > 0 && time.Now().Before(j.retryAt):
		if moved && j.stuck && j.task == ensure {
			j.serveAnyway(ctx)
		}
	case j.repairs != nil:
		j.attempt(ctx, mode{quiet: true, drift: true})
	case edited || j.failures > 0:
		j.attempt(ctx, mode{quiet: j.tried == nil && j.held && looksServed(j.svc), patrol: check != nil && j.tried == nil})
	case check != nil:
		j.attempt(ctx, mode{quiet: true, patrol: true, drift: !moved})
	case moved && j.task == ensure:
		j.followNodes(ctx)
	case moved && j.task == keepServing:
		j.attempt(ctx, mode{quiet: true})
	}
	if !j.vanished {
		j.Events.Standing(j.key, j.svc, j.standing()...)
	}
}

func (j *job) standing() []plan.Notice {
	if j.task != ensure {
		return j.duty.notices
	}
	return slices.Concat(j.duty.notices, j.nodes.notices, j.memory.notices)
}

// mode is why a Service is being read afresh.
type mode struct {
	// quiet records no Event unless something is written.
	quiet bool
	// patrol may use recent readings of shared resources.
	patrol bool
	// drift means that nothing changed on our side, so any write is a repair.
	drift bool
	// nodes means that only the Nodes changed.
	nodes bool
}

// attempt does the duty from a fresh reading, and books the result.
func (j *job) attempt(ctx context.Context, m mode) {
	j.markRead(j.key)
	j.follow = nil
	j.beginSync()
	var err error
	attempted := j.task // A removal clears it.
	switch attempted {
	case ensure:
		err = j.ensure(ctx, m)
	case keepServing:
		err = j.keepServing(ctx)
	case remove:
		err = j.remove(ctx)
	case tidy:
		err = j.update(ctx, removeConditions)
	case paused:
		err = j.reportPaused(ctx)
	case ignore:
	}
	if ctx.Err() != nil {
		j.tried = nil
		return
	}

	j.endSync(attempted, m, err)
	if err == nil {
		if !j.changedAt.IsZero() && !m.quiet {
			metrics.ConvergeSeconds.WithLabelValues(j.Name, "service").Observe(time.Since(j.changedAt).Seconds())
		}
		j.failures, j.changedAt, j.repairs = 0, time.Time{}, nil
	} else {
		j.fail(ctx, err)
	}
	j.setFailing(j.key, err != nil)
	j.tried, j.memory.roster = j.svc, j.nodes
}

func (j *job) fail(ctx context.Context, err error) {
	delay := fault.Backoff(err, j.failures)
	j.failures++
	j.stuck = fault.Lasting(err) || j.failures > 2
	if !j.passing(err) {
		klog.FromContext(ctx).Error(err, "Cannot sync the load balancer", "retryIn", delay)
	}
	j.reportFailure(ctx, err)
	if j.stuck && j.task == ensure {
		j.serveAnyway(ctx)
	}
	j.retryAt = time.Now().Add(delay)
}

// passing reports whether a failure is an ordinary part of converging.
func (j *job) passing(err error) bool {
	const patience = 6 // About half a minute of waiting.
	return fault.Is(err, fault.NotReady) && j.failures <= patience || fault.Is(err, fault.Conflict, fault.Gone) && j.failures <= 2
}

func (c *balancer) markRead(key string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.entries[key].readAt = time.Now()
}

// sameInputs reports whether nothing that a sync reads or writes differs.
func sameInputs(a, b *v1.Service) bool {
	return a.UID == b.UID && a.DeletionTimestamp.Equal(b.DeletionTimestamp) &&
		maps.Equal(a.Annotations, b.Annotations) && slices.Equal(a.Finalizers, b.Finalizers) &&
		equality.Semantic.DeepEqual(a.Spec, b.Spec) &&
		equality.Semantic.DeepEqual(a.Status.LoadBalancer, b.Status.LoadBalancer) &&
		equality.Semantic.DeepEqual(readyCondition(a), readyCondition(b))
}
