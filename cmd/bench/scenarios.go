package main

import (
	"context"
	"fmt"
	"time"
)

// size scales the scenarios.
type size struct {
	// crowd Nodes join at once, and then ten times as many.
	crowd                                 int
	balancers, replaced, services, routed int
	idle, cutoff                          time.Duration
	// thorough runs every scenario both with and without rate limits.
	thorough bool
}

var sizes = map[string]size{
	"quick": {crowd: 50, balancers: 20, replaced: 6, services: 10, routed: 45, idle: 6 * time.Second, cutoff: 15 * time.Second},
	"full":  {crowd: 500, balancers: 100, replaced: 100, services: 50, routed: 450, idle: 5 * time.Minute, cutoff: 5 * time.Minute, thorough: true},
}

const (
	// standing is how many Nodes a cluster has where that is not the point.
	standing = 20
	// replacementGap is the time between one Node's replacement and the next.
	replacementGap = time.Second
)

type scenario struct {
	key, title string
	run        func(context.Context, *trial) error
	// busy scenarios are bound by CPU. joins ones have a bare client to compare with.
	busy, joins, routes bool
	// creates ones make balancers, and so mostly wait under rate limits.
	creates bool
	// aboutLimits scenarios run under rate limits even in the quick size.
	aboutLimits bool
	// growth scenarios exist only to compare Hawser with itself.
	growth bool
}

func (s scenario) admits(e entry, size size) bool {
	switch {
	case e.who == bare:
		return s.joins && !e.limited
	case s.growth:
		return e.who == hawser && !e.limited
	case s.key == "idle":
		return e.limited // Limits change nothing for a controller that stays within them.
	default:
		return size.thorough || e.limited == s.aboutLimits
	}
}

func scenarios(z size) []scenario {
	return []scenario{
		{key: "join", title: fmt.Sprintf("%d Nodes join at once", z.crowd), run: joinAtOnce(z.crowd), busy: true, joins: true},
		{key: "join x10", title: fmt.Sprintf("%d Nodes join at once", 10*z.crowd), run: joinAtOnce(10 * z.crowd), busy: true, joins: true},
		{key: "one", title: "One Node joins an idle cluster", run: oneJoins, busy: true},
		{key: "backend", title: fmt.Sprintf("One Node joins %d balancers", z.balancers), run: backendJoins, busy: true},
		{key: "replace", title: fmt.Sprintf("%d Nodes replaced behind %d balancers", z.replaced, z.balancers/2), run: replaceAll, aboutLimits: true},
		{key: "classic", title: fmt.Sprintf("%d new classic Services", z.services), run: newServices(z.services, classic), busy: true, creates: true},
		{key: "classic x10", title: fmt.Sprintf("%d new classic Services", 10*z.services), run: newServices(10*z.services, classic), busy: true, growth: true},
		{key: "network", title: fmt.Sprintf("%d new NLB Services", z.services), run: newServices(z.services, network), busy: true, creates: true, aboutLimits: true},
		{key: "routes", title: fmt.Sprintf("Routes for %d Nodes", z.routed), run: routeAll, routes: true},
		{key: "restart", title: "Restart, converged", run: restart(0)},
		{key: "restart busy", title: "Restart, with a new Service waiting", run: restart(1), busy: true},
		{key: "idle", title: fmt.Sprintf("Idle for %s", z.idle), run: idle, routes: true},
	}
}

func joinAtOnce(n int) func(context.Context, *trial) error {
	return func(ctx context.Context, t *trial) error {
		if err := t.arrange(ctx, 1, 0); err != nil {
			return err
		}
		kubelets := t.launch(n)
		return t.measure(ctx, func() error { return t.register(ctx, kubelets...) })
	}
}

// oneJoins reports the median of several joins.
func oneJoins(ctx context.Context, t *trial) error {
	if err := t.arrange(ctx, standing, 0); err != nil {
		return err
	}
	var each results
	for range 3 {
		k := t.launch(1)
		if err := t.measure(ctx, func() error { return t.register(ctx, k...) }); err != nil {
			return err
		}
		each = append(each, t.result)
	}
	t.result = each.median()
	return nil
}

func backendJoins(ctx context.Context, t *trial) error {
	if err := t.arrange(ctx, standing, t.size.balancers); err != nil {
		return err
	}
	k := t.launch(1)
	return t.measure(ctx, func() error { return t.register(ctx, k...) })
}

// replaceAll times only what follows the last change.
func replaceAll(ctx context.Context, t *trial) error {
	if err := t.arrange(ctx, t.size.replaced, t.size.balancers/2); err != nil {
		return err
	}
	return t.measure(ctx, func() error {
		for _, old := range t.alive() {
			time.Sleep(replacementGap)
			if err := t.register(ctx, t.launch(1)...); err != nil {
				return err
			}
			if err := t.retire(ctx, old); err != nil {
				return err
			}
		}
		t.began = time.Now()
		return nil
	})
}

func newServices(n int, kind balancerKind) func(context.Context, *trial) error {
	return func(ctx context.Context, t *trial) error {
		if err := t.arrange(ctx, standing, 0); err != nil {
			return err
		}
		return t.measure(ctx, func() error { return t.expose(ctx, n, kind) })
	}
}

func routeAll(ctx context.Context, t *trial) error {
	t.routes = false
	if err := t.build(ctx, t.size.routed, 0); err != nil {
		return err
	}
	t.controller.Kill()
	t.routes, t.controller = true, nil
	return t.measure(ctx, func() error { return t.start(t.who) })
}

func restart(waiting int) func(context.Context, *trial) error {
	return func(ctx context.Context, t *trial) error {
		if err := t.build(ctx, t.size.crowd, t.size.balancers*2/5); err != nil {
			return err
		}
		t.controller.Kill()
		t.controller = nil
		if err := t.expose(ctx, waiting, classic); err != nil {
			return err
		}
		t.untilQuiet, t.onlyTime = waiting == 0, waiting > 0
		return t.measure(ctx, func() error { return t.start(t.who) })
	}
}

func idle(ctx context.Context, t *trial) error {
	if err := t.arrange(ctx, t.size.replaced, t.size.balancers/2); err != nil {
		return err
	}
	t.onlyTime = true
	return t.measure(ctx, func() error { return sleep(ctx, t.size.idle) })
}

func sleep(ctx context.Context, d time.Duration) error {
	select {
	case <-time.After(d):
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}
