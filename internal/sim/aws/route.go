package awssim

import (
	"cmp"
	"maps"
	"net/netip"
	"slices"
	"strings"
	"time"

	"k8s.io/utils/ptr"

	"github.com/hawser/hawser/internal/sim"
	"github.com/hawser/hawser/internal/slice"
)

type routeTable struct {
	object
	vpc    *vpc
	routes map[netip.Prefix]*route
	// limit replaces the account's quota when it is not nil.
	limit *int
}

// route leads to a gateway or to an interface.
type route struct {
	destination netip.Prefix
	gateway     string
	via         *netInterface
	visibleAt   time.Time
}

const localGateway = "local"

func (r *route) blackhole() bool {
	return r.via != nil && (r.via.owner == nil || r.via.owner.state == Stopped)
}

func (c *Cloud) addTable(v *vpc, public bool) *routeTable {
	t := &routeTable{object: c.newObject("rtb", "route-table"), vpc: v, routes: map[netip.Prefix]*route{}}
	t.put(&route{destination: v.cidr, gateway: localGateway})
	t.put(&route{destination: v.cidr6, gateway: localGateway})
	if public {
		t.put(&route{destination: netip.MustParsePrefix("0.0.0.0/0"), gateway: v.gateway})
		t.put(&route{destination: netip.MustParsePrefix("::/0"), gateway: v.gateway})
	}
	c.tables.put(t.id, t)
	return t
}

func (t *routeTable) put(r *route) { t.routes[r.destination] = r }

func (t *routeTable) sorted() []*route {
	return slices.SortedFunc(maps.Values(t.routes), func(a, b *route) int { return a.destination.Compare(b.destination) })
}

// lookup returns the most specific route to an address, or nil.
func (t *routeTable) lookup(addr netip.Addr) *route {
	for bits := addr.BitLen(); bits >= 0; bits-- {
		if r := t.routes[netip.PrefixFrom(addr, bits).Masked()]; r != nil {
			return r
		}
	}
	return nil
}

// count returns how many routes of one family count against the quota.
func (t *routeTable) count(ipv6 bool) int {
	n := 0
	for destination, r := range t.routes {
		if destination.Addr().Is6() == ipv6 && r.gateway != localGateway {
			n++
		}
	}
	return n
}

// RouteTable asks for a further route table in the clusters' VPC.
type RouteTable struct {
	// Cluster, if set, gives it that cluster's tag.
	Cluster string
	// Private leaves out the routes to the internet gateway.
	Private bool
	// Subnets are moved to it.
	Subnets []string
}

// AddRouteTable makes a route table and returns its ID.
func (c *Cloud) AddRouteTable(want RouteTable) string {
	defer c.lock()()
	t := c.addTable(c.vpc, !want.Private)
	if want.Cluster != "" {
		t.tags[clusterTag(want.Cluster)] = "owned"
	}
	for _, id := range want.Subnets {
		sim.Must(subnetListing.find(&c.subnets, id)).table = t
	}
	return t.id
}

// LimitRoutes implements sim.Routing.
func (c *Cloud) LimitRoutes(cluster string, n int) {
	defer c.lock()()
	for t := range c.tables.all() {
		if _, tagged := t.tags[clusterTag(cluster)]; tagged || t == c.cluster(cluster).table {
			t.limit = new(t.count(false) + n)
		}
	}
}

// NextHop implements sim.Routing. It follows the table of each subnet that holds
// one of the cluster's machines; the hop must run with its source check off.
func (c *Cloud) NextHop(cluster string, pod netip.Addr) (machineID string) {
	defer c.lock()()
	for s, machines := range c.cluster(cluster).machines {
		if machines == 0 {
			continue
		}
		r := s.routeTable().lookup(pod)
		if r == nil || r.via == nil || r.blackhole() || r.via.sourceDestCheck || r.via.owner.state != Running {
			return ""
		}
		if machineID = cmp.Or(machineID, r.via.owner.id); machineID != r.via.owner.id {
			return ""
		}
	}
	return machineID
}

var tableListing = listing[*routeTable]{
	noun: "routeTable ID", idPrefix: "rtb-", notFound: "InvalidRouteTableID.NotFound", malformed: "InvalidRouteTableId.Malformed",
	filters: filters[*routeTable]{
		"route-table-id":   idOf[*routeTable],
		"vpc-id":           one(func(t *routeTable) string { return t.vpc.id }),
		"association.main": one(func(t *routeTable) string { return choose(t == t.vpc.mainTable, "true", "false") }),
	},
}

type routeItem struct {
	DestinationCIDRBlock, DestinationIPv6CIDRBlock string `aws:",optional"`
	GatewayID, InstanceID, NetworkInterfaceID      string `aws:",optional"`
	State, Origin                                  string
}

type tableAssociation struct {
	RouteTableAssociationID, RouteTableID string
	SubnetID                              string `aws:",optional"`
	Main                                  bool
}

type tableItem struct {
	RouteTableID, VPCID, OwnerID string
	RouteSet                     []routeItem
	AssociationSet               []tableAssociation
	TagSet                       []tag
}

func (r *route) item() routeItem {
	item := routeItem{GatewayID: r.gateway, State: choose(r.blackhole(), "blackhole", "active"),
		Origin: choose(r.gateway == localGateway, "CreateRouteTable", "CreateRoute")}
	if r.destination.Addr().Is4() {
		item.DestinationCIDRBlock = r.destination.String()
	} else {
		item.DestinationIPv6CIDRBlock = r.destination.String()
	}
	if r.via != nil {
		item.InstanceID, item.NetworkInterfaceID = r.via.instanceID(), r.via.id
	}
	return item
}

func (c *Cloud) tableItem(t *routeTable) tableItem {
	item := tableItem{RouteTableID: t.id, VPCID: t.vpc.id, OwnerID: AccountID, TagSet: t.tags.list()}
	for _, r := range t.sorted() {
		if !c.now.Before(r.visibleAt) {
			item.RouteSet = append(item.RouteSet, r.item())
		}
	}
	if t == t.vpc.mainTable {
		item.AssociationSet = []tableAssociation{{"rtbassoc" + strings.TrimPrefix(t.id, "rtb"), t.id, "", true}}
	}
	for _, s := range c.subnetsOf(t) {
		item.AssociationSet = append(item.AssociationSet, tableAssociation{"rtbassoc" + strings.TrimPrefix(s.id, "subnet"), t.id, s.id, false})
	}
	return item
}

func (c *Cloud) subnetsOf(t *routeTable) []*subnet {
	subnets, _, _ := c.subnets.page("", 0, func(s *subnet) bool { return s.table == t })
	return subnets
}

func (c *Cloud) describeRouteTables(in struct {
	query
	RouteTableID []string
}) (out struct {
	RouteTableSet []tableItem
	nextToken
}, err error) {
	if size := ptr.Deref(in.MaxResults, 0); size > 100 {
		return out, refuse(invalidValue, "Value ( %d ) for parameter maxResults is invalid. Expecting a value from 5 to 100.", size)
	}
	l := tableListing
	l.filters = maps.Clone(l.filters)
	l.filters["association.subnet-id"] = func(t *routeTable) []string { return ids(c.subnetsOf(t)) }
	found, next, err := l.list(c, &c.tables, in.RouteTableID, in.query)
	out.nextToken, out.RouteTableSet = next, slice.Map(found, c.tableItem)
	return out, err
}

type routeKey struct {
	RouteTableID                                   string `aws:",required"`
	DestinationCIDRBlock, DestinationIPv6CIDRBlock string
}

type routeInput struct {
	routeKey
	InstanceID, NetworkInterfaceID, GatewayID string
}

func (c *Cloud) routeAt(key routeKey) (*routeTable, netip.Prefix, error) {
	given := key.DestinationCIDRBlock + key.DestinationIPv6CIDRBlock
	destination, err := netip.ParsePrefix(given)
	if err != nil || destination.Addr().Is4() != (key.DestinationCIDRBlock != "") {
		return nil, destination, refuse(invalidValue, "Value (%s) for parameter destinationCidrBlock is invalid. This is not a valid CIDR block.", given)
	}
	t, err := tableListing.find(&c.tables, key.RouteTableID)
	return t, destination.Masked(), err
}

func (c *Cloud) newRoute(in routeInput) (*routeTable, *route, error) {
	t, destination, err := c.routeAt(in.routeKey)
	if err != nil {
		return nil, nil, err
	}
	for _, own := range []netip.Prefix{t.vpc.cidr, t.vpc.cidr6} {
		if own.Overlaps(destination) && own.Bits() <= destination.Bits() {
			return nil, nil, refuse(invalidValue, "Route destination doesn't match any subnet CIDR blocks.")
		}
	}
	r := &route{destination: destination, gateway: in.GatewayID}
	switch {
	case len(sim.Without([]string{in.InstanceID, in.NetworkInterfaceID, in.GatewayID}, "")) != 1:
		err = refuse(invalidCombination, "The request must contain exactly one of gatewayId, networkInterfaceId or instanceId")
	case in.InstanceID != "":
		r.via, err = c.onlyInterface(in.InstanceID)
	case in.NetworkInterfaceID != "":
		r.via, err = interfaceListing.find(&c.interfaces, in.NetworkInterfaceID)
	case in.GatewayID != t.vpc.gateway:
		err = refuse("InvalidGatewayID.NotFound", "The gateway ID '%s' does not exist", in.GatewayID)
	}
	if err == nil && r.via != nil && r.via.subnet.vpc != t.vpc {
		err = refuse(invalidValue, "route table %s and interface %s belong to different networks", t.id, r.via.id)
	}
	return t, r, err
}

func (c *Cloud) onlyInterface(instanceID string) (*netInterface, error) {
	i, err := c.findInstance(instanceID)
	switch {
	case err != nil:
		return nil, err
	case i.state != Running && i.state != Stopped:
		return nil, refuse("IncorrectInstanceState", "Instance with state '%s' is not valid for this operation.", i.state)
	case len(i.interfaces) > 1:
		return nil, severalInterfaces(i)
	}
	return i.interfaces[0], nil
}

// createRoute succeeds again for a route that is there with the same target.
func (c *Cloud) createRoute(in routeInput) (done, error) {
	t, r, err := c.newRoute(in)
	if err != nil {
		return done{}, err
	}
	if old := t.routes[r.destination]; old != nil {
		if old.via != r.via || old.gateway != r.gateway {
			return done{}, refuse("RouteAlreadyExists", "The route identified by %s already exists.", r.destination)
		}
		return done{true}, nil
	}
	if limit := ptr.Deref(t.limit, c.quotas.RoutesPerTable); len(t.routes) >= limit && t.count(r.destination.Addr().Is6()) >= limit {
		return done{}, refuse("RouteLimitExceeded", "The maximum number of routes has been reached.")
	}
	r.visibleAt = c.lagged()
	t.put(r)
	return done{true}, nil
}

func (c *Cloud) replaceRoute(in routeInput) (done, error) {
	t, r, err := c.newRoute(in)
	if err != nil {
		return done{}, err
	}
	old := t.routes[r.destination]
	if old == nil {
		return done{}, refuse(invalidValue, "There is no route defined for '%s' in the route table. Use CreateRoute instead.", r.destination)
	}
	old.gateway, old.via = r.gateway, r.via
	return done{true}, nil
}

func (c *Cloud) deleteRoute(in routeKey) (done, error) {
	t, destination, err := c.routeAt(in)
	switch {
	case err != nil:
		return done{}, err
	case t.routes[destination] == nil:
		return done{}, refuse("InvalidRoute.NotFound", "no route with destination-cidr-block %s in route table %s", destination, t.id)
	case t.routes[destination].gateway == localGateway:
		return done{}, refuse(invalidValue, "cannot remove local route %s in route table %s", destination, t.id)
	}
	delete(t.routes, destination)
	return done{true}, nil
}
