package gce

import (
	"context"
	"fmt"
	"math"
	"slices"
	"sync"
	"time"

	"github.com/hawser/hawser/internal/cloud"
	"github.com/hawser/hawser/internal/snapshot"
)

// followAge is how old a reading of the instance groups a Node change is planned
// from. Drift checks renew it, and a write from a stale one fails and reads afresh.
const followAge = 10 * time.Minute

type balancers struct {
	api      *client
	conf     *config
	flags    *options
	networks *snapshot.Source[network]
	// cluster is read once, on first use: a new ID would strand all that has the old one.
	cluster *snapshot.Source[*commons]
}

func newBalancers(life context.Context, c *client, conf *config, flags *options, cluster cloud.Cluster) *balancers {
	return &balancers{api: c, conf: conf, flags: flags, networks: snapshot.New(c.readNetwork),
		cluster: snapshot.New(func(ctx context.Context) (*commons, error) {
			id, err := readClusterID(ctx, cluster)
			if err != nil {
				return nil, fmt.Errorf("finding the cluster ID: %w", err)
			}
			return newCommons(life, c, id, conf.has(featureSkipGroups)), nil
		}),
	}
}

func (b *balancers) common(ctx context.Context) (*commons, error) {
	return b.cluster.Get(ctx, math.MaxInt64)
}

// begin reads the forwarding rule, which says whose the balancer is and of which scheme.
func (b *balancers) begin(ctx context.Context, req cloud.Request) (*reader, error) {
	s, err := parseService(req.Service)
	if err != nil && req.Intent == cloud.Ensure {
		return nil, err
	}
	p := &planner{
		site: b.api.site, options: b.flags, spec: s, svc: req.Service, inPlace: !b.api.refused.Get(s.name), subsets: b.conf.has(featureSubsets),
		seen:   observed{own: map[scheme]probes{}, shared: map[scheme]probes{}},
		others: sync.OnceValue(func() []spec { return otherSpecs(req) }),
	}
	if req.Intent != cloud.Remove {
		p.nodes = enlist(req.Backends, b.conf.nodeTags)
	}
	if p.commons, err = b.common(ctx); err != nil {
		return nil, err
	}
	p.seen.rule, err = b.api.rule(ctx, s.name)
	req.New = req.New && p.seen.rule == nil
	return &reader{balancers: b, planner: p, req: req}, err
}

// Plan implements cloud.Balancers.
func (b *balancers) Plan(ctx context.Context, req cloud.Request) (*cloud.Proposal, error) {
	r, err := b.begin(ctx, req)
	if err != nil {
		return nil, err
	}
	if req.Intent == cloud.Ensure && !req.AllowReplace {
		if err := r.checkMove(); err != nil {
			return nil, err
		}
	}
	var decide func() (*cloud.Proposal, error)
	switch {
	case req.Intent == cloud.Remove:
		schemes := r.forRemoval(ctx)
		decide = func() (*cloud.Proposal, error) {
			return new(cloud.Proposal), r.planRemoval(schemes, "the Service needs no load balancer")
		}
	case req.Intent == cloud.KeepServing:
		if r.seen.rule == nil || !r.ownsFront() {
			return new(cloud.Proposal), nil
		}
		r.readFirewall(ctx, &r.seen.traffic, trafficFirewall(r.name))
		r.back(ctx, schemeOf(r.seen.rule.LoadBalancingScheme), true)
		decide = func() (*cloud.Proposal, error) { return new(cloud.Proposal), r.planServing() }
	case !r.owns(r.scheme):
		schemes := r.forRemoval(ctx)
		decide = func() (*cloud.Proposal, error) { return r.planHandover(schemes) }
	default:
		r.forEnsure(ctx)
		decide = r.planEnsure
	}
	if r.err != nil {
		return nil, r.err
	}
	proposal, err := decide()
	if err != nil {
		return nil, err
	}
	proposal.Plan, proposal.Follow = r.Bind(b.api), b.follow(r.commons, r.planned)
	return proposal, nil
}

// standing is what a change of Nodes is planned from.
type standing struct {
	scheme scheme
	name   string
	tags   []string
	// members are a target pool's; groups, a backend service's.
	members, groups []string
	subnet          string
}

// follow writes only members. A new network tag or group is rare, and takes a full plan.
func (b *balancers) follow(m *commons, last standing) cloud.Follower {
	return func(ctx context.Context, backends *cloud.Backends) (*cloud.Proposal, error) {
		n, next := enlist(backends, b.conf.nodeTags), last
		if !slices.Equal(n.targets.over(last.tags), last.tags) {
			return nil, nil
		}
		if last.scheme == external {
			var changes builder
			next.members = planPoolMembers(&changes, last.name, last.members, n.Backends)
			return &cloud.Proposal{Plan: changes.Bind(b.api), Notices: n.notices, Follow: b.follow(m, next)}, nil
		}
		seen, err := m.groups.Get(ctx, followAge)
		if err != nil {
			return nil, err
		}
		p, groups, notices, err := m.claimGroups(seen, groupsClaim{n.Backends, last.subnet})
		if err != nil || !slices.Equal(groups, last.groups) {
			return nil, err
		}
		return &cloud.Proposal{Plan: p, Notices: slices.Concat(n.notices, notices), Follow: b.follow(m, next)}, nil
	}
}

// otherSpecs are those of the other Services that have begun their balancers.
func otherSpecs(req cloud.Request) (specs []spec) {
	for _, svc := range req.Others() {
		if s, _ := parseService(svc); hasFinalizer(svc, s.scheme) {
			specs = append(specs, s)
		}
	}
	return specs
}
