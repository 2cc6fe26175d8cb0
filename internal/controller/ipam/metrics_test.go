package ipam_test

import (
	"testing"

	"k8s.io/component-base/metrics/legacyregistry"

	"github.com/hawser/hawser/test/harness"
	"github.com/hawser/hawser/test/providertest"
)

func TestUpstreamsMetrics(t *testing.T) {
	run(t, "10.244.0.0/21", "--service-cluster-ip-range=10.244.0.0/23", func(t *testing.T, c *harness.Cluster) {
		legacyregistry.Reset()
		c.Join("w1", with())
		c.Join("w2", with())
		c.Start()
		c.Settle()
		c.DeleteNode("w1")
		c.Settle()
		const cidrset, whole = "node_ipam_controller_cidrset_", `{clusterCIDR="10.244.0.0/21"} `
		providertest.WantSeries(t,
			// The Services' two blocks count as given out.
			cidrset+"cidrs_allocations_total"+whole+"4", cidrset+"cidrs_releases_total"+whole+"1", cidrset+"usage_cidrs"+whole+"0.375",
			cidrset+"allocation_tries_per_request_count"+whole+"2", cidrset+"allocation_tries_per_request_sum"+whole+"2")
	})
}
