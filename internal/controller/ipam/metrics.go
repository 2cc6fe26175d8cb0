package ipam

import (
	"math"
	"net/netip"
	"slices"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/hawser/hawser/internal/metrics"
)

const rangeLabel = "clusterCIDR"

// The metrics of upstream's range allocator, kept so that dashboards go on working.
var (
	allocations = metrics.Counter("node_ipam_controller_cidrset_cidrs_allocations_total", "Blocks that were given out, or found in use.", rangeLabel)
	releases    = metrics.Counter("node_ipam_controller_cidrset_cidrs_releases_total", "Blocks that were freed.", rangeLabel)
	usage       = metrics.Gauge("node_ipam_controller_cidrset_usage_cidrs", "The share of blocks in use, from 0 to 1.", rangeLabel)
	tries       = metrics.Histogram("node_ipam_controller_cidrset_allocation_tries_per_request",
		"Blocks in use that were passed over to find a free one.", []float64{1, 5, 25, 125, 625}, rangeLabel)
)

// record publishes what has changed since it was last called.
func (p *pool) record() {
	label, inUse := p.whole.String(), p.inUse()
	allocations.WithLabelValues(label).Add(p.blocksIn(inUse.Difference(p.recorded)))
	releases.WithLabelValues(label).Add(p.blocksIn(p.recorded.Difference(inUse)))
	usage.WithLabelValues(label).Set(p.blocksIn(inUse) / p.blocksIn(sets.New(p.whole)))
	for _, passed := range p.passedOver {
		tries.WithLabelValues(label).Observe(float64(passed))
	}
	p.recorded, p.passedOver = inUse, nil
}

// inUse returns the ranges in use, without those that lie inside another.
func (p *pool) inUse() sets.Set[netip.Prefix] {
	ranges := sets.KeySet(p.taken).Insert(p.wide...)
	for cidr := range ranges {
		covers := func(wide netip.Prefix) bool { return wide.Bits() < cidr.Bits() && wide.Overlaps(cidr) }
		if !p.whole.Overlaps(cidr) || slices.ContainsFunc(p.wide, covers) {
			ranges.Delete(cidr)
		}
	}
	return ranges
}

func (p *pool) blocksIn(ranges sets.Set[netip.Prefix]) (blocks float64) {
	for cidr := range ranges {
		blocks += math.Ldexp(1, p.bits-max(cidr.Bits(), p.whole.Bits()))
	}
	return blocks
}
