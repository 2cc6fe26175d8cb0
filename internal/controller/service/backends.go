package service

import (
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	v1 "k8s.io/api/core/v1"

	"github.com/hawser/hawser/internal/cloud"
	"github.com/hawser/hawser/internal/inventory"
	"github.com/hawser/hawser/internal/kube"
	"github.com/hawser/hawser/internal/plan"
)

const autoscalerTaint = "ToBeDeletedByClusterAutoscaler"

// roster is the backends at one moment. It is never modified.
type roster struct {
	*cloud.Backends
	// epoch grows when the cloud may have dropped a member by itself, as it
	// does when a VM is recreated. What was last seen is then no guide.
	epoch   int
	notices []plan.Notice
	// outdatedAt is when the Nodes first differed from it. It is set before the
	// next roster is published.
	outdatedAt time.Time
}

// Absence returns why a Node is not a backend, or "" if it is one.
func Absence(record inventory.Record, rules cloud.NodeRules) string {
	why, _ := absence(record, rules)
	return why
}

// absence also says whether the Node should be a backend but cannot be resolved.
func absence(record inventory.Record, rules cloud.NodeRules) (why string, unresolved bool) {
	node := record.Node
	if value, labelled := node.Labels[v1.LabelNodeExcludeBalancers]; labelled {
		if exclude, err := strconv.ParseBool(value); exclude || err != nil {
			return "it has the label " + v1.LabelNodeExcludeBalancers, false
		}
	}
	switch {
	case record.Standing == inventory.Foreign || record.Standing == inventory.Unmanaged:
		return record.Detail, false
	case node.DeletionTimestamp != nil:
		return "it is being deleted", false
	case kube.HasTaint(node, autoscalerTaint):
		return "the cluster autoscaler is removing it", false
	case rules.Excluded != nil && rules.Excluded(node) != "":
		return rules.Excluded(node), false
	case record.Standing == inventory.Pending:
		return "its instance has not been read", true
	case record.Standing != inventory.Found:
		return record.Detail, true
	case !record.Alive():
		return "its instance is terminated", false
	case !record.Instance.Member:
		return "its instance " + record.Instance.ID + " is not one of the cluster's", true
	default:
		return "", false
	}
}

// enlist turns the inventory into a roster with no version yet.
func enlist(records []inventory.Record, rules cloud.NodeRules) *roster {
	b := &cloud.Backends{Doubtful: map[string]bool{}}
	enlisted := make(map[string]bool, len(records))
	var leftOut []string
	for _, record := range records {
		why, unresolved := absence(record, rules)
		if why == "" && !enlisted[record.Instance.ID] {
			enlisted[record.Instance.ID] = true // A stale Node may share its instance with a live one.
			b.Nodes = append(b.Nodes, record.Backend())
		}
		if why != "" && !unresolved && record.Alive() {
			b.Excluded = append(b.Excluded, record.Backend())
		}
		if !unresolved {
			continue
		}
		b.Doubtful[strings.ToLower(record.Node.Name)] = true
		b.Doubtful[strings.ToLower(record.ID)] = true
		for _, address := range record.Node.Status.Addresses {
			b.Doubtful[strings.ToLower(address.Address)] = true
		}
		// With no ID and no answer, any member might be this Node.
		b.Partial = b.Partial || record.Standing == inventory.Pending && record.ID == "" && record.Err != nil && !kube.Uninitialized(record.Node)
		if record.Standing != inventory.Pending || record.Err != nil {
			leftOut = append(leftOut, fmt.Sprintf("%s (%s)", record.Node.Name, why))
		}
	}
	b.Partial = b.Partial || len(b.Nodes) == 0 && len(b.Doubtful) > 0
	delete(b.Doubtful, "")

	r := &roster{Backends: b}
	if len(leftOut) > 0 {
		r.notices = append(r.notices, plan.Notice{Reason: "UnresolvedNodes", Message: "Nodes left out of the load balancer: " + plan.List(leftOut)})
	}
	if len(b.Nodes) == 0 {
		r.notices = append(r.notices, plan.Notice{Reason: "UnAvailableLoadBalancer", Message: "No Node can be a backend"})
	}
	return r
}

// same ignores a Node that has only just appeared, which no pool can hold yet.
func (r *roster) same(newer *roster) bool {
	for key := range r.Doubtful {
		if !newer.Doubtful[key] {
			return false
		}
	}
	return r.Partial == newer.Partial && slices.Equal(r.notices, newer.notices) &&
		slices.EqualFunc(r.Nodes, newer.Nodes, func(a, b cloud.Backend) bool {
			return a.Name == b.Name && a.Instance == b.Instance && slices.Equal(a.Addresses, b.Addresses) && maps.Equal(a.Labels, b.Labels)
		})
}

// forgetAfter outlasts the time that a Service may lag behind the roster.
const forgetAfter = time.Hour

// history remembers how each instance was when it was last a backend.
type history map[string]sighting

type sighting struct {
	incarnation string
	running     bool
	at          time.Time
}

// reborn records the roster, and reports whether any instance has come back
// from being stopped, unseen or recreated.
func (h history) reborn(r *roster) bool {
	reborn, now := false, time.Now()
	for id, before := range h {
		if r.Doubtful[strings.ToLower(id)] {
			h[id] = sighting{incarnation: before.incarnation, at: now}
		}
	}
	for _, node := range r.Nodes {
		current := sighting{node.Instance.Incarnation, node.Instance.State == cloud.Running, now}
		if before, known := h[node.Instance.ID]; known {
			reborn = reborn || before.incarnation != current.incarnation || !before.running && current.running
		}
		h[node.Instance.ID] = current
	}
	maps.DeleteFunc(h, func(_ string, s sighting) bool { return now.Sub(s.at) > forgetAfter })
	return reborn
}
