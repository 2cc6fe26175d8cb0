package azure

import (
	"cmp"
	"context"
	"fmt"
	"path"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/hawser/hawser/internal/fault"
	"github.com/hawser/hawser/internal/plan"
	"github.com/hawser/hawser/internal/slice"
)

const (
	// parallelMachines is how many machines are updated at once.
	parallelMachines = 32
	// listedAge is how long one list serves the updates of many machines.
	listedAge = 30 * time.Second
)

// member is an IP configuration, or a scale set's model.
type member struct{ label, id string }

func (m member) isSet() bool { return strings.EqualFold(typeOf(m.id), typeScaleSet) }

func labelsOf(all []member) string {
	return plan.List(slice.Map(all, func(m member) string { return m.label }))
}

// machineLabel names the interface or scale set instance that has an IP configuration.
func machineLabel(configID string) string {
	if nic := parentOf(configID); isUniform(nic) {
		return path.Base(parentOf(parentOf(nic))) + "_" + path.Base(parentOf(nic))
	}
	return path.Base(parentOf(configID))
}

// poolChange adds and removes a pool's interfaces. Azure records that on each
// machine, so it is one write for each.
type poolChange struct {
	pool        ref
	family      family
	join, leave []member
	// inUse means that the pool has members already.
	inUse  bool
	refuse func(membership, node string, err error)
}

// run tries every machine, whatever becomes of the others.
func (p poolChange) run(ctx context.Context, c *client) error {
	all := slices.Concat(p.join, p.leave)
	errs, edits := make([]error, len(all)), newMemberEdits(c, all)
	// A set and its instances cannot be updated at the same time.
	for _, sets := range []bool{false, true} {
		var group errgroup.Group
		group.SetLimit(parallelMachines)
		for i, m := range all {
			if m.isSet() == sets {
				group.Go(func() error {
					errs[i] = fault.Ignore(p.update(ctx, c, edits, m, i < len(p.join)), fault.Gone)
					return nil
				})
			}
		}
		_ = group.Wait() // The errors are in errs.
	}
	var first error
	working := p.inUse || slices.Contains(errs[:len(p.join)], nil)
	for i, err := range errs {
		if err == nil {
			continue
		}
		// One machine that cannot join must not keep every Service from being served.
		if i < len(p.join) && working && fault.Lasting(err) {
			p.refuse(membership(p.pool.ID, all[i].id), all[i].label, err)
		}
		first = cmp.Or(first, fmt.Errorf("%s: %w", all[i].label, err))
	}
	return first
}

func (p poolChange) update(ctx context.Context, c *client, edits memberEdits, m member, join bool) error {
	change := func(model *networkModel) bool {
		if join {
			return model.join(p.pool, p.family)
		}
		return model.leave(p.pool)
	}
	// Compute keeps what a PUT leaves out, and would refuse a profile whose secrets a read omits.
	switch {
	case m.isSet():
		return edit(ctx, c, m.id, func(set *scaleSet) bool {
			*set = scaleSet{ID: set.ID, ETag: set.ETag, Location: set.Location, EdgeZone: set.EdgeZone, Props: scaleSetProps{Profile: set.Props.Profile}}
			return change(&set.Props.Profile.Model)
		})
	case isUniform(m.id):
		return edits.instances.edit(ctx, parentOf(parentOf(m.id)), func(vm *machine) bool {
			leaving := strings.EqualFold(vm.Props.State, deleting)
			*vm = machine{ID: vm.ID, ETag: vm.ETag, Location: vm.Location, Props: machineProps{Hardware: vm.Props.Hardware, Model: vm.Props.Model}}
			return !leaving && change(&vm.Props.Model)
		})
	default:
		return edits.interfaces.edit(ctx, parentOf(m.id), func(nic *networkInterface) bool {
			model := networkModel{Interfaces: []networkInterface{*nic}}
			changed := change(&model)
			*nic = model.Interfaces[0]
			return changed
		})
	}
}

// memberEdits holds what a change of a pool's members writes to.
type memberEdits struct {
	instances  bulkEdit[machineProps]
	interfaces bulkEdit[interfaceProps]
}

func newMemberEdits(c *client, all []member) memberEdits {
	var instances, interfaces []string
	for _, m := range slice.Filter(all, func(m member) bool { return !m.isSet() }) {
		if isUniform(m.id) {
			instances = append(instances, parentOf(parentOf(m.id)))
		} else {
			interfaces = append(interfaces, parentOf(m.id))
		}
	}
	return memberEdits{newBulkEdit[machineProps](c, instances), newBulkEdit[interfaceProps](c, interfaces)}
}

// join puts the primary interface into a pool, and reports whether that is a change.
func (m *networkModel) join(to ref, f family) bool {
	if len(m.Interfaces) == 0 {
		return false
	}
	n := primaryInterface(m.Interfaces)
	i := m.Interfaces[n].Props.mainConfig(f)
	if i < 0 {
		return false
	}
	pools := m.Interfaces[n].Props.Configs[i].Props.Pools
	if slices.ContainsFunc(pools, func(p ref) bool { return p.is(to.ID) }) {
		return false
	}
	m.setPools(n, i, slices.Concat(pools, []ref{to}))
	return true
}

// leave takes every interface out of a pool, and reports whether that is a change.
func (m *networkModel) leave(from ref) (changed bool) {
	for n, nic := range m.Interfaces {
		for i, config := range nic.Props.Configs {
			if rest := slice.Filter(config.Props.Pools, func(p ref) bool { return !p.is(from.ID) }); len(rest) < len(config.Props.Pools) {
				m.setPools(n, i, rest)
				changed = true
			}
		}
	}
	return changed
}

func (m *networkModel) setPools(nic, config int, pools []ref) {
	m.Interfaces = slices.Clone(m.Interfaces)
	configs := &m.Interfaces[nic].Props.Configs
	*configs = slices.Clone(*configs)
	(*configs)[config].Props.Pools = pools
}
