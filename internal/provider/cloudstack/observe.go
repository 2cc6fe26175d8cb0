package cloudstack

import (
	"cmp"
	"context"
	"net/netip"
	"slices"

	v1 "k8s.io/api/core/v1"

	"github.com/hawser/hawser/internal/cloud"
	"github.com/hawser/hawser/internal/fault"
	"github.com/hawser/hawser/internal/slice"
)

// observation is what the cloud holds for one Service.
type observation struct {
	// sites are sorted by address. target is the one that should serve.
	sites  []*site
	target *site
	// members holds the VMs of each of the target's rules.
	members map[id][]vm
	// network is the target's, or the Nodes'. It is nil if there is neither.
	network *network
	server  version
	// acl holds every item of the lists in which the Service may have some.
	acl []aclItem
	// suspects are untagged addresses that may have been acquired for the Service.
	suspects []address
}

// observer reads for one request.
type observer struct {
	*owner
	client *client
	req    cloud.Request
	seen   observation
}

func observe(ctx context.Context, c *client, o *owner, req cloud.Request) (*observation, error) {
	r := &observer{owner: o, client: c, req: req}
	for _, read := range []func(context.Context) error{r.readSites, r.readNetwork, r.readContents, r.readACL, r.readSuspects} {
		if err := read(ctx); err != nil {
			return nil, err
		}
	}
	return &r.seen, nil
}

// rulesOf filters again, because a keyword matches any part of a name or description.
func (c *client) rulesOf(ctx context.Context, o *owner) ([]rule, error) {
	rules, err := ruleList.read(ctx, c, params{"keyword": o.service})
	rules = slice.Filter(rules, o.ownsRule)
	slices.SortFunc(rules, func(a, b rule) int { return cmp.Or(cmp.Compare(a.Port, b.Port), cmp.Compare(a.ID, b.ID)) })
	return slices.CompactFunc(rules, func(a, b rule) bool { return a.ID == b.ID }), err
}

func (c *client) membersOf(ctx context.Context, rules []rule) (map[id][]vm, error) {
	members := map[id][]vm{}
	for _, r := range rules {
		var err error
		if members[r.ID], err = memberList.under(ctx, c, "id", r.ID); err != nil {
			return nil, err
		}
	}
	return members, nil
}

func (r *observer) siteWithID(addressID id) *site {
	return slice.First(r.seen.sites, func(s *site) bool { return s.ID == addressID })
}

// addSites checks each row itself, since a server ignores a filter that it does not know.
func (r *observer) addSites(ctx context.Context, filter params, wanted func(address) bool) error {
	found, err := addressList.read(ctx, r.client, filter)
	for _, a := range slice.Filter(found, wanted) {
		if r.siteWithID(a.ID) == nil {
			r.seen.sites = append(r.seen.sites, &site{address: a})
		}
	}
	return fault.Ignore(err, fault.Gone)
}

func (r *observer) addSiteByID(ctx context.Context, addressID id) error {
	if addressID == "" || r.siteWithID(addressID) != nil {
		return nil
	}
	return r.addSites(ctx, params{"id": string(addressID)}, func(a address) bool { return a.ID == addressID })
}

// readSites finds every address that has the Service's tag or rules, or that it names.
func (r *observer) readSites(ctx context.Context) error {
	fresh, err := r.client.lastAcquired(ctx, r.service)
	if err == nil && !r.req.New {
		err = r.readOwnSites(ctx)
	}
	if err == nil {
		err = r.addSiteByID(ctx, fresh)
	}
	if err != nil {
		return err
	}
	for _, text := range append(r.notes.Under(noteBorrowed), r.requested.String()) {
		named, _ := netip.ParseAddr(text)
		if !named.Is4() || slices.ContainsFunc(r.seen.sites, func(s *site) bool { return s.IP.Addr == named }) {
			continue
		}
		if err := r.addSites(ctx, params{"ipaddress": text}, func(a address) bool { return a.IP.Addr == named }); err != nil {
			return err
		}
	}

	slices.SortFunc(r.seen.sites, func(a, b *site) int { return a.IP.Compare(b.IP.Addr) })
	for _, s := range r.seen.sites {
		s.tenure = r.tenureOf(s, fresh, r.req.Others)
	}
	if s := r.siteWithID(fresh); s == nil || s.mark().service != "" || slices.ContainsFunc(s.rules, rule.vouchesForAddress) {
		r.client.forgetAcquisition(r.service, fresh)
	}
	if r.req.Intent == cloud.Ensure {
		r.seen.target = r.choose(r.seen.sites)
	}
	return nil
}

func (r *observer) readOwnSites(ctx context.Context) error {
	rules, err := r.client.rulesOf(ctx, r.owner)
	if err == nil {
		err = r.addSites(ctx, tags{{serviceKey, r.service}}.params(), func(a address) bool { return a.mark().service == r.service })
	}
	if err != nil {
		return err
	}
	for _, found := range rules {
		if err := r.addSiteByID(ctx, found.Address); err != nil {
			return err
		}
		s := r.siteWithID(found.Address)
		if s == nil {
			return fault.Errorf(fault.Conflict, "rule %s is on public IP %s, which CloudStack does not list", found.Name, found.IP)
		}
		s.rules = append(s.rules, found)
	}
	return nil
}

func (r *observer) readNetwork(ctx context.Context) (err error) {
	var networkID id
	switch removing := r.req.Intent == cloud.Remove; {
	case removing && len(r.seen.sites) > 0:
		networkID = r.seen.sites[0].network()
	case !removing:
		if r.seen.target != nil {
			networkID = r.seen.target.network()
		}
		networkID = cmp.Or(networkID, usualNetwork(r.req.Backends))
		if r.seen.server, err = r.client.version.Get(ctx, versionAge); err != nil {
			return err
		}
	}
	if networkID == "" {
		return nil
	}
	r.seen.network, err = r.client.network(ctx, networkID, r.req.MaxAge)
	if r.req.Intent == cloud.Remove {
		return fault.Ignore(err, fault.Gone)
	}
	return err
}

// readContents reads what is on each address.
func (r *observer) readContents(ctx context.Context) (err error) {
	for _, s := range r.seen.sites {
		if s.VPC == "" || r.seen.network != nil && r.seen.network.hasFirewall() {
			if s.firewall, err = firewallList.under(ctx, r.client, "ipaddressid", s.ID); err != nil {
				return err
			}
			slices.SortFunc(s.firewall, func(a, b firewallRule) int { return cmp.Or(a.compare(b.filter), cmp.Compare(a.ID, b.ID)) })
		}
		if s == r.seen.target {
			r.seen.members, err = r.client.membersOf(ctx, s.rules)
		} else if s.tenure != borrowed {
			err = r.readObstacle(ctx, s)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (r *observer) readObstacle(ctx context.Context, s *site) error {
	u, err := r.client.readUsage(ctx, s.ID)
	if err != nil {
		return err
	}
	tenants := u.tenantsOf(s.address, r.ownsRule)
	for _, svc := range slice.Filter(r.req.Others(), func(svc *v1.Service) bool { return requestedIP(svc) == s.IP.Addr }) {
		tenants = append(tenants, "Service "+cloud.Key(svc))
	}
	slices.Sort(tenants)
	s.obstacle = u.obstacle(tenants)
	return nil
}

func (r *observer) readACL(ctx context.Context) error {
	lists := cloud.Notes(r.notes.Under(noteACL))
	if n := r.seen.network; n != nil && n.hasOwnACL() {
		lists = lists.With(string(n.ACL))
	}
	for _, list := range lists {
		items, err := aclItemList.under(ctx, r.client, "aclid", id(list))
		if err != nil {
			return err
		}
		r.seen.acl = append(r.seen.acl, items...)
	}
	slices.SortFunc(r.seen.acl, func(a, b aclItem) int { return cmp.Or(a.compare(b.filter), cmp.Compare(a.ID, b.ID)) })
	return nil
}
