package openstack

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"net/netip"
	"slices"

	"github.com/hawser/hawser/internal/plan"
)

type member struct {
	entity
	Address     netip.Addr `json:"address,omitzero"`
	Port        int32      `json:"protocol_port,omitzero"`
	SubnetID    string     `json:"subnet_id,omitzero"`
	MonitorPort int32      `json:"monitor_port,omitzero"`
	handTuning
}

// handTuning is what a batch update would reset if it were left out.
type handTuning struct {
	Weight         *int   `json:"weight,omitzero"`
	Backup         bool   `json:"backup,omitzero"`
	Up             *bool  `json:"admin_state_up,omitzero"`
	MonitorAddress string `json:"monitor_address,omitzero"`
}

func (c *client) members(poolID string) collection[member] {
	return collection[member]{c.octavia, "Member", "member", c.pools().at(poolID) + "/members"}
}

func (m member) endpoint() netip.AddrPort { return netip.AddrPortFrom(m.Address, uint16(m.Port)) }

// String holds all that members are compared by. Names differ between upstream's releases.
func (m member) String() string {
	text := m.endpoint().String()
	if m.MonitorPort != 0 {
		text += fmt.Sprintf(" probed at %d", m.MonitorPort)
	}
	if m.failed() {
		text += " in ERROR"
	}
	return text
}

// wantedMembers returns one like the template for each backend, and for each
// member whose Node could not be read.
func (p *planner) wantedMembers(seen []member, like member) []member {
	wanted := []member{}
	if like.Port == 0 {
		return wanted // The Service has turned node ports off.
	}
	existing, taken := map[netip.Addr]member{}, map[netip.Addr]bool{{}: true}
	for _, m := range seen {
		existing[m.Address] = m
	}
	add := func(name string, address netip.Addr) {
		if taken[address] {
			return
		}
		taken[address] = true
		m, old := like, existing[address]
		m.Name, m.Address, m.handTuning = cut(name), address, old.handTuning
		if old.Port == m.Port {
			m.SubnetID = cmp.Or(old.SubnetID, m.SubnetID) // It cannot be changed.
		}
		wanted = append(wanted, m)
	}
	for _, node := range p.backends.Nodes {
		name, address := node.Name, p.backendAddress(node)
		if p.config.serial {
			name = fmt.Sprintf("member_%s_%s_%d", name, address, like.Port)
		}
		add(name, address)
	}
	for _, m := range seen {
		if !p.backends.MayRemove(m.Name, m.Address.String()) {
			add(m.Name, m.Address)
		}
	}
	return wanted
}

func sortedMembers(members []member) []member {
	return slices.SortedFunc(slices.Values(members), func(a, b member) int { return a.endpoint().Compare(b.endpoint()) })
}

// ensureMembers costs one write for the pool, however many Nodes have changed.
func (p *planner) ensureMembers(ref *plan.Ref, like member) {
	lb, seen := p.current.balancer, slices.Clone(p.current.members[ref.ID])
	for i, m := range seen {
		if p.memberRelapsed(ref.ID, m) {
			seen[i].Status = "" // Its ERROR is then no difference.
		}
	}
	wanted := p.wantedMembers(seen, like)
	added, removed := sortedMembers(without(wanted, seen)), sortedMembers(without(seen, wanted))
	if p.config.serial {
		p.changeSerially(ref, added, removed)
		return
	}
	if len(added)+len(removed) == 0 {
		return
	}
	var failed []string
	for _, m := range removed {
		failed = append(failed, m.ifFailed(memberPart(ref.ID, m))...)
	}
	write := inTurn(lb, func(ctx context.Context, c *client) error {
		for i := range wanted {
			wanted[i].SubnetID = cmp.Or(wanted[i].SubnetID, lb.SubnetID)
		}
		_, err := c.octavia.send(ctx, request{action: "BatchUpdateMembers", method: http.MethodPut, path: c.members(ref.ID).path, body: wrap("members", wanted)})
		return err
	})
	p.steps.Update("members of "+ref.Name, "they differ from the backends", p.redoing(write, failed...)).Set("add", "", plan.ListOf(added)).Set("remove", "", plan.ListOf(removed))
}

// changeSerially adds before it removes, unless both have one address and port.
func (p *planner) changeSerially(ref *plan.Ref, added, removed []member) {
	lb := p.current.balancer
	remove := func(m member) {
		members := func(c *client) collection[member] { return c.members(ref.ID) }
		p.steps.Delete(fmt.Sprintf("member %s of %s", m, ref.Name), "it matches no backend", p.redoing(deletePart(lb, members, m.ID), m.ifFailed(memberPart(ref.ID, m))...))
	}
	for _, m := range added {
		if i := slices.IndexFunc(removed, func(old member) bool { return old.endpoint() == m.endpoint() }); i >= 0 {
			remove(removed[i])
			removed = slices.Delete(removed, i, i+1)
		}
		p.steps.Create(fmt.Sprintf("member %s of %s", m, ref.Name), "it is a backend", inTurn(lb, func(ctx context.Context, c *client) error {
			m.SubnetID = cmp.Or(m.SubnetID, lb.SubnetID)
			_, err := c.members(ref.ID).create(ctx, m)
			return err
		}))
	}
	for _, m := range removed {
		remove(m)
	}
}
