package gce_test

import (
	"bytes"
	"net/http/httptest"
	"regexp"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"k8s.io/component-base/metrics/legacyregistry"

	"github.com/hawser/hawser/internal/sim"
)

// wantSeries fails unless /metrics has a line that each pattern matches whole.
func wantSeries(t *testing.T, patterns ...string) {
	t.Helper()
	scrape := httptest.NewRecorder()
	legacyregistry.Handler().ServeHTTP(scrape, httptest.NewRequestWithContext(t.Context(), "GET", "/metrics", nil))
	for _, pattern := range patterns {
		if !regexp.MustCompile("(?m)^" + pattern + "$").Match(scrape.Body.Bytes()) {
			name, _, _ := strings.Cut(pattern, "{")
			t.Errorf("no series is %s; there are:\n%s", pattern, bytes.Join(regexp.MustCompile("(?m)^"+name+".*\n").FindAll(scrape.Body.Bytes(), -1), nil))
		}
	}
}

func TestUpstreamsMetrics(t *testing.T) {
	run(t, func(t *testing.T, w *world) {
		legacyregistry.Reset()
		var throttled, failed atomic.Bool
		w.gce.Gate().Intercept(func(call sim.Call) sim.Fault {
			switch {
			case call.Action == "compute.addresses.insert" && !throttled.Swap(true):
				return sim.Throttled
			case call.Action == "compute.healthChecks.insert" && !failed.Swap(true):
				return sim.ServerError
			}
			return sim.NoFault
		})
		w.gce.Gate().SetQuirks(sim.Quirks{Slow: 3 * time.Second})
		w.gce.FailNext("compute.regionBackendServices.insert", 503, "INTERNAL_ERROR", "try again")
		w.up(internal)
		w.serves("web", 1)
		const seconds, failures = "cloudprovider_gce_api_request_duration_seconds", "cloudprovider_gce_api_request_errors"
		wantSeries(t,
			seconds+`_count{region="<n/a>",request="instancegroup_create",version="v1",zone="us-central1-."} 1`,
			seconds+`_count{region="<n/a>",request="instancegroup_list_instances",version="v1",zone="us-central1-."} [1-9]\d*`,
			// A write lasts as long as its operation.
			seconds+`_bucket{region="us-central1",request="forwardingrule_create",version="v1",zone="<n/a>",le="2.5"} 0`,
			seconds+`_bucket{region="us-central1",request="forwardingrule_create",version="v1",zone="<n/a>",le="10"} 1`,
			failures+`{region="us-central1",request="address_reserve",version="v1",zone="<n/a>"} 1`,
			failures+`{region="<n/a>",request="healthcheck_create",version="v1",zone="<n/a>"} 1`,
			failures+`{region="us-central1",request="backendservice_create",version="v1",zone="<n/a>"} 1`,
		)
	})
}
