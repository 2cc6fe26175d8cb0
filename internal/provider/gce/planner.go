package gce

import (
	"cmp"
	"slices"
	"strconv"

	v1 "k8s.io/api/core/v1"

	"github.com/hawser/hawser/internal/cloud"
	"github.com/hawser/hawser/internal/plan"
)

// planner turns one Service and what was seen into steps. It makes no call.
type planner struct {
	site
	*options
	*commons
	spec
	svc    *v1.Service
	nodes  nodes
	seen   observed
	others func() []spec
	// inPlace allows the edits that upstream does not make; subsets is the feature ILBSubsets.
	inPlace, subsets bool

	builder
	ruleRemoved bool
	planned     standing
}

func (p *planner) owns(s scheme) bool { return p.options.owns(p.svc, s, p.seen.rule, p.subsets) }

// has reports whether the Service has, or had, a balancer of ours in a scheme.
func (p *planner) has(s scheme) bool {
	rule := p.seen.rule
	if hasFinalizer(p.svc, s) || rule == nil || schemeOf(rule.LoadBalancingScheme) != s {
		return hasFinalizer(p.svc, s)
	}
	// Only this controller and upstream make target pools. One is given up unless the Service goes or changes scheme.
	return p.owns(s) || rule.Target != "" && (p.scheme != s || p.svc.DeletionTimestamp != nil || p.svc.Spec.Type != v1.ServiceTypeLoadBalancer)
}

// ownsFront reports whether the rule, address and traffic firewall are ours. Another controller uses the same names.
func (p *planner) ownsFront() bool {
	if p.seen.rule == nil {
		return p.owns(p.scheme)
	}
	return p.has(schemeOf(p.seen.rule.LoadBalancingScheme))
}

func (p *planner) checkName() string {
	if p.localPort == 0 {
		return p.id.sharedCheck()
	}
	return p.name
}

func (p *planner) backendName() string {
	if p.share {
		return p.id.sharedBackend(p.protocol, p.affinity)
	}
	return p.name
}

// include adds a shared resource's steps.
func (p *planner) include(claimed plan.Plan, err error) error {
	p.Include(claimed)
	return err
}

func (p *planner) planEnsure() (*cloud.Proposal, error) {
	if p.seen.rule != nil && !p.ownsFront() {
		return nil, cloud.ErrElsewhere
	}
	p.planned = standing{scheme: p.scheme, name: p.name, tags: p.nodes.targets.tags, subnet: p.seen.network.subnet}
	h, err := p.planAddress()
	if err != nil {
		return nil, err
	}
	// Only a rule can get an address in a legacy network, so there the firewall has to follow it.
	addressLate := p.legacyNetwork() && h.ip.ID == ""
	if addressLate {
		p.Again()
	} else if p.sharedVPC() && h.ip.ID == "" {
		p.Again() // The commands for the network's administrator must hold the address.
		return p.proposal(new(plan.Ref)), nil
	}
	if err := p.planProbes(h); err != nil {
		return nil, err
	}
	if !addressLate {
		if err := p.planTraffic(h); err != nil {
			return nil, err
		}
	}
	if p.scheme == external {
		p.planned.members = p.planPool()
	} else if err := p.planBackendService(); err != nil {
		return nil, err
	}
	p.planRule(h)
	if h.ours {
		p.planRelease(p.ruleMisfit() != "")
	}
	proposal := p.proposal(h.ip)
	return proposal, p.planLeftovers(proposal)
}

func (p *planner) proposal(ip *plan.Ref) *cloud.Proposal {
	if p.legacyNetwork() && (p.globalAccess || p.spec.subnet != "") {
		p.notices = append(p.notices, plan.Notice{Reason: "ILBOptionsIgnored", Message: "The annotations for a subnet and global access have no effect in a legacy network"})
	}
	var written map[string]string
	if p.annotate && p.scheme == external {
		written = map[string]string{poolAnnotation: p.name, backendAnnotation: ""}
	} else if p.annotate {
		written = map[string]string{poolAnnotation: "", backendAnnotation: p.backendName()}
	}
	return &cloud.Proposal{
		Notes: p.notes(), Finalizers: []string{p.scheme.finalizer()}, Notices: slices.Concat(p.notices, p.nodes.notices),
		Outcome: func() cloud.Outcome {
			if ip.ID == "" {
				return cloud.Outcome{}
			}
			return cloud.Outcome{Ingress: []v1.LoadBalancerIngress{cloud.IngressIP(ip.ID, v1.LoadBalancerIPModeVIP)}, Annotations: written}
		},
	}
}

// allow is the start of each rule that admits something.
func (p *planner) allow(name string) firewall {
	f := firewall{name: name, targets: p.nodes.targets}
	if p.scheme == external && p.deny {
		f.priority = aheadOfDeny
	} else if p.scheme == external {
		f.priority = usualPriority
	}
	return f
}

func (p *planner) planProbes(h hold) error {
	name, port := p.checkName(), cmp.Or(p.localPort, cloud.KubeProxyHealthPort)
	rule := p.allow(p.scheme.checkFirewall(name))
	rule.protocol, rule.ports, rule.sources = "tcp", []string{strconv.FormatInt(port, 10)}, p.probeRanges()
	var description string
	switch shared := p.localPort == 0; {
	case p.scheme == external && shared:
		description, rule.description = describeService(name), p.id.describe()
	case p.scheme == external:
		description, rule.service, rule.destination = describeService(name), p.service, h.ip
	case !shared:
		description = describeService(p.service)
	}
	wanted := newCheck(p.scheme, name, description, port)
	if p.localPort == 0 {
		return p.include(p.probes[p.scheme].Claim(p.seen.shared[p.scheme], probesClaim{use, wanted, rule, h.ip.ID}))
	}
	have := p.seen.own[p.scheme]
	planCheck(&p.builder, have.check, wanted, "externalTrafficPolicy is Local")
	return p.planFirewall(&p.builder, have.firewall, rule, "health checks must reach the Nodes")
}

func (p *planner) planTraffic(h hold) error {
	if p.scheme == external && !p.deny {
		p.planFirewallRemoval(&p.builder, p.seen.deny, "--enable-l4-deny-firewall is off")
	}
	rule := p.allow(trafficFirewall(p.name))
	rule.service, rule.destination = p.service, h.ip
	rule.protocol, rule.ports, rule.sources = string(p.protocol), mergePorts(p.ports), p.sources
	if err := p.planFirewall(&p.builder, p.seen.traffic, rule, "clients must reach the Nodes"); err != nil || p.scheme != external || !p.deny {
		return err
	}
	rule.name, rule.deny, rule.sources, rule.priority = denyFirewall(p.name), true, everybody, usualPriority
	return p.planFirewall(&p.builder, p.seen.deny, rule, "--enable-l4-deny-firewall is on")
}

func (p *planner) planGroups() ([]string, error) {
	claimed, groups, notices, err := p.claimGroups(p.seen.groups, groupsClaim{p.nodes.Backends, p.seen.network.subnet})
	p.notices, p.planned.groups = append(p.notices, notices...), groups
	return groups, p.include(claimed, err)
}

func (p *planner) planBackendService() error {
	groups, err := p.planGroups()
	if err != nil {
		return err
	}
	want := backend{name: p.backendName(), protocol: string(p.protocol), affinity: p.gceAffinity(), check: p.checkName(), groups: groups}
	if p.share {
		return p.include(p.backends.Claim(p.seen.sharedBackends, backendClaim{use: want}))
	}
	// A backend service must have the protocol of its rules.
	if have := p.seen.backend; have != nil && backendOf(have).protocol != want.protocol && p.ruleMisfit() != "" {
		p.planRuleRemoval()
	}
	want.description = describeService(p.service)
	p.planBackend(&p.builder, p.seen.backend, want)
	return nil
}

// planServing follows the Nodes with the balancer as it is, whatever the Service says.
func (p *planner) planServing() error {
	s, t := schemeOf(p.seen.rule.LoadBalancingScheme), p.nodes.targets
	p.planRetag(&p.builder, p.seen.traffic, t)
	p.planRetag(&p.builder, p.seen.own[s].firewall, t)
	if err := p.include(p.probes[s].Claim(p.seen.shared[s], probesClaim{wish: follow, firewall: firewall{targets: t}})); err != nil {
		return err
	}
	if p.seen.pool != nil {
		planPoolMembers(&p.builder, p.name, p.seen.pool.Instances, p.nodes.Backends)
	}
	shared := p.seen.sharedBackends[nameOf(p.seen.rule.BackendService)]
	have := cmp.Or(shared, p.seen.backend)
	if have == nil {
		return nil
	}
	want := backendOf(have)
	var err error
	if want.groups, err = p.planGroups(); err != nil {
		return err
	}
	if shared != nil {
		return p.include(p.backends.Claim(p.seen.sharedBackends, backendClaim{use: want}))
	}
	p.planBackend(&p.builder, have, want)
	return nil
}
