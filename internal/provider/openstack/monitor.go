package openstack

import (
	"context"

	v1 "k8s.io/api/core/v1"

	"github.com/hawser/hawser/internal/cloud"
	"github.com/hawser/hawser/internal/plan"
)

const monitorHTTP = "HTTP"

type monitor struct {
	entity
	PoolID string `json:"pool_id,omitzero"`
	Type   string `json:"type,omitzero"`
	Method string `json:"http_method,omitzero"`
	Path   string `json:"url_path,omitzero"`
	Codes  string `json:"expected_codes,omitzero"`
	timing
}

type timing struct {
	Delay       int `json:"delay"`
	Timeout     int `json:"timeout"`
	Retries     int `json:"max_retries"`
	RetriesDown int `json:"max_retries_down"`
}

func (c *client) monitors() collection[monitor] {
	return collection[monitor]{c.octavia, "HealthMonitor", "healthmonitor", "healthmonitors"}
}

// wantedMonitor has no Type if the pool should have none.
func (p *planner) wantedMonitor(port v1.ServicePort) monitor {
	m := monitor{timing: timing{p.monitorDelay, p.monitorTimeout, p.retries, p.retriesDown}}
	switch {
	case !p.monitored:
	case cloud.HealthCheckPort(p.svc) != 0 && !p.ovn() && (port.Protocol != v1.ProtocolUDP || p.minor >= minorHTTPOnUDP):
		m.Type, m.Method, m.Path, m.Codes = monitorHTTP, "GET", "/healthz", "200"
	case port.Protocol == v1.ProtocolUDP:
		m.Type = "UDP-CONNECT"
	case port.Protocol == v1.ProtocolSCTP && p.ovn():
		p.notice("NoHealthMonitor", "The OVN provider cannot probe SCTP, so port %d has no health monitor", port.Port)
	default:
		m.Type = string(port.Protocol)
	}
	return m
}

// pruneMonitor returns the pool's monitor if it can stay, or else the zero value.
func (p *planner) pruneMonitor(ref *plan.Ref, wanted monitor) monitor {
	seen, exists := p.current.monitors[ref.ID]
	reason := "its type cannot be changed to " + wanted.Type
	switch {
	case !exists, seen.Type == wanted.Type && !seen.failed():
		return seen
	case wanted.Type == "":
		reason = "the Service asks for none"
	case seen.failed():
		reason = "it is in ERROR"
	}
	p.steps.Delete("monitor of "+ref.Name, reason, p.redoing(deletePart(p.current.balancer, (*client).monitors, seen.ID), seen.ifFailed(monitorPart(ref.ID))...))
	return monitor{}
}

func (p *planner) ensureMonitor(ref *plan.Ref, index int, seen, wanted monitor) {
	lb, resource := p.current.balancer, "monitor of "+ref.Name
	if seen.ID != "" {
		var e edit
		differs(&e, "delay", seen.Delay, wanted.Delay)
		differs(&e, "timeout", seen.Timeout, wanted.Timeout)
		differs(&e, "retries", seen.Retries, wanted.Retries)
		differs(&e, "retries down", seen.RetriesDown, wanted.RetriesDown)
		e.commit(&p.steps, lb, resource, func(ctx context.Context, c *client) error {
			return update(ctx, c.monitors(), seen.ID, 0, wanted.timing)
		})
	} else if wanted.Type != "" {
		wanted.Name = p.partName("monitor", index)
		p.steps.Create(resource, "the Service asks for one", inTurn(lb, func(ctx context.Context, c *client) error {
			wanted.PoolID = ref.ID
			_, err := c.monitors().create(ctx, wanted)
			return err
		})).Set("type", "", wanted.Type).Set("path", "", wanted.Path)
	}
}
