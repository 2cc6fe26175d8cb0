package snapshot

import (
	"maps"
	"sync"
	"time"
)

// Memo remembers answers for a while, such as the cloud's refusals, so that it is
// not asked again. The zero value is ready to use.
type Memo[K comparable, V any] struct {
	mu      sync.Mutex
	entries map[K]entry[V]
}

type entry[V any] struct {
	value V
	until time.Time
}

// Put remembers value for life.
func (m *Memo[K, V]) Put(key K, value V, life time.Duration) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.entries == nil {
		m.entries = map[K]entry[V]{}
	}
	now := time.Now()
	maps.DeleteFunc(m.entries, func(_ K, e entry[V]) bool { return !now.Before(e.until) })
	m.entries[key] = entry[V]{value, now.Add(life)}
}

// Get returns the zero value for what was never put, or has expired.
func (m *Memo[K, V]) Get(key K) (value V) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if e := m.entries[key]; time.Now().Before(e.until) {
		value = e.value
	}
	return value
}

// All returns a copy of what has not expired.
func (m *Memo[K, V]) All() map[K]V {
	m.mu.Lock()
	defer m.mu.Unlock()
	all, now := map[K]V{}, time.Now()
	for key, e := range m.entries {
		if now.Before(e.until) {
			all[key] = e.value
		}
	}
	return all
}
