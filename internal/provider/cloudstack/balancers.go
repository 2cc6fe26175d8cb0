package cloudstack

import (
	"context"

	"github.com/hawser/hawser/internal/cloud"
	"github.com/hawser/hawser/internal/plan"
)

// balancers implements cloud.Balancers.
type balancers struct {
	client *client
	// cluster is the cluster's UID.
	cluster string
}

func (b *balancers) Plan(ctx context.Context, req cloud.Request) (*cloud.Proposal, error) {
	o := ownerOf(b.cluster, req.Service, req.Notes)
	switch req.Intent {
	case cloud.KeepServing:
		return b.keepServing(ctx, o, req.Backends)
	case cloud.Remove:
		return b.remove(ctx, o, req)
	default:
		return b.ensure(ctx, o, req)
	}
}

func (b *balancers) ensure(ctx context.Context, o *owner, req cloud.Request) (*cloud.Proposal, error) {
	s, err := parseService(req.Service)
	if err != nil {
		return nil, err
	}
	seen, err := observe(ctx, b.client, o, req)
	if err != nil {
		return nil, err
	}
	p := newPlanner(o, s, seen)
	if err := p.ensure(req.Backends, req.AllowReplace); err != nil {
		return nil, err
	}
	return &cloud.Proposal{Plan: p.Bind(b.client), Notes: p.noted, Notices: p.notices, Outcome: p.outcome, Follow: b.follow(p.pools)}, nil
}

func (b *balancers) remove(ctx context.Context, o *owner, req cloud.Request) (*cloud.Proposal, error) {
	seen, err := observe(ctx, b.client, o, req)
	if err != nil {
		return nil, err
	}
	p := newPlanner(o, nil, seen)
	p.remove()
	return &cloud.Proposal{Plan: p.Bind(b.client), Notices: p.notices}, nil
}

func (b *balancers) keepServing(ctx context.Context, o *owner, backends *cloud.Backends) (*cloud.Proposal, error) {
	rules, err := b.client.rulesOf(ctx, o)
	if err != nil {
		return nil, err
	}
	members, err := b.client.membersOf(ctx, rules)
	if err != nil {
		return nil, err
	}
	var pools []pool
	for _, r := range rules {
		if !r.unfinished(members[r.ID]) && r.State != stateRevoke {
			pools = append(pools, newPool(&plan.Ref{Name: r.String(), ID: string(r.ID)}, r.Network, members[r.ID]))
		}
	}
	return b.follow(pools)(ctx, backends)
}

// follow plans a change of backends with no read.
func (b *balancers) follow(pools []pool) cloud.Follower {
	return func(_ context.Context, backends *cloud.Backends) (*cloud.Proposal, error) {
		var steps builder
		next := make([]pool, len(pools))
		for i, p := range pools {
			next[i] = p.plan(&steps, backends)
		}
		return &cloud.Proposal{Plan: steps.Bind(b.client), Notices: strays(pools, backends), Follow: b.follow(next)}, nil
	}
}
