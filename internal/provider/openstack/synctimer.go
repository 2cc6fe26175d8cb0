package openstack

import (
	"cmp"
	"context"
	"errors"
	"sync"
	"time"

	"k8s.io/klog/v2"

	"github.com/hawser/hawser/internal/cloud"
	"github.com/hawser/hawser/internal/plan"
)

// operations are upstream's names for the intents. Following the Nodes counts as KeepServing.
var operations = map[cloud.Intent]string{cloud.Ensure: "loadbalancer_ensure", cloud.KeepServing: "loadbalancer_update", cloud.Remove: "loadbalancer_delete"}

// syncTimer times each Service's sync, from its first plan to its last or to an error.
type syncTimer struct {
	// open holds a timedSync for each Service that is between two plans.
	open sync.Map
}

type timedSync struct {
	intent cloud.Intent
	start  time.Time
}

// time counts what propose does, and the steps that it returns, towards the Service's sync.
func (t *syncTimer) time(req cloud.Request, propose func() (*cloud.Proposal, error)) (*cloud.Proposal, error) {
	key, current := cloud.Key(req.Service), timedSync{req.Intent, time.Now()}
	if earlier, ok := t.open.LoadAndDelete(key); ok && earlier.(timedSync).intent == req.Intent {
		current = earlier.(timedSync)
	}
	p, err := propose()
	if err != nil {
		current.record(err)
		return nil, err
	}
	if req.MaxAge > 0 {
		return p, nil // A drift check only looks, and upstream makes none.
	}
	continues := p.Plan.Again || req.Intent == cloud.Remove && !p.Plan.Empty()
	p.Plan = whenApplied(p.Plan, func(err error) {
		if err == nil && continues {
			t.open.Store(key, current)
		} else {
			current.record(err)
		}
	})
	return p, nil
}

func (s timedSync) record(err error) {
	operation := operations[s.intent]
	syncSeconds.WithLabelValues(operation).Observe(time.Since(s.start).Seconds())
	syncs.WithLabelValues(operation).Inc()
	if failures := syncErrors.WithLabelValues(operation); err != nil {
		failures.Inc()
	}
}

// whenApplied returns a plan like p that calls done at its first failure or after its last step.
func whenApplied(p plan.Plan, done func(error)) plan.Plan {
	if p.Empty() {
		done(nil)
	}
	var b builder
	for i, step := range p.Steps {
		watched := b.Update(step.Resource, step.Reason, func(ctx context.Context, _ *client) error {
			// The engine logs the step and names it in an error, so this Apply must do neither.
			err := plan.Apply(klog.NewContext(ctx, klog.Logger{}), plan.Plan{Steps: []plan.Step{step}})
			if err != nil || i == len(p.Steps)-1 {
				done(err)
			}
			return cmp.Or(errors.Unwrap(err), err)
		})
		watched.Verb, watched.Changes, watched.Disruptive = step.Verb, step.Changes, step.Disruptive
	}
	return plan.Plan{Steps: b.Bind(nil).Steps, Kept: p.Kept, Again: p.Again}
}
