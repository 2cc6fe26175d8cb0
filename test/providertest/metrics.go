package providertest

import (
	"bytes"
	"net/http/httptest"
	"regexp"
	"strings"
	"testing"

	"k8s.io/component-base/metrics/legacyregistry"
)

// WantSeries fails unless /metrics has a line that each pattern matches whole.
func WantSeries(t *testing.T, patterns ...string) {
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
