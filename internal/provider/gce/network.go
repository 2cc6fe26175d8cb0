package gce

import (
	"context"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"google.golang.org/api/compute/v1"

	"github.com/hawser/hawser/internal/fault"
)

// autoModeRange holds the subnets that an auto-mode network makes by itself.
var autoModeRange = netip.MustParsePrefix("10.128.0.0/9")

// network is what internal load balancers need to know of the VPC.
type network struct {
	// legacy is the one range of a network that has no subnets.
	legacy netip.Prefix
	// subnet is the path of the cluster's subnet, or "" if nothing says which that is.
	subnet string
}

func (c *client) readNetwork(ctx context.Context) (network, error) {
	if c.subnet != "" {
		return network{subnet: c.subnet}, nil
	}
	project := partOf(c.network, "projects")
	raw, err := get(ctx, c, "networks.get", c.compute.Networks.Get(project, nameOf(c.network)))
	if err != nil {
		// A shared VPC often shows only its subnets.
		return network{}, fault.Ignore(fmt.Errorf("reading network %s: %w", c.network, err), fault.Denied)
	}
	if !raw.AutoCreateSubnetworks {
		legacy, _ := netip.ParsePrefix(raw.IPv4Range) // A custom-mode network has none.
		return network{legacy: legacy}, nil
	}
	local := slices.DeleteFunc(raw.Subnetworks, func(link string) bool { return partOf(link, "regions") != c.region })
	if len(local) == 1 {
		return network{subnet: pathOf(local[0])}, nil
	}
	subnets, err := list(ctx, c, "subnetworks.list", c.compute.Subnetworks.List(project, c.region).Filter(c.networkFilter()),
		func(page *compute.SubnetworkList) ([]*compute.Subnetwork, string) {
			return page.Items, page.NextPageToken
		})
	if err != nil {
		return network{}, fmt.Errorf("listing the subnets of %s: %w", c.network, err)
	}
	for _, subnet := range subnets {
		if cidr, err := netip.ParsePrefix(subnet.IpCidrRange); err == nil && autoModeRange.Contains(cidr.Addr()) {
			return network{subnet: pathOf(subnet.SelfLink)}, nil
		}
	}
	return network{}, nil
}

// parseRanges reads CIDRs and bare addresses, both of which GCE accepts, and sorts them.
func parseRanges(texts []string) []netip.Prefix {
	var ranges []netip.Prefix
	for _, text := range texts {
		text = strings.TrimSpace(text)
		if cidr, err := netip.ParsePrefix(text); err == nil {
			ranges = append(ranges, cidr.Masked())
		} else if ip, err := netip.ParseAddr(text); err == nil {
			ranges = append(ranges, netip.PrefixFrom(ip, ip.BitLen()))
		}
	}
	slices.SortFunc(ranges, netip.Prefix.Compare)
	return slices.Compact(ranges)
}
