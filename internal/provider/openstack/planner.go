package openstack

import (
	"cmp"
	"fmt"
	"maps"
	"net/netip"
	"slices"

	v1 "k8s.io/api/core/v1"

	"github.com/hawser/hawser/internal/cloud"
	"github.com/hawser/hawser/internal/fault"
	"github.com/hawser/hawser/internal/plan"
	"github.com/hawser/hawser/internal/slice"
)

// planner decides on one Service's steps. It makes no call.
type planner struct {
	*spec
	*observation
	req cloud.Request
	// backends are those that the node selector leaves.
	backends   *cloud.Backends
	claimPorts func(portClaim) plan.Plan

	steps   builder
	notes   cloud.Notes
	notices []plan.Notice
	result  cloud.Outcome
}

func (p *planner) notice(reason, format string, args ...any) {
	p.notices = append(p.notices, plan.Notice{Reason: reason, Message: fmt.Sprintf(format, args...)})
}

// ensure publishes only from a reading that needs no step: Octavia accepts a
// write first, and shows only later whether it failed.
func (p *planner) ensure() error {
	p.remember()
	if p.current != nil && p.current.Status == statusError {
		return p.recoverBalancer()
	}
	if err := p.vet(); err != nil {
		return err
	}
	if err := p.build(); err != nil {
		return err
	}
	if !p.steps.Empty() {
		p.steps.Again()
		return nil
	}
	address := p.current.Address
	if len(p.current.floating) > 0 {
		address = p.floatingToPublish().Address
	}
	if address.IsValid() {
		p.result = p.outcome(p.current.ID, address)
	}
	return p.leaveFormer(address)
}

func (p *planner) remember() {
	if p.req.New || p.req.Notes.Has(noteFresh) {
		p.notes = p.notes.With(noteFresh)
	}
	if p.svc.Spec.SessionAffinity == v1.ServiceAffinityClientIP {
		p.notes = p.notes.With(noteAffinity)
	}
	if h := p.current; h != nil {
		if p.notes = p.notes.With(noteBalancer + h.ID); !p.owns(h.balancer) {
			p.notes = p.notes.With(noteGuest + h.ID)
		}
	}
}

// vet refuses, before anything is written, what the balancer cannot do.
func (p *planner) vet() error {
	if p.ovn() && (p.certificate != "" || p.forwardedFor || p.proxy != "") {
		return fault.Invalidf("the OVN provider balances only plain TCP, UDP and SCTP; remove the TLS certificate, proxy-protocol and x-forwarded-for (OVN keeps clients' addresses anyway)")
	}
	if p.restricted() && !p.listenersLimitSources() && (!p.ovn() || !p.config.manageGroups) {
		why := "this Octavia is older than API version 2.12"
		if p.ovn() {
			why = "the OVN provider needs manage-security-groups = true for that"
		}
		if !p.internal {
			return fault.Invalidf("the source ranges cannot be enforced, as %s; nothing public is created while the Service has them", why)
		}
		p.notice("LoadBalancerSourceRangesIgnored", "The source ranges are not enforced, as %s", why)
	}
	if cloud.HealthCheckPort(p.svc) != 0 && !p.monitored {
		p.notice("NoHealthMonitor", "With externalTrafficPolicy: Local and no health monitor, connections also go to Nodes with no pod; set %senable-health-monitor to true", annotationPrefix)
	}
	if !p.methodFits() {
		p.notice("LoadBalancerMethodIgnored", "The provider %s does not take lb-method %s, which is ignored", p.providerName(), p.method)
	}
	if p.current == nil {
		return nil
	}
	p.noticeCreationOnly()
	return cmp.Or(p.vetSharing(), p.vetRelapses())
}

// build narrows access first, and opens the way from outside last.
func (p *planner) build() error {
	if err := p.ensureBalancer(); err != nil {
		return err
	}
	if p.internal {
		p.withdrawFloating("the Service is internal")
	}
	p.pruneListeners()
	if !p.openGroup() {
		return p.vetFloating()
	}
	p.ensureListeners()
	p.closeGroups()
	p.retagBalancer()
	return p.ensureFloating()
}

// leaveFormer waits until the Service shows its new address.
func (p *planner) leaveFormer(address netip.Addr) error {
	if len(p.former) == 0 {
		return nil
	}
	if p.balancerID != p.current.ID || published(p.svc) != address {
		p.steps.Again()
		return nil
	}
	for _, h := range p.former {
		if err := p.leave(h, "the Service has moved to "+p.current.String()); err != nil {
			return err
		}
	}
	if !p.steps.Empty() {
		p.steps.Again()
	}
	return nil
}

// keepServing changes members, and what lets the balancer reach them.
func (p *planner) keepServing() {
	h := p.current
	if h == nil || h.Status == statusError {
		return
	}
	// On OVN a rule would admit clients, and not just the balancer.
	if len(p.groups) > 0 && !p.ovn() && p.req.Intent == cloud.KeepServing {
		p.addRules()
	}
	p.joinGroup()
	for _, l := range h.listenersOf(p.identity) {
		members, ours := h.members[l.PoolID]
		if !ours {
			continue
		}
		// What the members have now stands in for whatever the Service no longer says.
		var like member
		if len(members) > 0 {
			like = member{Port: members[0].Port, MonitorPort: members[0].MonitorPort, SubnetID: members[0].SubnetID}
		}
		if len(members) == 0 || p.req.Intent == cloud.Ensure {
			like.SubnetID = p.memberSubnet
		}
		if port := slice.Find(p.svc.Spec.Ports, l.serves); port != nil {
			like.Port = port.NodePort
		}
		if health := cloud.HealthCheckPort(p.svc); health != 0 && h.monitors[l.PoolID].Type == monitorHTTP {
			like.MonitorPort = health
		}
		p.ensureMembers(&plan.Ref{Name: "pool of " + l.String(), ID: l.PoolID}, like)
	}
	p.leaveGroup()
}

func (p *planner) remove() error {
	const reason = "the Service no longer needs it"
	all := p.former
	if p.current != nil {
		all = append([]*holding{p.current}, all...)
	}
	for _, h := range all {
		if err := p.leave(h, reason); err != nil {
			return err
		}
	}
	for _, f := range p.spares {
		if p.disposable(f, nil) {
			p.deleteFloating(f, nil, reason)
		}
	}
	p.deleteGroups(p.groups, reason)
	return nil
}

// sameBackends reports whether both would want the same members and ports.
func (p *planner) sameBackends(other *planner) bool {
	return p.backends.Partial == other.backends.Partial && maps.Equal(p.backends.Doubtful, other.backends.Doubtful) &&
		slices.EqualFunc(p.backends.Nodes, other.backends.Nodes, func(a, b cloud.Backend) bool {
			address := p.backendAddress(a)
			return address == p.backendAddress(b) && attachmentAt(a, address) == attachmentAt(b, address)
		})
}
