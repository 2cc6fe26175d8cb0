package azure

import (
	"context"
	"fmt"
	"net/url"
	"path"
	"strings"
	"time"

	"github.com/hawser/hawser/internal/fault"
	"github.com/hawser/hawser/internal/slice"
)

// listedResource is an entry of Resource Manager's own list, the only one with dates.
type listedResource struct {
	ID      string    `json:"id"`
	Created time.Time `json:"createdTime"`
}

// creationTimes is keyed by the IDs of resources. It leaves out what the identity may not list.
func creationTimes[P any](ctx context.Context, c *client, resources []resource[P]) (map[string]time.Time, error) {
	all := slice.Map(resources, func(r resource[P]) string { return r.ID })
	times := map[string]time.Time{}
	for _, ids := range slice.Group(all, func(id string) string { return strings.ToLower(path.Dir(id)) }) {
		query := url.Values{"$filter": {"resourceType eq '" + typeOf(ids[0]) + "'"}, "$expand": {"createdTime"}}
		listed, err := list[listedResource](ctx, c, parentOf(parentOf(ids[0]))+"/resources", query)
		if fault.Is(err, fault.Denied) {
			continue
		}
		if err != nil {
			return nil, fmt.Errorf("reading the ages in resource group %s: %w", groupOf(ids[0]), err)
		}
		for _, id := range ids {
			times[id] = time.Now() // The list shows a new resource late.
			if r := slice.Find(listed, func(r listedResource) bool { return strings.EqualFold(r.ID, id) }); r != nil {
				times[id] = r.Created
			}
		}
	}
	return times, nil
}
