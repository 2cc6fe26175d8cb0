package openstack

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"sync"
	"time"

	"k8s.io/klog/v2"

	"github.com/hawser/hawser/internal/cloud"
	"github.com/hawser/hawser/internal/fault"
	"github.com/hawser/hawser/internal/metrics"
	"github.com/hawser/hawser/internal/plan"
)

// The upstream controller's metrics, kept so that dashboards go on working.
var (
	requestSeconds = metrics.Histogram("openstack_api_request_duration_seconds", "How long OpenStack took to answer.", nil, "request")
	requests       = metrics.Counter("openstack_api_requests_total", "Requests to OpenStack.", "request")
	requestErrors  = metrics.Counter("openstack_api_request_errors_total", "Requests to OpenStack that failed.", "request")

	syncSeconds = metrics.Histogram("cloudprovider_openstack_reconcile_duration_seconds", "How long a sync of a load balancer took.",
		[]float64{0.01, 0.05, 0.1, 0.5, 1, 2.5, 5, 7.5, 10, 12.5, 15, 17.5, 20, 22.5, 25, 27.5, 30, 50, 75, 100, 1000}, "operation")
	syncs      = metrics.Counter("cloudprovider_openstack_reconcile_total", "Syncs of load balancers.", "operation")
	syncErrors = metrics.Counter("cloudprovider_openstack_reconcile_errors_total", "Syncs of load balancers that failed.", "operation")
)

// requestLabels are upstream's names for the actions that it counts.
var requestLabels = map[string]string{
	"ShowServer": "server_get", "ListServers": "server_list", "ShowFlavor": "flavor_get",

	"ListExtensions": "network_extension_list", "ListNetworks": "network_list", "ShowSubnet": "subnet_get", "ListSubnets": "subnet_list",
	"ListPorts": "port_list", "UpdatePort": "port_update",
	"ShowRouter": "router_get", "UpdateRouter": "router_update", "AddExtraRoutes": "router_update", "RemoveExtraRoutes": "router_update",
	"ListFloatingIPs": "floating_ip_list", "CreateFloatingIP": "floating_ip_create",
	"UpdateFloatingIP": "floating_ip_update", "DeleteFloatingIP": "floating_ip_delete",
	"CreateSecurityGroup": "security_group_create", "DeleteSecurityGroup": "security_group_delete",
	"CreateSecurityGroupRule": "security_group_rule_create", "DeleteSecurityGroupRule": "security_group_rule_delete",

	"ListLoadBalancerVersions": "version_list", "ShowLoadBalancer": "loadbalancer_get", "ListLoadBalancers": "loadbalancer_list",
	"CreateLoadBalancer": "loadbalancer_create", "UpdateLoadBalancer": "loadbalancer_update", "DeleteLoadBalancer": "loadbalancer_delete",
	"ListListeners": "loadbalancer_listener_list", "CreateListener": "loadbalancer_listener_create",
	"UpdateListener": "loadbalancer_listener_update", "DeleteListener": "loadbalancer_listener_delete",
	"ListPools": "loadbalancer_pool_list", "CreatePool": "loadbalancer_pool_create",
	"UpdatePool": "loadbalancer_pool_update", "DeletePool": "loadbalancer_pool_delete",
	"ListMembers": "loadbalancer_member_list", "BatchUpdateMembers": "loadbalancer_members_update",
	"ShowHealthMonitor": "loadbalancer_healthmonitor_get", "CreateHealthMonitor": "loadbalancer_healthmonitor_create",
	"UpdateHealthMonitor": "loadbalancer_healthmonitor_update", "DeleteHealthMonitor": "loadbalancer_healthmonitor_delete",
}

func recordRequest(r request, start time.Time, err error) {
	label, counted := requestLabels[r.action]
	if !counted {
		return
	}
	if r.method == http.MethodDelete || r.action == "ShowLoadBalancer" {
		err = fault.Ignore(err, fault.Gone) // That is how a deletion is seen to be done.
	}
	requestSeconds.WithLabelValues(label).Observe(time.Since(start).Seconds())
	requests.WithLabelValues(label).Inc()
	if failures := requestErrors.WithLabelValues(label); err != nil {
		failures.Inc()
	}
}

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
