// Package snapshot lets many jobs share one read of the cloud, or one of its answers.
package snapshot

import (
	"context"
	"sync"
	"time"

	"github.com/hawser/hawser/internal/work"
)

// Source is something read from the cloud. Callers who ask at the same time
// share one read, and must not modify its value.
type Source[T any] struct {
	read func(context.Context) (T, error)
	turn work.Semaphore

	mu sync.Mutex
	// Reads are numbered as they start, since two can start at one instant.
	started, firstValid int
	last                reading[T]
}

type reading[T any] struct {
	number int
	at     time.Time
	value  T
	err    error
}

// New returns a Source that has read nothing yet.
func New[T any](read func(context.Context) (T, error)) *Source[T] {
	return &Source[T]{read: read, turn: make(work.Semaphore, 1), firstValid: 1}
}

// Get returns a value that is younger than maxAge and than the last Invalidate.
// With a maxAge of 0, it comes from a read that starts after this call does.
func (s *Source[T]) Get(ctx context.Context, maxAge time.Duration) (T, error) {
	s.mu.Lock()
	next, last := s.started+1, s.last
	usable := s.recent(maxAge)
	s.mu.Unlock()
	if usable {
		return last.value, nil
	}

	if err := s.turn.Acquire(ctx); err != nil {
		return *new(T), err
	}
	defer s.turn.Release()

	s.mu.Lock()
	last = s.last
	if last.number >= next || s.recent(maxAge) {
		s.mu.Unlock()
		return last.value, last.err
	}
	s.started++
	fresh := reading[T]{number: s.started, at: time.Now()}
	s.mu.Unlock()

	fresh.value, fresh.err = s.read(ctx)
	if ctx.Err() == nil {
		s.mu.Lock()
		s.last = fresh
		s.mu.Unlock()
	}
	return fresh.value, fresh.err
}

func (s *Source[T]) recent(maxAge time.Duration) bool {
	return s.last.err == nil && s.last.number >= s.firstValid && time.Since(s.last.at) < maxAge
}

// Invalidate discards every read that has started. Call it after each attempt
// to write what the Source reads.
func (s *Source[T]) Invalidate() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.firstValid = s.started + 1
}
