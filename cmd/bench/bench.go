package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"regexp"
	"slices"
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
	all, errs := make(results, len(entries)), make([]error, len(entries))
	for _, alone := range []bool{true, false} {
		var group errgroup.Group
		if group.SetLimit(lanes); alone {
			group.SetLimit(1)
		}
		for i, e := range entries {
			if e.alone() == alone {
				group.Go(func() error {
					all[i], errs[i] = b.runRepeatedly(ctx, e)
					return nil
				})
			}
		}
		_ = group.Wait() // Each failure is in errs.
	}
	return slices.DeleteFunc(all, func(r result) bool { return r.elapsed == 0 }), errors.Join(errs...)
}

func (b *bench) runRepeatedly(ctx context.Context, e entry) (result, error) {
	var runs results
	for len(runs) == 0 || len(runs) < b.repeats && e.alone() && !e.limited {
		r, err := b.runOne(ctx, e)
		if err != nil {
			return r, err
		}
		runs = append(runs, r)
	}
	return runs.median(), nil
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
