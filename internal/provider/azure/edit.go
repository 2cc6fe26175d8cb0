package azure

import (
	"context"
	"path"
	"strings"

	"github.com/hawser/hawser/internal/fault"
	"github.com/hawser/hawser/internal/snapshot"
)

// edit reads a resource and, if change says that it has changed it, writes it back.
func edit[P any](ctx context.Context, c *client, id string, change func(*resource[P]) bool) error {
	r, err := get[resource[P]](ctx, c, id, nil)
	switch {
	case err != nil:
		return err
	case r == nil:
		return fault.Errorf(fault.Gone, "%s is gone", id)
	case !change(r):
		return nil
	default:
		return put(ctx, c, *r, false)
	}
}

// bulkEdit is edit for many resources, which it lists rather than reads one by one.
type bulkEdit[P any] struct {
	client *client
	listed *snapshot.Source[map[string]resource[P]]
}

func newBulkEdit[P any](c *client, ids []string) bulkEdit[P] {
	return bulkEdit[P]{c, snapshot.New(func(ctx context.Context) (map[string]resource[P], error) {
		if len(ids) <= few {
			return nil, nil
		}
		return getAll(ctx, c, ids, nil, path.Dir, func(ctx context.Context, collection string) ([]resource[P], error) {
			return list[resource[P]](ctx, c, collection, nil)
		})
	})}
}

// edit trusts the list, which can lag, only for a write that its ETag guards.
func (b bulkEdit[P]) edit(ctx context.Context, id string, change func(*resource[P]) bool) error {
	listed, err := b.listed.Get(ctx, listedAge)
	if err != nil {
		return err
	}
	if r := listed[strings.ToLower(id)]; r.ETag != "" && change(&r) {
		if err := put(ctx, b.client, r, false); !fault.Is(err, fault.Conflict) {
			return err
		}
	}
	return edit(ctx, b.client, id, change)
}
