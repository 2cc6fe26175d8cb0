package gce

import (
	"fmt"
	"strings"

	"github.com/hawser/hawser/internal/fault"
)

// scopes tracks the zones that an aggregated list could not read.
type scopes struct {
	region string
	missed []string
}

// covers reports whether a key such as "zones/us-central1-b" is in the region.
func (s *scopes) covers(scope string) bool {
	return nameOf(scope) == s.region || regionOf(nameOf(scope)) == s.region
}

func (s *scopes) unreachable(names ...string) {
	for _, name := range names {
		if s.covers(name) {
			s.missed = append(s.missed, nameOf(name))
		}
	}
}

// complete adds to a list's own error that of a list with holes.
func (s *scopes) complete(what string, err error) error {
	if err == nil && len(s.missed) > 0 {
		err = fault.Errorf(fault.Unknown, "%s cannot be reached", strings.Join(s.missed, ", "))
	}
	if err != nil {
		return fmt.Errorf("listing %s in %s: %w", what, s.region, err)
	}
	return nil
}
