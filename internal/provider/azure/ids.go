package azure

import (
	"path"
	"regexp"
	"slices"
	"strings"

	"github.com/hawser/hawser/internal/setting"
)

// The types of resource.
const (
	typeBalancer      = "Microsoft.Network/loadBalancers"
	typePublicIP      = "Microsoft.Network/publicIPAddresses"
	typeSecurityGroup = "Microsoft.Network/networkSecurityGroups"
	typeRouteTable    = "Microsoft.Network/routeTables"
	typeNetwork       = "Microsoft.Network/virtualNetworks"
	typeInterface     = "Microsoft.Network/networkInterfaces"
	typePrivateLink   = "Microsoft.Network/privateLinkServices"
	typeVM            = "Microsoft.Compute/virtualMachines"
	typeScaleSet      = "Microsoft.Compute/virtualMachineScaleSets"
	typeDisk          = "Microsoft.Compute/disks"
)

// segment is one part of an ID. It cannot be "." or "..".
const segment = `[\pL\pN_.()-]{0,89}[\pL\pN_()-]`

var validName = regexp.MustCompile(`^` + segment + `$`)

// resourceName accepts only what can stand as one segment of a URL, or nothing.
var resourceName = setting.Checked("name", "use a name of at most 90 letters, digits and _.()- that does not end in a dot", validName.MatchString)

// idPattern matches the ID of a resource. Its first three groups are the
// subscription, the resource group and the name.
func idPattern(resourceType, rest string) *regexp.Regexp {
	return regexp.MustCompile(`(?i)^/subscriptions/(` + segment + `)/resourceGroups/(` + segment + `)/providers/` + regexp.QuoteMeta(resourceType) + `/(` + segment + `)` + rest + `$`)
}

// collectionID is the path that lists one type of resource in a resource group.
func collectionID(subscription, group, resourceType string) string {
	return "/subscriptions/" + subscription + "/resourceGroups/" + group + "/providers/" + resourceType
}

// networkID is the ID of a network resource.
func (c *config) networkID(group, resourceType, name string) string {
	return collectionID(c.networkSubscription, group, resourceType) + "/" + name
}

func (c *config) subnetID(subnet string) string {
	return c.networkID(c.networkGroup, typeNetwork, c.network) + "/subnets/" + subnet
}

// groupOf returns the resource group in an ID.
func groupOf(id string) string {
	if parts := strings.Split(id, "/"); len(parts) > 4 {
		return parts[4]
	}
	return ""
}

// parentOf returns the ID of a child's parent.
func parentOf(id string) string { return path.Dir(path.Dir(id)) }

// typeOf returns the types in a path, such as "Microsoft.Network/loadBalancers/probes".
func typeOf(id string) string {
	const marker = "/providers/"
	at := strings.LastIndex(strings.ToLower(id), marker)
	if at < 0 {
		return "Microsoft.Resources/subscriptions/resourceGroups/" + path.Base(id)
	}
	parts := strings.Split(id[at+len(marker):], "/")
	types := parts[:1:1]
	for i := 1; i < len(parts); i += 2 {
		types = append(types, parts[i])
	}
	return strings.Join(types, "/")
}

// Azure ignores the case of IDs and names, and does not always keep it.

func hasPrefixFold(text, prefix string) bool {
	return len(text) >= len(prefix) && strings.EqualFold(text[:len(prefix)], prefix)
}

func containsFold(list []string, text string) bool {
	return slices.ContainsFunc(list, func(item string) bool { return strings.EqualFold(item, text) })
}

// longestName is Network's limit.
const longestName = 80

func truncate(text string, length int) string { return text[:min(len(text), length)] }
