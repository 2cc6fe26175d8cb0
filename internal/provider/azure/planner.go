package azure

import (
	"net/netip"
	"slices"
	"strings"

	"github.com/hawser/hawser/internal/cloud"
	"github.com/hawser/hawser/internal/fault"
	"github.com/hawser/hawser/internal/plan"
	"github.com/hawser/hawser/internal/slice"
)

// planner decides one Service's steps. It reads and writes nothing.
type planner struct {
	layout
	*spec
	observation
	*builder
	request cloud.Request
	// These give the steps that a claim on a shared resource needs.
	claimFleet    func(fleet, claim) (plan.Plan, error)
	claimSecurity func(*securityGroup, *access) (plan.Plan, error)
	neighbours    func() []neighbour

	notes   cloud.Notes
	notices []plan.Notice
	// addresses are set by a plan that is complete.
	addresses []netip.Addr
}

func (p *planner) noteAll(prefix string, items ...string) {
	for _, item := range items {
		p.notes = append(p.notes, prefix+item)
	}
}

// keepsMark reports whether a resource has, or has had, the cluster's mark.
func (p *planner) keepsMark(id string, t tags) bool {
	keeps := t.get(markTag) == p.mark || t.get(markTag) == "" && p.request.Notes.Has(noteMarked+noted(id))
	if keeps {
		p.noteAll(noteMarked, noted(id))
	}
	return keeps
}

func (p *planner) include(steps plan.Plan, err error) error {
	p.Include(steps)
	return err
}

func (l layout) baseClaim(s *spec) claim {
	var c claim
	if len(l.placements) > 0 {
		c.ownPools = map[family]string{ipv4: s.ownPoolName(ipv4), ipv6: s.ownPoolName(ipv6)}
	}
	return c
}

// withdrawal takes the Service off every load balancer.
func (p *planner) withdrawal() claim {
	c := p.baseClaim(p.spec)
	c.owner, c.mark = p.owner, p.mark
	return c
}

// ensure goes in stages, each of which may end the plan: public IPs, the
// security group, the load balancer, and then what that has made unnecessary.
func (p *planner) ensure() error {
	err := p.checkSKU()
	if err != nil {
		return err
	}
	c := p.withdrawal()
	if c.sides, err = p.sides(); err != nil || c.sides == nil {
		p.Again()
		return err
	}
	if c.target, err = p.place(c.sides); err != nil {
		return err
	}
	if err := p.checkTarget(&c); err != nil {
		return err
	}
	// An address can be on only one load balancer, so it leaves the old one first.
	if slices.ContainsFunc(p.balancers, func(lb balancer) bool {
		return isInternal(lb.Name) == p.internal && !strings.EqualFold(lb.Name, c.target) && p.hasRules(lb)
	}) {
		return p.leaveFor(c.target)
	}
	drafts, err := p.revise(p.fleet, []claim{c})
	if err != nil {
		return err
	}
	if found, err := p.deleteLinks(drafts); found || err != nil {
		p.Again()
		return err
	}
	var frontends []frontend
	var addresses []netip.Addr
	for _, s := range c.sides {
		f := *s.frontendIn(&draftNamed(drafts, c.target).balancer, p.owner)
		frontends, addresses = append(frontends, f), append(addresses, p.addressOf(f))
	}
	p.noteAddresses(p.addressesSeen())
	if slices.Contains(addresses, netip.Addr{}) {
		// The virtual network is admitted by default, so no rule may come before the one that denies it.
		c.reserve = p.denies()
		p.Again()
		return p.include(p.claimFleet(p.fleet, c))
	}
	return p.serve(c, frontends, addresses)
}

func (p *planner) hasRules(lb balancer) bool {
	return slices.ContainsFunc(lb.Props.Rules, func(r rule) bool { return ownerOf(r.Name) == p.owner })
}

func (p *planner) noteAddresses(addresses []netip.Addr) {
	for _, address := range slice.Filter(addresses, netip.Addr.IsValid) {
		p.noteAll(noteAddress, address.String())
	}
}

// serve is the last stage, in which every address is known.
func (p *planner) serve(c claim, frontends []frontend, addresses []netip.Addr) error {
	p.noteAddresses(slices.Concat(addresses, p.additional))
	if p.link.create {
		if err := p.prepareLinkSubnet(); err != nil {
			return err
		}
	}
	leaving := slice.Filter(p.addressesServed(), func(address netip.Addr) bool { return !slices.Contains(addresses, address) })
	if err := p.include(p.claimSecurity(p.security, p.wantedAccess(addresses, leaving))); err != nil {
		return err
	}
	fleetPlan, err := p.claimFleet(p.fleet, c)
	if p.Include(fleetPlan); err != nil {
		return err
	}
	spare := slice.Filter(p.heldPublicIPs(), func(ip publicIP) bool { return !slices.Contains(addresses, parseAddress(ip.Props.Address)) })
	if !fleetPlan.Empty() && len(leaving)+len(spare) > 0 {
		p.Again()
		return nil
	}
	for _, ip := range spare {
		p.releasePublicIP(ip)
	}
	for _, doubt := range p.doubts() {
		p.notices = append(p.notices, plan.Notice{Reason: "VirtualNetworkAdmitted", Message: doubt})
	}
	p.addresses = slices.Concat(addresses, p.additional)
	if p.link.create {
		return p.ensureLink(frontends[slices.Index(p.families, ipv4)])
	}
	for _, f := range frontends {
		if link := linkOn(p.links, f.ID); link != nil {
			p.noteAll(noteLink, noted(link.ID))
		}
	}
	return nil
}

func (p *planner) checkTarget(c *claim) error {
	lb := named(p.balancers, c.target)
	switch {
	case lb == nil:
		p.noteAll(noteMarked, noted(p.balancerID(c.target)))
	case strings.EqualFold(lb.Props.State, deleting):
		return fault.Errorf(fault.NotReady, "load balancer %s is being deleted", lb.Name)
	default:
		c.marked = p.keepsMark(lb.ID, lb.Tags)
	}
	return nil
}

// keepServing only makes what the Service has follow the Nodes.
func (p *planner) keepServing() error {
	if !slices.ContainsFunc(p.balancers, p.hasRules) {
		return nil
	}
	if p.security != nil {
		if err := p.include(p.claimSecurity(p.security, p.followingAccess())); err != nil {
			return err
		}
	}
	return p.include(p.claimFleet(p.fleet, p.baseClaim(p.spec)))
}
