package azure

import (
	"context"
	"fmt"
	"net/url"
	"path"
	"slices"
	"strings"

	"github.com/hawser/hawser/internal/fault"
	"github.com/hawser/hawser/internal/slice"
)

// few is how many resources are read one by one rather than listed.
const few = 3

// getAll reads resources by ID, and keys them by that in lower case. Where more
// than a few are in one collection it lists that first. A list can lag, so
// whatever it lacks is still asked for.
func getAll[P any](ctx context.Context, c *client, ids []string, query url.Values,
	collectionOf func(id string) string, listAll func(context.Context, string) ([]resource[P], error),
) (map[string]resource[P], error) {
	found := map[string]resource[P]{}
	for collection, wanted := range slice.Group(slice.Distinct(ids), func(id string) string { return strings.ToLower(collectionOf(id)) }) {
		listed := map[string]*resource[P]{}
		if len(wanted) > few {
			all, err := listAll(ctx, collectionOf(wanted[0]))
			if fault.Ignore(err, fault.Gone) != nil {
				return nil, fmt.Errorf("listing %s: %w", collection, err)
			}
			for i := range all {
				listed[strings.ToLower(all[i].ID)] = &all[i]
			}
		}
		for _, id := range wanted {
			r := listed[strings.ToLower(id)]
			if r == nil {
				var err error
				if r, err = get[resource[P]](ctx, c, id, query); err != nil {
					return nil, fmt.Errorf("reading %s: %w", id, err)
				}
			}
			if r != nil {
				found[strings.ToLower(id)] = *r
			}
		}
	}
	return found, nil
}

// getByID is getAll for what needs no query. A uniform scale set has lists of
// its own for interfaces and public IPs.
func getByID[P any](ctx context.Context, c *client, ids []string) (map[string]resource[P], error) {
	collectionOf := func(id string) string {
		const setSegments = 9
		if parts := strings.Split(id, "/"); isUniform(id) && len(parts) > setSegments {
			return strings.Join(parts[:setSegments], "/") + "/" + path.Base(path.Dir(id))
		}
		return path.Dir(id)
	}
	return getAll(ctx, c, ids, nil, collectionOf, func(ctx context.Context, collection string) ([]resource[P], error) {
		return list[resource[P]](ctx, c, collection, nil)
	})
}

// alsoGet adds to a list those of ids that it lacks and that exist: a list
// shows a new resource late, and covers one resource group.
func alsoGet[P any](ctx context.Context, c *client, listed []resource[P], ids []string) ([]resource[P], error) {
	listed = slices.Clip(listed)
	for i, id := range ids {
		if withID(listed, id) != nil || containsFold(ids[:i], id) {
			continue
		}
		r, err := get[resource[P]](ctx, c, id, nil)
		if err != nil {
			return nil, fmt.Errorf("reading %s: %w", id, err)
		}
		if r != nil {
			listed = append(listed, *r)
		}
	}
	return listed, nil
}
