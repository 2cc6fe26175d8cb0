package service

import (
	"context"
	"errors"
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"
	servicehelpers "k8s.io/cloud-provider/service/helpers"
	"k8s.io/klog/v2"

	"github.com/hawser/hawser/internal/cloud"
	"github.com/hawser/hawser/internal/fault"
	"github.com/hawser/hawser/internal/kube"
	"github.com/hawser/hawser/internal/metrics"
	"github.com/hawser/hawser/internal/pace"
	"github.com/hawser/hawser/internal/plan"
)

// maxRounds bounds the plans of one sync. No cloud's longest edit comes near it.
const maxRounds = 20

var errUnsettled = fault.Errorf(fault.NotReady, "the load balancer is still changing")

// propose asks the provider, with the Service as it stands now.
func (j *job) propose(ctx context.Context, intent cloud.Intent, maxAge time.Duration) (*cloud.Proposal, error) {
	req := j.request(j.Env, j.svc, intent, j.nodes.Backends)
	req.MaxAge = maxAge
	return j.Cloud.Balancers.Plan(ctx, req)
}

func (j *job) apply(ctx context.Context, applier *plan.Applier, p plan.Plan) error {
	j.wrote = j.wrote || !p.Empty()
	if slices.ContainsFunc(p.Steps, func(s plan.Step) bool { return s.Verb == plan.Create }) {
		defer func() { j.createdAt = time.Now() }()
	}
	return applier.Apply(ctx, p)
}

// unseenFor returns how much longer than a read begun at readAt the cloud may
// go on hiding something that we, or the process before us, created.
func (j *job) unseenFor(readAt time.Time) time.Duration {
	return max(j.createdAt.Sub(readAt), j.started.Sub(readAt)) + j.Cloud.Lag
}

func (j *job) ensure(ctx context.Context, m mode) error {
	if j.refusal != nil {
		j.memory.notices = nil
		return j.refusal
	}
	err := j.converge(ctx, m)
	if err != nil && m.patrol && j.repairs != nil && j.nodesWereStale(ctx) {
		j.repairs = nil
		err = j.converge(ctx, mode{quiet: true})
	}
	if errors.Is(err, cloud.ErrElsewhere) {
		j.elsewhere = true
		j.memory.notices = []plan.Notice{{Reason: "LoadBalancerElsewhere", Message: err.Error(), Normal: true}}
		return j.update(ctx, removeConditions)
	}
	return err
}

// nodesWereStale reads the instances afresh. A Node stays Ready for a while after
// its machine is destroyed, and a balancer that has dropped it has not drifted.
func (j *job) nodesWereStale(ctx context.Context) bool {
	used := j.nodes
	if j.Inventory.Reread(ctx) == nil {
		j.nodes = j.takeRoster()
	}
	return j.nodes != used
}

func (j *job) converge(ctx context.Context, m mode) error {
	var applier plan.Applier
	for range maxRounds {
		readAt := time.Now()
		p, err := j.proposeEnsure(ctx, &m)
		if err != nil {
			return err
		}
		j.memory.notices = p.Notices
		if err := j.hold(ctx, p); err != nil {
			return err
		}
		if len(applier.Done) == 0 && j.failures == 0 && (!m.quiet || !p.Plan.Empty() && !p.Blind) {
			j.Events.Normal(j.svc, "EnsuringLoadBalancer", "Ensuring load balancer")
		}
		done := len(applier.Done)
		err = j.apply(ctx, &applier, p.Plan)
		j.memory.notices = slices.Concat(p.Notices, applier.Denied)
		if m.drift && !p.Blind && !p.Plan.Empty() {
			j.repairs = append(append([]plan.Step{}, j.repairs...), applier.Done[done:]...)
		}
		if err != nil {
			return err
		}

		// A repair is checked at once, so that one which does not hold is reported.
		if !p.Plan.Again && (!m.drift || p.Blind || len(applier.Done) == done) {
			return j.finish(ctx, p, &applier, m, j.unseenFor(readAt) <= 0)
		}
		if err := j.continueFrom(ctx, p, len(applier.Done) > done); err != nil {
			return err
		}
	}
	return errUnsettled
}

// proposeEnsure lets a patrol look through recent readings, but not write from them.
func (j *job) proposeEnsure(ctx context.Context, m *mode) (*cloud.Proposal, error) {
	if m.patrol {
		m.patrol = false
		p, err := j.propose(ctx, cloud.Ensure, j.DriftPeriod/10)
		if err != nil || p.Plan.Empty() {
			return p, err
		}
	}
	return j.propose(ctx, cloud.Ensure, 0)
}

// hold puts on the Service, before any write to the cloud, all that a later
// clean-up will need.
func (j *job) hold(ctx context.Context, p *cloud.Proposal) error {
	return j.update(ctx, func(svc *v1.Service) {
		for _, finalizer := range append([]string{servicehelpers.LoadBalancerCleanupFinalizer}, p.Finalizers...) {
			if !slices.Contains(svc.Finalizers, finalizer) {
				svc.Finalizers = append(svc.Finalizers, finalizer)
			}
		}
		editState(svc, func(s *state) {
			if len(s.Clouds) == 0 && j.held && len(svc.Status.LoadBalancer.Ingress) > 0 {
				s.Serving = j.Name
			}
			s.setNotes(j.Name, s.Clouds[j.Name].With(p.Notes...))
		})
	})
}

// continueFrom publishes what an unfinished plan has achieved, and says whether
// planning again right now is of any use.
func (j *job) continueFrom(ctx context.Context, p *cloud.Proposal, wrote bool) error {
	before := j.svc
	if p.Outcome != nil {
		outcome := p.Outcome()
		if err := j.update(ctx, func(svc *v1.Service) { j.publish(svc, outcome) }); err != nil {
			return err
		}
	}
	if !wrote && j.svc == before {
		return errUnsettled
	}
	if cached := j.View.Services.Get(j.key); cached == nil || kube.Newer(cached, j.svc) && !sameInputs(cached, j.svc) {
		return fault.Errorf(fault.Conflict, "the Service has changed")
	}
	return nil
}

// finish publishes the result. Notes are dropped only if all is done and seen:
// they may name something that a denied step left or a late read will show.
func (j *job) finish(ctx context.Context, p *cloud.Proposal, applier *plan.Applier, m mode, allSeen bool) error {
	outcome := p.Outcome()
	if len(outcome.Ingress) == 0 {
		if err := j.update(ctx, func(svc *v1.Service) { j.publish(svc, outcome) }); err != nil {
			return err
		}
		return fault.Errorf(fault.NotReady, "the load balancer has no address yet")
	}
	err := j.update(ctx, func(svc *v1.Service) {
		j.publish(svc, outcome)
		setReady(svc)
		svc.Finalizers = slices.DeleteFunc(svc.Finalizers, func(f string) bool {
			return slices.Contains(j.Provider.Services.Finalizers, f) && !slices.Contains(p.Finalizers, f)
		})
		if allSeen && len(applier.Denied) == 0 {
			editState(svc, func(s *state) { s.setNotes(j.Name, p.Notes) })
		}
	})
	if err != nil {
		return err
	}
	j.follow = p.Follow
	if len(j.repairs) > 0 {
		metrics.DriftRepaired.WithLabelValues(j.Name, "service").Inc()
		j.Events.Warning(j.svc, "DriftRepaired", "The cloud had been changed by someone else: "+summary(j.repairs))
	}
	if !m.quiet || len(applier.Done) > 0 && !p.Blind {
		j.Events.Normal(j.svc, "EnsuredLoadBalancer", "Ensured load balancer: "+summary(applier.Done))
	}
	return nil
}

// followNodes is the cheap way after a Node change. Anything amiss falls back
// on a fresh reading.
func (j *job) followNodes(ctx context.Context) {
	ctx, start := pace.WithTab(ctx, &j.following), time.Now()
	m, changedAt := mode{quiet: true, nodes: true}, j.memory.roster.outdatedAt
	j.beginSync()
	if j.follow != nil && j.memory.roster.epoch == j.nodes.epoch && j.followFromMemory(ctx, changedAt) {
		j.endSync(ensure, m, nil)
	} else {
		j.attempt(ctx, m)
	}
	metrics.LoadBalancerSyncs.WithLabelValues().Inc()
	metrics.UpdateHostsSeconds.WithLabelValues().Observe(time.Since(start).Seconds())
	metrics.NodeSyncSeconds.WithLabelValues().Observe(time.Since(changedAt).Seconds())
	if j.failures > 0 {
		metrics.NodeSyncErrors.WithLabelValues().Inc()
	}
}

func (j *job) followFromMemory(ctx context.Context, changedAt time.Time) (ok bool) {
	var applier plan.Applier
	p, err := j.follow(ctx, j.nodes.Backends)
	if err == nil && p != nil {
		err = j.apply(ctx, &applier, p.Plan)
	}
	if err != nil {
		klog.FromContext(ctx).V(2).Info("Reading afresh after a failed change of backends", "err", err)
	}
	if err != nil || p == nil || p.Plan.Again {
		return false
	}
	j.follow, j.memory.roster = p.Follow, j.nodes
	for _, notice := range slices.Concat(p.Notices, applier.Denied) {
		// One with the same reason is an older telling of the same thing.
		older := func(n plan.Notice) bool { return n.Reason == notice.Reason }
		j.memory.notices = append(slices.DeleteFunc(slices.Clone(j.memory.notices), older), notice)
	}
	if len(applier.Done) > 0 {
		metrics.ConvergeSeconds.WithLabelValues(j.Name, "service").Observe(time.Since(changedAt).Seconds())
		j.Events.Normal(j.svc, "UpdatedLoadBalancer", "Updated load balancer with new hosts: "+summary(applier.Done))
	}
	return true
}

// serveAnyway keeps a balancer following the Nodes while its Service is refused.
func (j *job) serveAnyway(ctx context.Context) {
	if !j.held {
		return
	}
	j.memory.roster = j.nodes
	began := time.Now()
	err := j.keepServing(ctx)
	if ctx.Err() != nil {
		return
	}
	j.tellSynced(cloud.SyncBackends, began, err)
	if err != nil {
		j.memory.roster = nil
		metrics.NodeSyncErrors.WithLabelValues().Inc()
		if !j.passing(err) {
			j.Events.Warning(j.svc, "UpdateLoadBalancerFailed", "Error updating load balancer with new hosts: "+err.Error())
		}
	}
}

func (j *job) keepServing(ctx context.Context) error {
	var applier plan.Applier
	for range maxRounds {
		p, err := j.propose(ctx, cloud.KeepServing, 0)
		if err == nil {
			err = j.apply(ctx, &applier, p.Plan)
		}
		if errors.Is(err, cloud.ErrElsewhere) {
			return nil
		}
		if err != nil {
			return err
		}
		if !p.Plan.Again || p.Plan.Empty() {
			if len(applier.Done) > 0 {
				j.Events.Normal(j.svc, "UpdatedLoadBalancer", "Updated load balancer with new hosts: "+summary(applier.Done))
			}
			return nil
		}
	}
	return errUnsettled
}

func summary(steps []plan.Step) string {
	if len(steps) == 0 {
		return "nothing to change"
	}
	parts := make([]string, len(steps))
	for i, step := range steps {
		parts[i] = string(step.Verb) + " " + step.Resource
	}
	return plan.List(parts)
}
