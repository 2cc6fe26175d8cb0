package openstack

import (
	"cmp"
	"context"
	"fmt"
	"net/netip"
	"slices"

	"github.com/hawser/hawser/internal/cloud"
	"github.com/hawser/hawser/internal/fault"
	"github.com/hawser/hawser/internal/slice"
)

// observation is all that one plan is made from.
type observation struct {
	identity
	// minor is N in Octavia's version, 2.N.
	minor int
	// current is nil if the Service has no balancer. It should leave the former ones.
	current *holding
	former  []*holding
	// relapsed are parts of the current one.
	relapsed relapses

	floatingSupply
	// groups are those with the Service's name for one; ports are read only if there is any.
	groups []securityGroup
	ports  []port
	// memberRange is the member subnet's, and is read only for a managed group.
	memberRange netip.Prefix
}

// holding is a balancer and what hangs on it.
type holding struct {
	*balancer
	listeners []listener
	pools     []pool
	floating  []floatingIP
	// members and monitors are by pool ID, and only for the Service's pools.
	members  map[string][]member
	monitors map[string]monitor
}

func (b *balancers) observe(ctx context.Context, req cloud.Request, s *spec) (*observation, error) {
	id, minor, err := b.identify(ctx)
	if err != nil {
		return nil, err
	}
	id.key, id.uid, id.legacyName = cloud.Key(req.Service), string(req.Service.UID), cloud.BalancerName(req.Service)
	seen := &observation{identity: id, minor: minor}
	current, former, err := search{b.client, id, req, minor >= minorTags}.find(ctx, s.balancerID)
	if err != nil {
		return nil, err
	}
	if current == nil && len(former) > 0 && req.Intent == cloud.KeepServing {
		current = former[0] // The annotation that names it is being edited.
	}
	if current != nil {
		if seen.current, err = b.readHolding(ctx, id, current, req.Intent); err != nil {
			return nil, err
		}
	}
	seen.relapsed = b.findRelapses(req.Service, seen.current)
	if req.Intent == cloud.KeepServing {
		// The members matter more than a group that cannot be read.
		if b.observeGroups(ctx, req, s, seen) != nil {
			seen.groups = nil
		}
		return seen, nil
	}
	for _, lb := range former {
		h, err := b.readHolding(ctx, id, lb, cloud.Remove)
		if err != nil {
			return nil, err
		}
		seen.former = append(seen.former, h)
	}
	if err := b.observeFloating(ctx, req, s, seen); err != nil {
		return nil, err
	}
	if err := b.observeGroups(ctx, req, s, seen); err != nil {
		return nil, fmt.Errorf("reading the Service's security group: %w", err)
	}
	if req.Intent == cloud.Ensure {
		err = b.checkCertificate(ctx, s, seen.current)
	}
	return seen, err
}

// readHolding reads only as far as the intent needs. While the balancer is
// busy that is nothing, as all that can be done is to look again.
func (c *client) readHolding(ctx context.Context, id identity, lb *balancer, intent cloud.Intent) (h *holding, err error) {
	h = &holding{balancer: lb, members: map[string][]member{}, monitors: map[string]monitor{}}
	if err := lb.busy(); err != nil {
		return nil, err
	}
	if intent != cloud.KeepServing {
		if h.floating, err = c.listFloating(ctx, "port_id", lb.PortID); err != nil {
			return nil, err
		}
	}
	if err := c.readParts(ctx, h); err != nil || intent == cloud.Remove {
		return h, err
	}
	return h, c.readPools(ctx, id, h)
}

// readParts checks each parent, in case a server has ignored the filter.
func (c *client) readParts(ctx context.Context, h *holding) error {
	parent := reference{h.ID}
	if len(h.Listeners) > 0 {
		all, err := c.listeners().list(ctx, where("loadbalancer_id", h.ID))
		if err != nil {
			return err
		}
		h.listeners = slice.Filter(all, func(l listener) bool { return slices.Contains(l.Balancers, parent) })
		slices.SortFunc(h.listeners, func(a, b listener) int {
			return cmp.Or(cmp.Compare(a.Port, b.Port), cmp.Compare(a.Protocol, b.Protocol))
		})
	}
	if len(h.Pools) > 0 {
		all, err := c.pools().list(ctx, where("loadbalancer_id", h.ID))
		if err != nil {
			return err
		}
		h.pools = slice.Filter(all, func(p pool) bool { return slices.Contains(p.Balancers, parent) })
		slices.SortFunc(h.pools, func(a, b pool) int { return cmp.Or(cmp.Compare(a.Name, b.Name), cmp.Compare(a.ID, b.ID)) })
	}
	return nil
}

// readPools reads the members and monitors of the Service's pools.
func (c *client) readPools(ctx context.Context, id identity, h *holding) error {
	for _, p := range h.poolsOf(id) {
		h.members[p.ID] = nil
		if p.MonitorID == "" {
			continue
		}
		m, err := c.monitors().get(ctx, p.MonitorID)
		if err != nil {
			return err
		}
		h.monitors[p.ID] = m
	}
	return c.readMembers(ctx, h)
}

func (c *client) readMembers(ctx context.Context, h *holding) (err error) {
	for _, p := range h.pools {
		if _, ours := h.members[p.ID]; ours {
			if h.members[p.ID], err = c.members(p.ID).list(ctx, nil); err != nil {
				return err
			}
		}
	}
	return nil
}

func (h *holding) listenersOf(id identity) []listener {
	return slice.Filter(h.listeners, func(l listener) bool { return id.ownsListener(h.balancer, l) })
}

// poolsOf returns those that only the Service's listeners use, or that they left behind.
func (h *holding) poolsOf(id identity) []pool {
	return slice.Filter(h.pools, func(p pool) bool {
		users := h.usersOf(p.ID)
		if len(users) == 0 {
			return id.ownsLoosePool(h.balancer, p)
		}
		return !slices.ContainsFunc(users, func(l listener) bool { return !id.ownsListener(h.balancer, l) })
	})
}

func (h *holding) usersOf(poolID string) []listener {
	return slice.Filter(h.listeners, func(l listener) bool { return l.PoolID == poolID })
}

func (b *balancers) observeGroups(ctx context.Context, req cloud.Request, s *spec, seen *observation) error {
	managed := s.config.manageGroups && req.Intent != cloud.Remove
	if !managed {
		if has, err := b.extensions.Get(ctx, featureAge); err != nil || req.New || !has["security-group"] {
			return err
		}
	}
	var err error
	seen.groups, err = b.securityGroups().list(ctx, where("name", seen.groupName()))
	if !s.config.manageGroups {
		err = fault.Ignore(err, fault.Denied) // Then it was never allowed to make one.
	}
	if err != nil || len(seen.groups) == 0 {
		return err
	}
	slices.SortFunc(seen.groups, func(a, b securityGroup) int {
		return cmp.Or(cmp.Compare(a.Created, b.Created), cmp.Compare(a.ID, b.ID))
	})
	if seen.ports, err = b.nodePorts.Get(ctx, req.MaxAge); err != nil || !managed || seen.current == nil {
		return err
	}
	from, err := b.subnets().get(ctx, cmp.Or(s.memberSubnet, seen.current.SubnetID))
	seen.memberRange = from.CIDR
	return err
}
