package azure

import (
	"cmp"
	"maps"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"sync"

	v1 "k8s.io/api/core/v1"

	"github.com/hawser/hawser/internal/cloud"
	"github.com/hawser/hawser/internal/slice"
)

// access is one Service's part of the security group. Rules do not say whose
// they are, so that goes by their destinations and ports.
type access struct {
	owner  string
	grants []grant
	// current are its addresses, and former those that it has left.
	current, former []netip.Addr
	// sockets are its ports, and nodeSockets the node ports that it has or had
	// in rules whose destinations are Nodes.
	sockets, nodeSockets []string
	// neighbours reads the other Services, which is seldom needed.
	neighbours func() []neighbour
	backends   *cloud.Backends
	leaving    bool
}

// grant is an entry with this Service's destinations.
type grant struct {
	entry
	name         string
	destinations []netip.Addr
}

// neighbour is what another Service may have in the security group.
type neighbour struct {
	*spec
	addresses            []netip.Addr
	sockets, nodeSockets []string
}

// owns reports whether one destination of a rule is this Service's to remove.
func (a *access) owns(e entry, destination netip.Addr) bool {
	current := slices.Contains(a.current, destination)
	if current || slices.Contains(a.former, destination) {
		sockets := e.sockets()
		return current && slice.Overlap(sockets, a.sockets) || !slices.ContainsFunc(a.neighbours(), func(n neighbour) bool {
			return slices.Contains(n.addresses, destination) && (slice.Overlap(sockets, n.sockets) || strings.EqualFold(e.access, deny) && n.denyOthers)
		})
	}
	if len(a.nodeSockets) == 0 || !destination.IsValid() {
		return false
	}
	sockets := e.sockets()
	return slice.Overlap(sockets, a.nodeSockets) && (a.leaving || a.backends.MayRemove(destination.String())) &&
		!slices.ContainsFunc(a.neighbours(), func(n neighbour) bool {
			return slices.Contains(n.addresses, destination) || !slice.Overlap(sockets, a.sockets) && slice.Overlap(sockets, n.nodeSockets)
		})
}

// entriesOf returns, with no access or sources yet, one entry for each protocol
// with the ports that port picks.
func entriesOf(ports []v1.ServicePort, f family, port func(v1.ServicePort) int32) []entry {
	numbers := map[string][]string{}
	for _, p := range ports {
		if number := port(p); number != 0 {
			protocol := cmp.Or(ruleProtocols[p.Protocol], "*")
			numbers[protocol] = append(numbers[protocol], strconv.Itoa(int(number)))
		}
	}
	var entries []entry
	for _, protocol := range slices.Sorted(maps.Keys(numbers)) {
		entries = append(entries, entry{protocol: protocol, family: f, ports: slice.Distinct(numbers[protocol])})
	}
	return entries
}

func (s *spec) socketsBy(port func(v1.ServicePort) int32) (sockets []string) {
	for _, e := range entriesOf(s.ports, ipv4, port) {
		sockets = append(sockets, e.sockets()...)
	}
	return sockets
}

func servicePort(p v1.ServicePort) int32 { return p.Port }
func nodePort(p v1.ServicePort) int32    { return p.NodePort }

// entries returns the security rules that the Service needs in one family.
func (s *spec) entries(f family) []entry {
	if s.noSecurity {
		return nil
	}
	tags := slices.Clone(s.serviceTags)
	switch {
	case len(tags)+len(s.ranges) == 0 && !s.internal:
		tags = []string{"Internet"}
	case s.denies() && !s.floats(f):
		tags = append(tags, "AzureLoadBalancer") // Its probes go to the ports that are denied below.
	}
	var sources [][]string
	for _, tag := range slice.Distinct(tags) {
		sources = append(sources, []string{tag})
	}
	var ranges []string
	for _, r := range s.ranges {
		if familyOf(r.Addr()) == f {
			ranges = append(ranges, r.String())
		}
	}
	if len(ranges) > 0 {
		sources = append(sources, slice.Distinct(ranges))
	}
	var all []entry
	for _, e := range entriesOf(s.ports, f, func(p v1.ServicePort) int32 { return s.backendPort(f, p) }) {
		for _, from := range sources {
			e.access, e.sources = allow, from
			all = append(all, e)
		}
		// Denying everything to the Nodes' own addresses would cut the cluster apart.
		if s.denies() && !s.floats(f) {
			e.access, e.sources = deny, []string{"*"}
			all = append(all, e)
		}
	}
	if s.denies() && s.floats(f) {
		all = append(all, denyAll(f))
	}
	return all
}

func (p *planner) nodeAddresses(f family) (addresses []netip.Addr) {
	for _, node := range p.request.Backends.Where(p.joins).Nodes {
		if address := cloud.InternalIP(node.Addresses, f == ipv6); address.IsValid() {
			addresses = append(addresses, address)
		}
	}
	return addresses
}

// newAccess returns a claim that would remove all that the Service is known to
// have had, but for what is on the addresses that it still serves.
func (p *planner) newAccess(serving []netip.Addr) *access {
	a := &access{owner: p.owner, backends: p.request.Backends, neighbours: p.neighbours, nodeSockets: p.request.Notes.Under(noteNodePort)}
	a.nodeSockets = append(a.nodeSockets, p.nodeSocketsSeen()...)
	known := slices.Concat(p.published(), p.addressesSeen())
	for _, note := range p.request.Notes.Under(noteAddress) {
		known = append(known, parseAddress(note))
	}
	a.former = slice.Filter(known, func(address netip.Addr) bool { return address.IsValid() && !slices.Contains(serving, address) })
	return a
}

// nodeSocketsSeen returns the node ports that the Service's rules lead to.
func (p *planner) nodeSocketsSeen() (sockets []string) {
	for _, lb := range p.balancers {
		for _, r := range lb.Props.Rules {
			if !r.Props.Floating && r.Props.BackendPort != 0 && ownerOf(r.Name) == p.owner {
				sockets = append(sockets, strings.ToLower(r.Props.Protocol)+"/"+strconv.Itoa(int(r.Props.BackendPort)))
			}
		}
	}
	return sockets
}

// wantedAccess is the claim of a Service whose frontends have addresses. The
// entries of an address that it is leaving stay until its rules have gone.
func (p *planner) wantedAccess(addresses, leaving []netip.Addr) *access {
	a := p.newAccess(leaving)
	a.current, a.sockets = slices.Concat(addresses, p.additional), p.socketsBy(servicePort)
	for _, f := range p.families {
		destinations := slice.Filter(a.current, func(address netip.Addr) bool { return familyOf(address) == f })
		if !p.floats(f) {
			destinations = append(p.nodeAddresses(f), slice.Filter(p.additional, func(address netip.Addr) bool { return familyOf(address) == f })...)
		}
		for _, e := range p.entries(f) {
			if !p.floats(f) {
				a.sockets, a.nodeSockets = append(a.sockets, e.sockets()...), append(a.nodeSockets, e.sockets()...)
				p.noteAll(noteNodePort, e.sockets()...)
			}
			if len(destinations) > 0 {
				a.grants = append(a.grants, grant{e, e.name(), destinations})
			}
		}
	}
	return a
}

// followingAccess only makes the rules whose destinations are Nodes follow them.
func (p *planner) followingAccess() *access {
	a := &access{backends: p.request.Backends, neighbours: p.neighbours, nodeSockets: p.nodeSocketsSeen()}
	a.sockets = a.nodeSockets
	toNode := func(destination string) bool {
		return !slices.ContainsFunc(p.neighbours(), func(n neighbour) bool { return slices.Contains(n.addresses, parseAddress(destination)) })
	}
	for _, r := range slice.Filter(p.security.Props.Rules, managed) {
		e := entryOf(r)
		// Another Service's own port may have the number of one of our node ports.
		if !slice.Overlap(e.sockets(), a.nodeSockets) || !slices.ContainsFunc(r.Props.destinations(), toNode) {
			continue
		}
		if destinations := p.nodeAddresses(e.family); len(destinations) > 0 {
			a.grants = append(a.grants, grant{e, r.Name, destinations})
		}
	}
	return a
}

// findNeighbours returns a function that reads the other Services once.
func (p *planner) findNeighbours() func() []neighbour {
	return sync.OnceValue(func() []neighbour {
		held := map[string][]netip.Addr{}
		for _, lb := range p.balancers {
			for _, f := range lb.Props.Frontends {
				for _, owner := range ownersOn(lb, f) {
					held[owner] = append(held[owner], p.addressOf(f))
				}
			}
		}
		var all []neighbour
		for _, svc := range p.request.Others() {
			s, _ := parseService(svc) // One that is invalid keeps what it has.
			n := neighbour{spec: s, sockets: s.socketsBy(servicePort), nodeSockets: s.socketsBy(nodePort)}
			n.addresses = slices.Concat(s.published(), s.additional, held[s.owner], []netip.Addr{s.v4.address, s.v6.address})
			for _, name := range []string{s.v4.name, s.v6.name} {
				if ip := named(p.publicIPs, name); ip != nil {
					n.addresses = append(n.addresses, parseAddress(ip.Props.Address))
				}
			}
			all = append(all, n)
		}
		return all
	})
}
