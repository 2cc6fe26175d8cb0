package aws

import (
	"net/netip"
	"slices"
	"strings"

	"github.com/hawser/hawser/internal/cloud"
	"github.com/hawser/hawser/internal/plan"
)

// nodeAccess returns the claim that lets the load balancer reach the Nodes.
func (p *planner) nodeAccess(d *design) nodeClaim {
	claim := nodeClaim{groups: p.nodeGroups()}
	if p.spec.kind == classic {
		claim.source = p.sourceGroup(d.groups)
		if claim.source != d.own {
			claim.sourceMark = p.sourceMark()
			p.note(noteSource + claim.source.ID)
		}
		return claim
	}
	claim.rules = p.addressRules(d)
	// The load balancer's own group enforces the ranges, so one rule does for
	// them all. Upstream's rules stay while they are right, to spare a write.
	if d.own != nil && p.spec.restricted() && !p.inPlace(claim) {
		claim.rules, claim.source = nil, d.own
	}
	return claim
}

func (p *planner) sourceMark() string { return sharedSourcePrefix + p.cluster.id }

// nodeGroups returns the groups that should let the load balancer in.
func (p *planner) nodeGroups() []string {
	ids, unclear := p.seen.groups.nodeGroupsOf(p.roster.eligible(p.request.Backends).Nodes, p.cluster)
	if len(unclear) > 0 && !p.cluster.config.leaveNodeGroups {
		p.warn("NoNodeSecurityGroup", unclearGroups(unclear, p.cluster))
	}
	if p.request.Backends.InDoubt() {
		// A Node that could not be read may be in any group that is open now.
		for _, g := range p.seen.groups.sorted() {
			if p.cluster.tagged(g.tags) && slices.ContainsFunc(g.rules, p.opensForUs) {
				ids = append(ids, g.id)
			}
		}
	}
	return ids
}

// opensForUs reports whether a rule lets in a load balancer that the Service has.
func (p *planner) opensForUs(r rule) bool {
	return p.describesUs(r) || slices.ContainsFunc(p.seen.balancers(), func(lb *balancer) bool {
		return r.protocol == allProtocols && slices.Contains(lb.groups, r.source)
	})
}

func (p *planner) describesUs(r rule) bool {
	return r.description == clientRulePrefix+p.spec.name || r.description == healthRulePrefix+p.spec.name
}

// sourceGroup picks the one of a load balancer's groups that the Nodes let in:
// the first with the cluster's tag, or else the first.
func (p *planner) sourceGroup(attached []*plan.Ref) *plan.Ref {
	return attached[max(0, slices.IndexFunc(attached, func(ref *plan.Ref) bool {
		g := p.seen.groups[ref.ID]
		return ref.ID == "" || g != nil && p.cluster.tagged(g.tags)
	}))]
}

// addressRules are upstream's rules for a network load balancer, whose packets
// reach the Nodes with the client's address.
func (p *planner) addressRules(d *design) (rules []rule) {
	for _, source := range where(d.sources, func(source netip.Prefix) bool { return source.Addr().Is4() }) {
		for _, port := range p.spec.ports {
			for _, protocol := range port.transports() {
				rules = append(rules, rule{portPermit(protocol, port.nodePort, source), clientRulePrefix + p.spec.name})
			}
		}
		rules = append(rules, rule{mtuPermit(source), mtuRule})
	}
	check := p.spec.networkCheck(p.cluster.config)
	if _, local := p.spec.httpProbe(p.cluster.config); check.port != trafficPort && (!local || p.spec.check.port != "") {
		p.note(noteProbe + check.port)
	}
	probed := unique(mapped(p.spec.ports, func(port port) int32 { return check.portFor(port.nodePort) }))
	if !p.spec.restricted() && len(p.spec.sources) <= 1 && !p.spec.hasUDP() && sameItems(probed, mapped(p.spec.ports, func(port port) int32 { return port.nodePort })) {
		return rules // The probes get in as everybody does.
	}
	for _, port := range probed {
		for _, s := range d.subnets {
			rules = append(rules, rule{portPermit("tcp", port, s.cidr), healthRulePrefix + p.spec.name})
		}
	}
	return rules
}

// inPlace reports whether each of a claim's groups has its rules, and no other of this Service's.
func (p *planner) inPlace(claim nodeClaim) bool {
	wanted := permitsOf(claim.rules)
	return !p.spec.hidesClients() && !p.spec.wantsIPv6() && !slices.ContainsFunc(claim.groups, func(id string) bool {
		g := p.seen.groups[id]
		return g == nil || len(without(wanted, g.permits())) > 0 || len(without(permitsOf(where(g.rules, p.describesUs)), wanted)) > 0
	})
}

// claimNodes adds the steps of a claim on the Nodes' groups.
func (p *planner) claimNodes(claim nodeClaim, releases func(*group, rule) bool) {
	if !p.cluster.config.leaveNodeGroups {
		claim.releases = releases
		p.Include(p.claim(claim))
	}
}

// unwantedClients accepts the rules that let in sources outside the Service's ranges.
func (p *planner) unwantedClients(d *design) func(*group, rule) bool {
	return func(g *group, r rule) bool {
		return p.spec.kind == network && !d.admits(r.source) && (r.description == clientRulePrefix+p.spec.name || p.ourMTURule(g, r))
	}
}

func (p *planner) ourMTURule(g *group, r rule) bool {
	return r.description == mtuRule && slices.ContainsFunc(g.rules, func(client rule) bool {
		return client.source == r.source && client.description == clientRulePrefix+p.spec.name
	})
}

// ourRules accepts every rule that is the Service's to remove, but for those
// that spared, which may be nil, still needs. doomed are groups about to be
// deleted, which EC2 refuses while any rule refers to them.
func (p *planner) ourRules(spared *balancer, doomed []*group) func(*group, rule) bool {
	idOf := func(g *group) string { return g.id }
	others, own, deleted := p.neighbours(), mapped(p.ownGroups(), idOf), mapped(doomed, idOf)
	usersGroups := p.request.Notes.Under(noteSource)
	for _, lb := range p.seen.balancers() {
		usersGroups = append(usersGroups, lb.groups...)
	}
	usersGroups = without(usersGroups, others.groups)
	return func(g *group, r rule) bool {
		switch {
		case spared != nil && (slices.Contains(spared.groups, r.source) || spared.kind == network && r.description != "" && r.description != p.sourceMark()):
			return false
		case slices.Contains(deleted, r.source):
			return g.id != r.source
		case slices.Contains(own, r.source):
			return p.cluster.tagged(g.tags) && r.protocol == allProtocols
		case r.description == p.sourceMark():
			return slices.Contains(usersGroups, r.source)
		case r.description == mtuRule:
			return p.ourMTURule(g, r) || p.request.Intent == cloud.Remove && p.cluster.tagged(g.tags)
		case strings.HasPrefix(r.description, healthRulePrefix):
			return !slices.Contains(others.probes, itoa(r.from)) && (p.describesUs(r) || p.inherited(g, r, others))
		}
		return p.describesUs(r)
	}
}

// inherited reports whether a rule for a port that we probe was made for a
// Service that has gone. EC2 keeps one such rule for all who share the port, so
// the last of them removes it.
func (p *planner) inherited(g *group, r rule, others neighbours) bool {
	return p.request.Notes.Has(noteProbe+itoa(r.from)) && slices.Equal(g.tags.clusterIDs(), []string{p.cluster.id}) &&
		!slices.Contains(others.names, strings.TrimPrefix(r.description, healthRulePrefix))
}

// neighbours is what the other Services need of the rules that Services share.
type neighbours struct {
	// names are those of their load balancers.
	names []string
	// groups are the users' groups that they attach, and probes the ports that they probe.
	groups, probes []string
}

func (p *planner) neighbours() (n neighbours) {
	if !p.sharesRules() {
		return n
	}
	for _, svc := range p.request.Others() {
		other, _ := parseService(svc) // One that is invalid still needs what it has.
		n.names = append(n.names, other.name)
		if other.kind == network {
			n.probes = append(n.probes, other.networkCheck(p.cluster.config).port)
		} else {
			n.groups = slices.Concat(n.groups, other.usersGroups(p.cluster.config), other.extraGroups)
		}
	}
	return n
}

// sharesRules spares most syncs a look at every other Service.
func (p *planner) sharesRules() bool {
	cfg := p.cluster.config
	return cfg.probeMode == probeShared || cfg.classicGroup != "" || p.spec.check.port != "" || len(p.spec.groups)+len(p.spec.extraGroups) > 0 ||
		len(p.request.Notes.Under(noteProbe))+len(p.request.Notes.Under(noteSource)) > 0
}

// spreadAccess gives every Node's group the rules that the load balancer has in
// any of them, and so opens nothing new.
func (p *planner) spreadAccess() {
	claim := nodeClaim{groups: p.nodeGroups()}
	for _, g := range p.seen.groups.sorted() {
		if p.cluster.tagged(g.tags) || slices.Contains(claim.groups, g.id) {
			claim.rules = append(claim.rules, where(g.rules, func(r rule) bool { return p.opensForUs(r) || p.ourMTURule(g, r) })...)
		}
	}
	p.claimNodes(claim, nil)
}
