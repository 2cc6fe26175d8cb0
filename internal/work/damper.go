package work

import (
	"context"
	"sync"
	"time"
)

const (
	firstGap = 100 * time.Millisecond
	// calm is how long after a gap has passed a burst counts as over.
	calm = time.Second
)

// Damper spaces out a job that events trigger. A lone event is served at once.
// In a burst the gap grows with the burst's age, so the number of runs is
// logarithmic and the last event waits for a fraction of the whole.
type Damper struct {
	// Longest caps the gap.
	Longest time.Duration
	// AtLeast, if set, gives a longer gap that the last run's cost calls for.
	AtLeast func() time.Duration

	gap  time.Duration
	last time.Time

	mu sync.Mutex
	// lull is the longest that the burst has gone between two events.
	lull    time.Duration
	eventAt time.Time
}

// Note records an event, and is optional. A Damper that is told of events cuts
// a gap short once they seem to have stopped. It is safe for concurrent use.
func (d *Damper) Note() {
	d.mu.Lock()
	defer d.mu.Unlock()
	if !d.eventAt.IsZero() {
		d.lull = max(d.lull, time.Since(d.eventAt))
	}
	d.eventAt = time.Now()
}

// Wait returns when the job may next run. It is for one goroutine at a time.
func (d *Damper) Wait(ctx context.Context) error {
	if d.remaining() <= -calm {
		d.mu.Lock()
		defer d.mu.Unlock()
		d.gap, d.last, d.lull = firstGap, time.Now(), 0
		return ctx.Err()
	}
	// Both ends recede: the last run's cost grows, and events keep coming.
	for wait := d.untilRun(); wait > 0; wait = d.untilRun() {
		if err := Sleep(ctx, wait); err != nil {
			return err
		}
	}
	d.gap, d.last = min(d.gap*13/10, d.Longest), time.Now()
	return ctx.Err()
}

func (d *Damper) remaining() time.Duration {
	gap := d.gap
	if d.AtLeast != nil {
		gap = max(gap, d.AtLeast())
	}
	return time.Until(d.last.Add(gap))
}

// untilRun takes a silence half as long again as any before it for the burst's
// end. Each wrong guess lengthens the lull, so those are logarithmic too.
func (d *Damper) untilRun() time.Duration {
	remaining := d.remaining()
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.eventAt.Before(d.last) {
		return remaining
	}
	return min(remaining, time.Until(d.eventAt.Add(max(d.lull*3/2, firstGap))))
}
