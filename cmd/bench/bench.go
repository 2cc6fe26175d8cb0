package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"regexp"
	"time"

	"golang.org/x/sync/errgroup"
)

// contestant is what does the work in a run.
type contestant string

const (
	hawser   contestant = "Hawser"
	tuned    contestant = "tuned"
	defaults contestant = "defaults"
	// bare makes Hawser's writes to joining Nodes, with no cloud to ask.
	bare contestant = "bare client"
)

var tuning = []string{
	"--kube-api-qps=500", "--kube-api-burst=1000",
	"--concurrent-service-syncs=10", "--concurrent-node-syncs=50", "--concurrent-node-lifecycle-syncs=50",
}

type bench struct {
	dir, hawser, upstream string
	size                  size
	// repeats is how often a run is made whose time is a matter of CPU.
	repeats int
}

// entry is one scenario, under one set of limits, for one contestant.
type entry struct {
	scenario scenario
	limited  bool
	who      contestant
}

func (e entry) conditions() string {
	if e.limited {
		return "rate limits"
	}
	return "no limits"
}

func (e entry) String() string {
	return fmt.Sprintf("%s, %s, %s", e.scenario.key, e.conditions(), e.who)
}

// alone reports whether its time depends on having the machine to itself.
func (e entry) alone() bool {
	if e.limited {
		return e.scenario.busy && e.who == hawser && !e.scenario.creates
	}
	return e.scenario.busy && e.who != defaults
}

func (b *bench) entries(only *regexp.Regexp) (entries []entry) {
	for _, limited := range []bool{false, true} {
		for _, s := range scenarios(b.size) {
			for _, who := range []contestant{hawser, tuned, defaults, bare} {
				e := entry{s, limited, who}
				if s.admits(e, b.size) && only.MatchString(e.String()) {
					entries = append(entries, e)
				}
			}
		}
	}
	return entries
}

// runAll fails if a run could not be made, or if Hawser did not finish one correctly.
func (b *bench) runAll(ctx context.Context, only *regexp.Regexp, lanes int) (results, error) {
	entries := b.entries(only)
	runs, errs := make([]results, len(entries)), make([]error, len(entries))
	round := func(lanes int, wanted func(entry) bool) {
		var group errgroup.Group
		group.SetLimit(lanes)
		for i, e := range entries {
			if wanted(e) && errs[i] == nil {
				group.Go(func() error {
					var r result
					r, errs[i] = b.runOne(ctx, e)
					runs[i] = append(runs[i], r)
					return nil
				})
			}
		}
		_ = group.Wait() // Each failure is in errs.
	}
	// The contestants take turns, since a machine's speed drifts.
	for n := range b.repeats {
		round(1, func(e entry) bool { return e.alone() && (n == 0 || !e.limited) })
	}
	round(lanes, func(e entry) bool { return !e.alone() })

	var all results
	for i, rs := range runs {
		r := rs.median()
		if errs[i] != nil {
			r = rs[len(rs)-1]
		}
		if r.elapsed > 0 {
			all = append(all, r)
		}
	}
	return all, errors.Join(errs...)
}

func (b *bench) runOne(ctx context.Context, e entry) (result, error) {
	began := time.Now()
	t, err := newTrial(ctx, b, e)
	if err != nil {
		return result{}, fmt.Errorf("%s: %w", e, err)
	}
	err = errors.Join(e.scenario.run(ctx, t), t.close())
	if err == nil && e.who == hawser {
		err = t.result.unfinished
	}
	fmt.Fprintf(os.Stderr, "%-45s %s (%s in all)\n", e, t.result.summary(), time.Since(began).Round(time.Second))
	if err != nil {
		return t.result, fmt.Errorf("%s: %w", e, err)
	}
	return t.result, nil
}
