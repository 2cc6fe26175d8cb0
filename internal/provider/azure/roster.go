package azure

import (
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/hawser/hawser/internal/cloud"
	"github.com/hawser/hawser/internal/plan"
	"github.com/hawser/hawser/internal/slice"
	"github.com/hawser/hawser/internal/snapshot"
)

const (
	// rememberFor is how long a former Node is taken out of pools.
	rememberFor = time.Hour
	// shunFor is how long a machine that Azure refused to add is not tried again.
	shunFor = 15 * time.Minute
)

// roster keeps the newest backends that any Service has brought, so that a slow
// Service cannot take the shared pools back in time.
type roster struct {
	refused snapshot.Memo[string, refusal]

	mu     sync.Mutex
	newest *cloud.Backends
	former map[string]departure
}

type departure struct {
	cloud.Backend
	at time.Time
}

type refusal struct {
	node string
	err  error
}

// members is a roster at one moment.
type members struct {
	// Backends is nil where the Nodes are not known, as in gc.
	*cloud.Backends
	// dismissed are known not to belong. Any other machine in a pool is left
	// there: it may be booting, and need the pool to reach the internet.
	dismissed []cloud.Backend
	// refused is keyed by membership.
	refused map[string]refusal
	// refuse notes that Azure will not add a Node to a pool.
	refuse func(membership, node string, err error)
}

func membership(poolID, configID string) string { return strings.ToLower(poolID + " " + configID) }

func newRoster() *roster {
	return &roster{former: map[string]departure{}}
}

func (r *roster) update(backends *cloud.Backends) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if backends == nil || backends == r.newest || r.newest != nil && backends.Version < r.newest.Version {
		return
	}
	if r.newest != nil {
		for _, node := range r.newest.Nodes {
			r.former[node.Instance.ID] = departure{node, time.Now()}
		}
	}
	for _, node := range backends.Nodes {
		delete(r.former, node.Instance.ID)
	}
	r.newest = backends
}

func (r *roster) members() *members {
	r.mu.Lock()
	defer r.mu.Unlock()
	maps.DeleteFunc(r.former, func(_ string, d departure) bool { return time.Since(d.at) > rememberFor })
	m := &members{Backends: r.newest, refused: r.refused.All(), refuse: r.refuse}
	if r.newest != nil {
		m.dismissed = slices.Clone(r.newest.Excluded)
	}
	for _, d := range r.former {
		m.dismissed = append(m.dismissed, d.Backend)
	}
	return m
}

func (r *roster) refuse(membership, node string, err error) {
	r.refused.Put(membership, refusal{node, err}, shunFor)
}

func (m *members) notices() []plan.Notice {
	var lines []string
	for _, f := range m.refused {
		lines = append(lines, f.node+" ("+f.err.Error()+")")
	}
	if len(lines) == 0 {
		return nil
	}
	return []plan.Notice{{Reason: "NodesRefused", Message: "Azure refused to add these Nodes to a backend pool: " + plan.List(slice.Distinct(lines))}}
}

func isControlPlane(node cloud.Backend) bool {
	_, current := node.Labels["node-role.kubernetes.io/control-plane"]
	_, former := node.Labels["node-role.kubernetes.io/master"]
	return current || former || node.Labels["kubernetes.io/role"] == "master"
}

// joins reports whether a backend is added to pools.
func (c *config) joins(node cloud.Backend) bool {
	if c.basic() {
		return c.primarySet() == "" || inSet(node, c.primarySet())
	}
	return !isControlPlane(node) || !c.excludeControlPlane && !c.poolsByIP()
}
