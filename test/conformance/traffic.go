package conformance

import (
	"fmt"
	"net/netip"
	"slices"

	v1 "k8s.io/api/core/v1"

	"github.com/hawser/hawser/internal/sim"
)

// source is a network that packets come from.
type source int

const (
	office source = iota
	partner
	branch
	// stranger is in no story's source ranges.
	stranger
)

func (w *world) network(s source) netip.Prefix {
	networks := []string{"198.51.100.0/25", "192.0.2.0/25", "192.0.2.128/25", "203.0.113.0/24"}
	if w.flavour.Internal {
		networks = []string{"192.168.10.0/24", "192.168.20.0/24", "192.168.30.0/24", "192.168.99.0/24"}
	}
	return netip.MustParsePrefix(networks[s])
}

func (w *world) sources() []netip.Addr {
	var addresses []netip.Addr
	for s := office; s <= stranger; s++ {
		addresses = append(addresses, w.network(s).Addr().Next())
	}
	return addresses
}

// allow sets the source ranges; with none, it lifts them.
func (w *world) allow(sources ...source) edit {
	return func(svc *v1.Service) {
		svc.Spec.LoadBalancerSourceRanges = nil
		for _, s := range sources {
			svc.Spec.LoadBalancerSourceRanges = append(svc.Spec.LoadBalancerSourceRanges, w.network(s).String())
		}
	}
}

func admits(svc *v1.Service, from netip.Addr) bool {
	ranges := svc.Spec.LoadBalancerSourceRanges
	return len(ranges) == 0 || slices.ContainsFunc(ranges, func(r string) bool { return netip.MustParsePrefix(r).Contains(from) })
}

func findPort(svc *v1.Service, like v1.ServicePort) (v1.ServicePort, bool) {
	for _, port := range svc.Spec.Ports {
		if port.Port == like.Port && port.Protocol == like.Protocol {
			return port, true
		}
	}
	return v1.ServicePort{}, false
}

func arrives(d sim.Delivery, port v1.ServicePort) bool {
	return d.Direct && d.Port == port.Port || !d.Direct && d.Port == port.NodePort
}

func (w *world) send(from netip.Addr, to string, port v1.ServicePort) []sim.Delivery {
	return w.Sim.(sim.Balancing).Deliver(sim.Packet{Source: from, To: to, Protocol: string(port.Protocol), Port: port.Port})
}

// versions returns the Service's versions since it last worked, that one first.
func (h *history) versions() []*v1.Service {
	return slices.DeleteFunc(append([]*v1.Service{h.served}, h.later...), func(svc *v1.Service) bool { return svc == nil })
}

func (h *history) ports() []v1.ServicePort {
	var ports []v1.ServicePort
	for _, svc := range h.versions() {
		for _, port := range svc.Spec.Ports {
			if port := (v1.ServicePort{Protocol: port.Protocol, Port: port.Port}); !slices.Contains(ports, port) {
				ports = append(ports, port)
			}
		}
	}
	return ports
}

// exposure returns an error if a source that no version admits gets through.
func (w *world) exposure(h *history) error {
	for _, from := range w.sources() {
		if slices.ContainsFunc(h.versions(), func(svc *v1.Service) bool { return admits(svc, from) }) {
			continue
		}
		for _, address := range h.addresses {
			for _, port := range h.ports() {
				if len(w.send(from, address, port)) > 0 {
					return fmt.Errorf("%s, outside the old and the new ranges, reaches %s/%d", from, port.Protocol, port.Port)
				}
			}
		}
	}
	return nil
}

// outage returns an error if a port that no version changes stops working for a
// source that every version admits.
func (w *world) outage(h *history) error {
	if h.served == nil || slices.ContainsFunc(h.later, func(svc *v1.Service) bool { return !w.wantsBalancer(svc) || w.interrupts(h.served, svc) }) {
		return nil
	}
	for _, port := range h.served.Spec.Ports {
		if slices.ContainsFunc(h.later, func(svc *v1.Service) bool { p, _ := findPort(svc, port); return p.NodePort != port.NodePort }) {
			continue
		}
		for _, from := range w.sources() {
			if slices.ContainsFunc(h.versions(), func(svc *v1.Service) bool { return !admits(svc, from) }) {
				continue
			}
			if !slices.ContainsFunc(w.send(from, h.addresses[0], port), func(d sim.Delivery) bool { return arrives(d, port) }) {
				return fmt.Errorf("%s/%d is not being changed, but no longer reaches a node from %s", port.Protocol, port.Port, from)
			}
		}
	}
	return nil
}

func (w *world) interrupts(old, svc *v1.Service) bool {
	samePort := func(a, b v1.ServicePort) bool {
		return a.Port == b.Port && a.Protocol == b.Protocol && a.NodePort == b.NodePort
	}
	made := map[Edit]bool{
		ChangePorts:    !slices.EqualFunc(old.Spec.Ports, svc.Spec.Ports, samePort),
		ChangePolicy:   old.Spec.HealthCheckNodePort != svc.Spec.HealthCheckNodePort,
		ChangeAffinity: old.Spec.SessionAffinity != svc.Spec.SessionAffinity,
		ChangeRanges:   !slices.Equal(old.Spec.LoadBalancerSourceRanges, svc.Spec.LoadBalancerSourceRanges),
	}
	return slices.ContainsFunc(w.flavour.Interrupts, func(e Edit) bool { return made[e] })
}

// history is what the checks of traffic need to know about one Service.
type history struct {
	// served is the Service as it was when last seen working, or nil.
	served *v1.Service
	// later are its versions since; nil stands for its deletion.
	later []*v1.Service
	// addresses are those at which it has been, or is about to be, reachable.
	addresses []string
}
