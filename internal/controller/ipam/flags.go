package ipam

import (
	"cmp"
	"errors"
	"fmt"
	"net/netip"

	"github.com/spf13/pflag"
	v1 "k8s.io/api/core/v1"

	"github.com/hawser/hawser/internal/controller"
	"github.com/hawser/hawser/internal/setting"
	"github.com/hawser/hawser/internal/slice"
)

type flags struct {
	mask, maskIPv4, maskIPv6 int
	serviceRanges            string
}

func (f *flags) add(fs *pflag.FlagSet) {
	fs.IntVar(&f.mask, "node-cidr-mask-size", 0, "The prefix length of each Node's pod range in a single-stack cluster. By default, 24 for IPv4 and 64 for IPv6.")
	fs.IntVar(&f.maskIPv4, "node-cidr-mask-size-ipv4", 0, "The prefix length of each Node's IPv4 pod range. By default, 24.")
	fs.IntVar(&f.maskIPv6, "node-cidr-mask-size-ipv6", 0, "The prefix length of each Node's IPv6 pod range. By default, 64.")
	fs.StringVar(&f.serviceRanges, "service-cluster-ip-range", "", "The Service ranges, separated by a comma. No Node's pod range is taken from them, and CloudAllocator gives each Node a range of each of their IP families, or else of IPv4.")
}

func (f *flags) idle(env controller.Env) (string, error) {
	switch {
	case !env.Cloud.Nodes.IPAM:
		return "on this cloud, kube-controller-manager allocates pod ranges", nil
	case !env.AllocateNodeCIDRs:
		return "--allocate-node-cidrs is false", nil
	case env.CIDRAllocator == cloudAllocator && env.Cloud.Nodes.NoCloudAllocator != "":
		return "", fmt.Errorf("--cidr-allocator-type=%s: %s; use %s, which keeps the ranges that Nodes have", cloudAllocator, env.Cloud.Nodes.NoCloudAllocator, rangeAllocator)
	case env.CIDRAllocator == cloudAllocator:
		_, err := f.services()
		return "", err
	case env.CIDRAllocator != "" && env.CIDRAllocator != rangeAllocator:
		return "", fmt.Errorf("--cidr-allocator-type=%.100s: use %s or %s", env.CIDRAllocator, rangeAllocator, cloudAllocator)
	}
	_, err := f.pools(env.ClusterCIDRs)
	return "", err
}

func (f *flags) services() ([]netip.Prefix, error) {
	ranges, err := setting.DualStack.Parse(f.serviceRanges)
	if err != nil {
		return nil, fmt.Errorf("--service-cluster-ip-range=%.200s: %w", f.serviceRanges, err)
	}
	return ranges, nil
}

// families are those that the cloud allocator copies, in order. Upstream takes
// them from the Service ranges, and not from --cluster-cidr.
func (f *flags) families() []v1.IPFamily {
	ranges, _ := f.services() // idle has checked them.
	if len(ranges) == 0 {
		return []v1.IPFamily{v1.IPv4Protocol}
	}
	return slice.Map(ranges, familyOf)
}

func familyOf(cidr netip.Prefix) v1.IPFamily {
	if cidr.Addr().Is4() {
		return v1.IPv4Protocol
	}
	return v1.IPv6Protocol
}

// widestIPv6 is upstream's limit on how much longer a Node's prefix may be than the cluster's.
const widestIPv6 = 16

// pools checks the flags, and returns a pool for each cluster range.
func (f *flags) pools(clusterCIDRs []netip.Prefix) ([]*pool, error) {
	services, err := f.services()
	switch {
	case err != nil:
		return nil, err
	case len(clusterCIDRs) == 0:
		return nil, errors.New("--allocate-node-cidrs needs --cluster-cidr; give the pod range, such as --cluster-cidr=10.244.0.0/16")
	case f.mask != 0 && (len(clusterCIDRs) > 1 || f.maskIPv4 != 0 || f.maskIPv6 != 0):
		return nil, errors.New("--node-cidr-mask-size is for one IP family and stands alone; use --node-cidr-mask-size-ipv4 and --node-cidr-mask-size-ipv6")
	case len(clusterCIDRs) == 1 && clusterCIDRs[0].Addr().Is4() && f.maskIPv6 != 0:
		return nil, errors.New("--node-cidr-mask-size-ipv6 is set, but --cluster-cidr has no IPv6 range; remove the flag")
	case len(clusterCIDRs) == 1 && clusterCIDRs[0].Addr().Is6() && f.maskIPv4 != 0:
		return nil, errors.New("--node-cidr-mask-size-ipv4 is set, but --cluster-cidr has no IPv4 range; remove the flag")
	}
	var pools []*pool
	for _, cidr := range clusterCIDRs {
		bits, longest := cmp.Or(f.mask, f.maskIPv4, 24), 32
		if cidr.Addr().Is6() {
			bits, longest = cmp.Or(f.mask, f.maskIPv6, 64), min(cidr.Bits()+widestIPv6, 128)
		}
		if bits < cidr.Bits() || bits > longest {
			return nil, fmt.Errorf("--cluster-cidr %s cannot be divided into ranges of /%d; set --node-cidr-mask-size, or its form for that family, from %d to %d", cidr, bits, cidr.Bits(), longest)
		}
		pools = append(pools, &pool{whole: cidr, bits: bits, reserved: services})
	}
	return pools, nil
}
