package azure

import (
	"context"
	"slices"
	"strings"

	"github.com/hawser/hawser/internal/slice"
)

// fleet is the load balancers' resource group as one read showed it. They have
// one writer between them, since Services and Nodes move from one to another.
type fleet struct {
	balancers []balancer
	scaleSets []scaleSet
}

// layout is the config and what else decides a load balancer's content.
type layout struct {
	*config
	cluster string
}

// revise applies claims to copies of the load balancers.
func (l layout) revise(seen fleet, claims []claim) ([]*draft, error) {
	var drafts []*draft
	for _, lb := range seen.balancers {
		drafts = append(drafts, newDraft(lb))
	}
	for _, c := range claims {
		if c.owner == "" {
			continue
		}
		if c.target != "" && draftNamed(drafts, c.target) == nil {
			drafts = append(drafts, newDraft(balancer{ID: l.balancerID(c.target), Name: c.target, Location: l.location, EdgeZone: l.edgeZone, SKU: l.sku()}))
		}
		for _, d := range drafts {
			if err := l.applyClaim(d, c); err != nil {
				return nil, err
			}
		}
	}
	for _, d := range drafts {
		if !l.spent(d) {
			d.keepAFrontend()
		}
	}
	return drafts, nil
}

func draftNamed(drafts []*draft, name string) *draft {
	return slice.First(drafts, func(d *draft) bool { return strings.EqualFold(d.Name, name) })
}

func (l layout) applyClaim(d *draft, c claim) error {
	var sides []side
	if strings.EqualFold(d.Name, c.target) {
		sides = c.sides
		var mark tags
		if c.marked || !d.exists() {
			mark = tags{markTag: c.mark}
		}
		tagged := l.retag(d.Tags, mark)
		d.edits.setTags(d.Tags, tagged)
		d.edits.repair(d.Props.State)
		if d.Tags = tagged; strings.EqualFold(d.Props.State, failed) {
			d.Props.State = ""
		}
	}
	if err := d.apply(c.owner, sides, c.reserve); err != nil {
		return err
	}
	for _, f := range []family{ipv4, ipv6} {
		if name := c.ownPools[f]; name != "" && !l.isClusterPool(name) {
			d.dropPool(c.owner, name)
		}
	}
	// Parts that were removed by hand leave no other trace of the last Service.
	d.left = d.left || c.target == "" && c.mark != "" && d.Tags.get(markTag) == c.mark
	return nil
}

func (l layout) isClusterPool(name string) bool {
	return containsFold([]string{clusterPoolName(l.cluster, ipv4), clusterPoolName(l.cluster, ipv6)}, name)
}

// filledByOthers reports whether a load balancer's pools are not ours to change.
func (l layout) filledByOthers(name string) bool {
	return l.preconfigured == "all" || l.preconfigured == "internal" && isInternal(name) || l.preconfigured == "external" && !isInternal(name)
}

// spent reports whether the last Service has left, and nothing of anyone else's remains.
func (l layout) spent(d *draft) bool {
	p := d.Props
	return d.left && len(p.Frontends)+len(p.Probes) == 0 && !l.filledByOthers(d.Name) &&
		!slices.ContainsFunc(p.Pools, func(p pool) bool { return !l.isClusterPool(p.Name) })
}

// planFleet serves claims with one write to each load balancer that changes,
// and then fills the pools.
func (l layout) planFleet(seen fleet, claims []claim, nodes *members) (*builder, error) {
	drafts, err := l.revise(seen, claims)
	if err != nil {
		return nil, err
	}
	b := &builder{}
	// Where Services go is written before where they leave.
	arriving := slice.Filter(drafts, func(d *draft) bool { return !d.left })
	leaving := slice.Filter(drafts, func(d *draft) bool { return d.left })
	for _, d := range slices.Concat(arriving, leaving) {
		if d.stranded != "" {
			b.Keep("frontend "+d.stranded, "load balancer "+d.Name+" holds someone else's pool or probe, and so needs a frontend")
		}
		if len(d.edits) > 0 && !l.spent(d) {
			step := write(b, "load balancer", d.balancer, "its frontends, rules or tags differ from what is asked for", d.edits)
			step.Disruptive = d.moved
		}
	}
	pools := &poolPlanner{layout: l, builder: b, members: nodes, scaleSets: seen.scaleSets}
	// A Service that leaves need not wait for the pools, unless it frees Nodes for other load balancers.
	if slices.ContainsFunc(claims, func(c claim) bool { return c.owner == "" || c.target != "" }) || slices.ContainsFunc(drafts, l.spent) {
		pools.fill(slice.Filter(drafts, l.serving), claims)
	}
	for _, d := range slice.Filter(drafts, l.spent) {
		// Leaving a pool changes the ETag, which must guard the deletion.
		if pools.empty(d) {
			b.Again()
			continue
		}
		b.Delete("load balancer "+d.Name, "its last Service has left", func(ctx context.Context, c *client) error { return c.remove(ctx, d.ID, d.ETag) })
	}
	return b, nil
}

// serving reports whether a load balancer's pools should follow the Nodes.
func (l layout) serving(d *draft) bool {
	return skuOf(d.balancer) == l.sku() && containsFold(l.balancerNames(), d.Name) && !l.filledByOthers(d.Name) &&
		slices.ContainsFunc(d.Props.Rules, func(r rule) bool { return ownerOf(r.Name) != "" })
}
