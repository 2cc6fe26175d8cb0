package azure

import (
	"context"
	"net/url"
	"strings"
	"sync"
	"time"

	"github.com/hawser/hawser/internal/snapshot"
)

// readings lets Services share the reading of a path.
type readings[T any] struct {
	read func(ctx context.Context, path string) (T, error)

	mu      sync.Mutex
	sources map[string]*snapshot.Source[T]
}

func newReadings[T any](c *client, read func(context.Context, *client, string, url.Values) (T, error)) *readings[T] {
	return &readings[T]{
		read:    func(ctx context.Context, path string) (T, error) { return read(ctx, c, path, nil) },
		sources: map[string]*snapshot.Source[T]{},
	}
}

func (r *readings[T]) get(ctx context.Context, path string, maxAge time.Duration) (T, error) {
	r.mu.Lock()
	source := r.sources[strings.ToLower(path)]
	if source == nil {
		source = snapshot.New(func(ctx context.Context) (T, error) { return r.read(ctx, path) })
		r.sources[strings.ToLower(path)] = source
	}
	r.mu.Unlock()
	return source.Get(ctx, maxAge)
}
