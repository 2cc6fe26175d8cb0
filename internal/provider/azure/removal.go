package azure

import (
	"github.com/hawser/hawser/internal/fault"
	"github.com/hawser/hawser/internal/slice"
)

// withdraw plans for the Service to leave every load balancer, and reports
// whether it will have once these steps are done.
func (p *planner) withdraw() (complete bool, err error) {
	c := p.withdrawal()
	drafts, err := p.revise(p.fleet, []claim{c})
	if err != nil {
		return false, err
	}
	if found, err := p.deleteLinks(drafts); found || err != nil {
		return false, err
	}
	return true, p.include(p.claimFleet(p.fleet, c))
}

// leaveFor frees the Service's address for another load balancer.
func (p *planner) leaveFor(target string) error {
	drafts, err := p.revise(p.fleet, []claim{p.withdrawal()})
	if err != nil {
		return err
	}
	if d := slice.First(drafts, func(d *draft) bool { return d.stranded != "" && p.hasRules(d.was) }); d != nil {
		return fault.Invalidf("its address cannot move to load balancer %s: it is the last frontend of %s, which holds someone else's pool or probe; add a frontend there", target, d.Name)
	}
	p.Again()
	_, err = p.withdraw()
	return err
}

// remove takes the rules away before the security rules that guard them. A
// public IP waits for the next plan, since leaving a frontend changes it.
func (p *planner) remove() error {
	complete, err := p.withdraw()
	if err != nil || !complete {
		return err
	}
	detached := p.Empty()
	a := p.newAccess(nil)
	a.leaving = true
	for _, ip := range p.heldPublicIPs() {
		if address := parseAddress(ip.Props.Address); address.IsValid() {
			a.former = append(a.former, address)
		}
	}
	if err := p.include(p.claimSecurity(p.security, a)); err != nil || !detached {
		return err
	}
	for _, ip := range p.heldPublicIPs() {
		p.releasePublicIP(ip)
	}
	return nil
}
