package aws

import (
	"fmt"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/hawser/hawser/internal/cloud"
	"github.com/hawser/hawser/internal/plan"
)

// nodeClaim is one Service's part of the rules in the Nodes' security groups.
type nodeClaim struct {
	// groups should each hold rules, and let everything in from source.
	groups []string
	rules  []rule
	source *plan.Ref
	// sourceMark describes the rule for source. It is set if that group is a
	// user's, and then any rule that the user wrote for it will do.
	sourceMark string

	// releases is nil in a claim that adds. Otherwise the claim adds nothing,
	// and removes the rules that releases accepts and that it does not want.
	releases func(*group, rule) bool
}

// wants returns the rules that g should hold.
func (c nodeClaim) wants(g *group) []rule {
	switch {
	case !slices.Contains(c.groups, g.id):
		return nil
	case c.source == nil:
		return c.rules
	}
	if i := slices.IndexFunc(g.rules, func(r rule) bool { return r.source == c.source.ID }); i >= 0 && c.sourceMark != "" && g.rules[i].description != c.sourceMark {
		return append(slices.Clip(c.rules), g.rules[i])
	}
	return append(slices.Clip(c.rules), rule{groupPermit(c.source.String()), c.sourceMark})
}

// mergeNodeClaims plans at most one addition and one removal for each group.
func mergeNodeClaims(seen groups, claims []nodeClaim) *builder {
	b := &builder{}
	for _, g := range concerned(seen, claims).sorted() {
		var wanted, add []rule
		present := sets.New(g.permits()...)
		for _, claim := range claims {
			for _, r := range claim.wants(g) {
				if wanted = append(wanted, r); claim.releases == nil && !present.Has(r.permit) {
					add = append(add, r)
					present.Insert(r.permit)
				}
			}
		}
		resource := "security group " + g.id
		authorize(b, resource, &plan.Ref{ID: g.id}, add, "the load balancer must reach the Nodes")
		revoke(b, resource, g.id, released(g, wanted, claims), "no load balancer needs these rules")
	}
	return b
}

// concerned returns the groups that claims may change, which are few among many.
func concerned(seen groups, claims []nodeClaim) groups {
	found := groups{}
	for id, g := range seen {
		if slices.ContainsFunc(claims, func(c nodeClaim) bool {
			return slices.Contains(c.groups, id) || c.releases != nil && slices.ContainsFunc(g.rules, func(r rule) bool { return c.releases(g, r) })
		}) {
			found[id] = g
		}
	}
	return found
}

// released returns the rules of g that a claim lets go and none wants.
func released(g *group, wanted []rule, claims []nodeClaim) []rule {
	needed := sets.New(permitsOf(wanted)...)
	unwanted := where(g.rules, func(r rule) bool {
		return !needed.Has(r.permit) && slices.ContainsFunc(claims, func(c nodeClaim) bool { return c.releases != nil && c.releases(g, r) })
	})
	// All load balancers with a source range share its MTU rule.
	staying := without(g.rules, unwanted)
	return where(unwanted, func(r rule) bool {
		return r.description != mtuRule || !slices.ContainsFunc(staying, func(other rule) bool {
			return other.source == r.source && strings.HasPrefix(other.description, clientRulePrefix)
		})
	})
}

// nodeGroupOf picks the group that gets a load balancer's rules for an
// instance: its one group with the cluster's tag, or else its only group.
func (all groups) nodeGroupOf(instance *cloud.Instance, c *cluster) (id string, ok bool) {
	ids := machineOf(instance).groups
	if len(ids) > 1 {
		ids = where(ids, func(id string) bool { return all[id] != nil && c.tagged(all[id].tags) })
	}
	if len(ids) != 1 {
		return "", false
	}
	return ids[0], true
}

// nodeGroupsOf returns the groups of nodes, sorted, and the Nodes that have no clear one.
func (all groups) nodeGroupsOf(nodes []cloud.Backend, c *cluster) (ids, unclear []string) {
	found := sets.New[string]()
	for _, node := range nodes {
		if id, ok := all.nodeGroupOf(node.Instance, c); ok {
			found.Insert(id)
		} else {
			unclear = append(unclear, node.Name)
		}
	}
	return sets.List(found), unclear
}

func unclearGroups(nodes []string, c *cluster) string {
	return fmt.Sprintf("no security group is opened for %s: each needs exactly one, or exactly one with the tag %s", plan.List(nodes), clusterTagPrefix+c.id)
}
