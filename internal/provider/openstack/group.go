package openstack

import (
	"context"
	"slices"

	"github.com/hawser/hawser/internal/slice"
)

type securityGroup struct {
	ID          string `json:"id,omitzero"`
	Name        string `json:"name"`
	Description string `json:"description"`
	Created     string `json:"created_at,omitzero"`
	Rules       []rule `json:"security_group_rules,omitzero"`
}

func (c *client) securityGroups() collection[securityGroup] {
	return collection[securityGroup]{c.neutron, "SecurityGroup", "security_group", "security-groups"}
}

// openGroup lets the traffic in, and reports whether the plan can go on: rules
// need the group's ID and the balancer's subnet.
func (p *planner) openGroup() bool {
	if !p.config.manageGroups {
		return true
	}
	if len(p.groups) == 0 {
		wanted := securityGroup{Name: p.groupName(), Description: p.groupDescription()}
		p.steps.Create("security group "+wanted.Name, "manage-security-groups is on", func(ctx context.Context, c *client) error {
			_, err := c.securityGroups().create(ctx, wanted)
			return err
		})
	}
	if len(p.groups) == 0 || p.current.ID == "" {
		return false
	}
	p.addRules()
	p.deleteRules(false)
	p.joinGroup()
	return true
}

// backendPorts returns the IDs of the ports that have the members' addresses.
func (p *planner) backendPorts() map[string]bool {
	ids := map[string]bool{}
	for _, node := range p.backends.Nodes {
		ids[attachmentAt(node, p.backendAddress(node)).portID] = true
	}
	return ids
}

func (p *planner) joinGroup() {
	if len(p.groups) > 0 {
		g := p.groups[0]
		p.steps.Include(p.claimPorts(portClaim{groupID: g.ID, groupName: g.Name, join: p.backendPorts()}))
	}
}

// leaveGroup takes the group off the ports of what are surely no longer backends.
func (p *planner) leaveGroup() {
	if len(p.groups) > 0 {
		wanted := p.backendPorts()
		p.detachGroup(p.groups[0], func(held port) bool {
			addresses := slice.Map(held.FixedIPs, func(ip fixedIP) string { return ip.Address.String() })
			return !wanted[held.ID] && p.backends.MayRemove(append(addresses, held.DeviceID)...)
		})
	}
}

func (p *planner) detachGroup(g securityGroup, from func(port) bool) {
	claim := portClaim{groupID: g.ID, groupName: g.Name, leave: map[string]bool{}}
	for _, held := range p.ports {
		if slices.Contains(held.Groups, g.ID) && from(held) {
			claim.leave[held.ID] = true
		}
	}
	p.steps.Include(p.claimPorts(claim))
}

// closeGroups removes what the members no longer need.
func (p *planner) closeGroups() {
	if !p.config.manageGroups {
		p.deleteGroups(p.groups, "manage-security-groups is off")
		return
	}
	p.deleteRules(true)
	p.leaveGroup()
	p.deleteGroups(p.groups[1:], "it is a duplicate")
}

func (p *planner) deleteGroups(groups []securityGroup, reason string) {
	for _, g := range groups {
		p.detachGroup(g, func(port) bool { return true })
		p.steps.Delete("security group "+g.Name, reason, func(ctx context.Context, c *client) error { return c.securityGroups().delete(ctx, g.ID) })
	}
}
