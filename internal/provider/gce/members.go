package gce

import (
	"context"
	"maps"
	"slices"
	"strings"

	"google.golang.org/api/compute/v1"

	"github.com/hawser/hawser/internal/cloud"
	"github.com/hawser/hawser/internal/fault"
	"github.com/hawser/hawser/internal/plan"
	"github.com/hawser/hawser/internal/slice"
)

// membersPerCall is the most instances that one call adds or removes.
const membersPerCall = 1000

// maxVanished bounds the calls that are spent on finding deleted instances, one
// each. With more, the write waits until their Nodes have been read again.
const maxVanished = 8

// nodes is the backends as GCE's balancers take them.
type nodes struct {
	*cloud.Backends
	targets targets
	notices []plan.Notice
}

func enlist(all *cloud.Backends, nodeTags []string) nodes {
	n := nodes{Backends: all}
	var foreign, untagged, own []string
	for _, node := range all.Nodes {
		switch machine := vmOf(node.Instance); {
		case machine.foreign:
			foreign = append(foreign, node.Name)
		case machine.ownTag == "":
			untagged = append(untagged, node.Name)
		case !slices.Contains(own, machine.ownTag):
			own = append(own, machine.ownTag)
		}
	}
	if len(foreign) > 0 {
		n.Backends = all.Where(func(node cloud.Backend) bool { return !vmOf(node.Instance).foreign })
		n.notices = append(n.notices, plan.Notice{Reason: "NodesInOtherProject", Message: "Nodes left out of the load balancer, as they are in another project: " + plan.List(foreign)})
	}
	if len(nodeTags) > 0 {
		n.targets.tags = slice.Distinct(nodeTags)
		return n
	}
	n.targets = targets{tags: slice.Distinct(own), partial: all.InDoubt() || len(untagged) > 0}
	if len(untagged) > 0 {
		n.notices = append(n.notices, plan.Notice{Reason: "UntaggedNodes",
			Message: "Firewall rules may not reach these Nodes, whose instances have no network tag that their name starts with; set node-tags in the cloud config: " + plan.List(untagged)})
	}
	return n
}

// membership is how a pool's or group's instances must change. All are paths.
type membership struct{ stay, add, remove []string }

func (m membership) after() []string { return slices.Concat(m.stay, m.add) }

func diffMembers(links []string, wanted *cloud.Backends) (m membership) {
	lacking := make(map[string]bool, len(wanted.Nodes))
	for _, node := range wanted.Nodes {
		lacking[vmOf(node.Instance).path] = true
	}
	// A Node that could not be resolved may have an ID or a fully qualified name.
	doubtful := map[string]bool{}
	for key := range wanted.Doubtful {
		name := nameOf(key)
		if !strings.Contains(key, "/") {
			name = instanceName(key)
		}
		doubtful[name] = true
	}
	for _, link := range links {
		if member := pathOf(link); lacking[member] || wanted.Partial || doubtful[nameOf(member)] {
			m.stay = append(m.stay, member)
			delete(lacking, member)
		} else {
			m.remove = append(m.remove, member)
		}
	}
	m.add = slices.Sorted(maps.Keys(lacking))
	slices.Sort(m.remove)
	return m
}

// planMembers adds before it removes, unless the old members are in the way.
func planMembers(b *builder, resource string, m membership, removeFirst bool, add, remove func([]*compute.InstanceReference) action) {
	references := func(paths []string) []*compute.InstanceReference {
		return slice.Map(paths, func(path string) *compute.InstanceReference { return &compute.InstanceReference{Instance: path} })
	}
	planRemoval := func() {
		for batch := range slices.Chunk(m.remove, membersPerCall) {
			b.Update(resource, "these instances are not backends", remove(references(batch))).Set("instances", plan.List(slice.Map(batch, nameOf)), "")
		}
	}
	if removeFirst {
		planRemoval()
	}
	for batch := range slices.Chunk(m.add, membersPerCall) {
		b.Update(resource, "these Nodes are missing", sparingVanished(add, references(batch))).Set("instances", "", plan.List(slice.Map(batch, nameOf)))
	}
	if !removeFirst {
		planRemoval()
	}
}

// sparingVanished adds instances. GCE refuses them all, and names one, if that
// was deleted since its Node was last read; the rest must not wait for it.
func sparingVanished(add func([]*compute.InstanceReference) action, instances []*compute.InstanceReference) action {
	return func(ctx context.Context, c *client) (err error) {
		left := instances
		for range maxVanished + 1 {
			if err = add(left)(ctx, c); !fault.Is(err, fault.Gone) {
				return err
			}
			rest := slice.Filter(left, func(i *compute.InstanceReference) bool { return !strings.Contains(err.Error(), i.Instance+"'") })
			switch len(rest) {
			case len(left):
				return err // It is the pool or group that has gone.
			case 0:
				return nil
			}
			left = rest
		}
		return err
	}
}
