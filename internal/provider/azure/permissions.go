package azure

import (
	"context"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/hawser/hawser/internal/slice"
)

// permission is what one role assignment allows.
type permission struct {
	Actions    []string `json:"actions"`
	NotActions []string `json:"notActions"`
}

func (p permission) allows(action string) bool {
	covers := func(pattern string) bool {
		return regexp.MustCompile("(?i)^" + strings.ReplaceAll(regexp.QuoteMeta(pattern), `\*`, ".*") + "$").MatchString(action)
	}
	return slices.ContainsFunc(p.Actions, covers) && !slices.ContainsFunc(p.NotActions, covers)
}

// neededActions returns the writes that the config calls for, by the path that lists what is allowed.
func (e *examination) neededActions() map[string][]string {
	c, needed := e.config, map[string][]string{}
	need := func(subscription, group, resourceType string, verbs ...string) {
		scope := collectionID(subscription, group, "Microsoft.Authorization/permissions")
		for _, verb := range verbs {
			needed[scope] = append(needed[scope], resourceType+"/"+verb)
		}
	}
	if c.routeTable != "" {
		need(c.networkSubscription, c.routeTableGroup, typeRouteTable, "write")
	}
	if e.balancers == nil {
		return needed
	}
	need(c.networkSubscription, c.balancerGroup, typeBalancer, "write", "delete")
	need(c.networkSubscription, c.group, typePublicIP, "write", "delete", "join/action")
	need(c.networkSubscription, c.securityGroupGroup, typeSecurityGroup, "write")
	need(c.networkSubscription, c.networkGroup, typeNetwork, "subnets/join/action")
	if c.poolsByIP() {
		need(c.networkSubscription, c.balancerGroup, typeBalancer, "backendAddressPools/write")
		return needed
	}
	need(c.networkSubscription, c.balancerGroup, typeBalancer, "backendAddressPools/join/action")
	need(c.subscription, c.group, typeInterface, "write")
	if c.vmType != "standard" {
		need(c.subscription, c.group, typeScaleSet, "write", "virtualMachines/write")
	}
	return needed
}

func (e *examination) permissions(ctx context.Context) {
	needed := e.neededActions()
	for _, scope := range slices.Sorted(maps.Keys(needed)) {
		group := groupOf(scope)
		granted, err := list[permission](ctx, e.client, scope, nil)
		missing := slice.Filter(needed[scope], func(action string) bool {
			return !slices.ContainsFunc(granted, func(p permission) bool { return p.allows(action) })
		})
		switch {
		case err != nil:
			e.Warn("permissions", "those on resource group "+group+" cannot be read: "+err.Error(), "check the identity's roles by hand")
		case len(missing) > 0:
			e.Warn("permissions", "no role on resource group "+group+" allows "+strings.Join(missing, ", "), "assign one there, unless it is assigned on the resource itself")
		default:
			e.Pass("permissions", "the writes to resource group "+group+" are allowed")
		}
	}
}
