package openstack

import (
	"context"
	"fmt"
	"strings"

	"github.com/hawser/hawser/internal/fault"
	"github.com/hawser/hawser/internal/plan"
	"github.com/hawser/hawser/internal/work"
)

const (
	statusActive   = "ACTIVE"
	statusError    = "ERROR"
	statusDeleting = "PENDING_DELETE"
	statusDeleted  = "DELETED"

	providerOVN = "ovn"
	methodOVN   = "SOURCE_IP_PORT"

	// The minor API versions that brought each feature.
	minorTimeouts     = 1
	minorTags         = 5
	minorFlavors      = 6
	minorAllowedCIDRs = 12
	minorZones        = 14
	minorHTTPOnUDP    = 16
)

// entity is what all of Octavia's objects have. In a write, as in the types that
// embed it, a zero field is left out.
type entity struct {
	ID        string   `json:"id,omitzero"`
	Name      string   `json:"name,omitzero"`
	Tags      []string `json:"tags,omitzero"`
	Status    string   `json:"provisioning_status,omitzero"`
	Operating string   `json:"operating_status,omitzero"`
	Created   string   `json:"created_at,omitzero"`
}

func (e entity) failed() bool { return e.Status == statusError }

// amphoraProviders are the names that Octavia's own provider goes by.
var amphoraProviders = []string{"amphora", "amphorav2", "octavia"}

// providerName goes by the balancer that exists, which may predate the config.
func (p *planner) providerName() string {
	if p.current != nil && p.current.Provider != "" {
		return p.current.Provider
	}
	return p.config.provider
}

func (p *planner) ovn() bool { return p.providerName() == providerOVN }

// supports reports whether the balancer has a feature that OVN lacks altogether.
func (p *planner) supports(minor int) bool { return !p.ovn() && p.minor >= minor }

func (p *planner) listenersFilter() bool { return p.supports(minorAllowedCIDRs) }

func (lb *balancer) busy() error {
	if strings.HasPrefix(lb.Status, "PENDING_") {
		return fault.Errorf(fault.NotReady, "%s is %s; waiting for Octavia", lb, lb.Status)
	}
	return nil
}

// inTurn makes a write to a balancer or any part of it into a step. Octavia
// takes one at a time, so the step waits, parked, until this one is done, and
// Services that share the balancer queue behind it.
func inTurn(lb *balancer, write plan.Action[*client]) plan.Action[*client] {
	return holdingTurn(lb, func(ctx context.Context, c *client) error {
		if err := write(ctx, c); err != nil {
			return err
		}
		return c.await(ctx, lb)
	})
}

// holdingTurn keeps the other Services on a balancer from writing to it meanwhile.
func holdingTurn(lb *balancer, action plan.Action[*client]) plan.Action[*client] {
	return func(ctx context.Context, c *client) error {
		stored, _ := c.turns.LoadOrStore(lb.ID, make(work.Semaphore, 1))
		turn := stored.(work.Semaphore)
		if err := turn.Acquire(ctx); err != nil {
			return err
		}
		defer turn.Release()
		return action(ctx, c)
	}
}

// await returns a Gone error once the balancer is deleted.
func (c *client) await(ctx context.Context, lb *balancer) error {
	err := work.Poll(ctx, lb.String(), func(ctx context.Context) (bool, error) {
		now, err := c.balancers().get(ctx, lb.ID)
		switch {
		case now.Status == statusDeleted:
			return false, fault.Errorf(fault.Gone, "%s is deleted", lb)
		case now.failed():
			return false, fmt.Errorf("the write left %s in ERROR; the cause is in Octavia's own log", lb)
		}
		return now.busy() == nil, err
	})
	if fault.Is(err, fault.Gone) {
		c.turns.Delete(lb.ID)
	}
	return err
}

// deletePart is the write that deletes a listener, pool, monitor or member.
func deletePart[T any](lb *balancer, from func(*client) collection[T], id string) plan.Action[*client] {
	return inTurn(lb, func(ctx context.Context, c *client) error { return from(c).delete(ctx, id) })
}

// edit compares fields, and collects the changes for a step that may not be needed.
type edit struct{ changes plan.Step }

// differs records a change, and reports whether there is one.
func differs[T any](e *edit, field string, old, wanted T) bool {
	before := len(e.changes.Changes)
	e.changes.Set(field, fmt.Sprint(old), fmt.Sprint(wanted))
	return len(e.changes.Changes) > before
}

// commit adds the step, if anything differs.
func (e *edit) commit(b *builder, lb *balancer, resource string, write plan.Action[*client]) {
	if len(e.changes.Changes) > 0 {
		b.Update(resource, "it differs from what the Service asks for", inTurn(lb, write)).Changes = e.changes.Changes
	}
}

func valueOf[T any](pointer *T) (value T) {
	if pointer != nil {
		value = *pointer
	}
	return value
}
