package gcesim

import (
	"cmp"
	"fmt"
	"net/netip"
	"net/url"
	"path"
	"strings"
	"sync"
	"time"

	"github.com/hawser/hawser/internal/sim"
)

// The projects and places that exist from the start.
const (
	// Project holds the machines and balancers.
	Project = "hawser-sim"
	// ProjectNumber may stand for Project in any path.
	ProjectNumber = "100000000001"
	// HostProject holds shared networks.
	HostProject = "hawser-host"
	// Region has the zones a, b and c. The controller runs in LocalZone.
	Region    = "us-central1"
	LocalZone = Region + "-a"
	// OtherRegion has the zones b, c and d, and no machine unless asked.
	OtherRegion = "europe-west1"
)

var zonesOf = map[string][]string{
	Region:      {Region + "-a", Region + "-b", Region + "-c"},
	OtherRegion: {OtherRegion + "-b", OtherRegion + "-c", OtherRegion + "-d"},
}

var projectNumbers = map[string]string{Project: ProjectNumber, HostProject: "100000000002"}

// Cloud is a simulated Google Cloud account.
type Cloud struct {
	gate sim.Gate
	// endpoints does not change after New, so it is read without the lock.
	endpoints map[string]endpoint

	mu     sync.Mutex
	serial uint64

	zones           *table[*zone]
	regions         *table[*region]
	networks        *table[*network]
	subnets         *table[*subnetwork]
	instances       *table[*instance]
	disks           *table[*disk]
	addresses       *table[*address]
	firewalls       *table[*firewall]
	legacyChecks    *table[*httpHealthCheck]
	checks          *table[*healthCheck]
	pools           *table[*targetPool]
	rules           *table[*forwardingRule]
	groups          *table[*instanceGroup]
	backendServices *table[*backendService]
	routes          *table[*route]
	operations      *table[*operation]
	gkeClusters     []gkeCluster

	// network is where new clusters go, and clusterNetworks where each one went.
	network         *network
	clusterNetworks map[string]*network
	machines        map[string]*instance
	ips             ipBook

	pending  []*operation
	requests map[requestKey]*operation
	failures map[string][]*apiError
	quotas   map[string]int
	tokens   map[string]time.Time
	denied   []string
	readOnly bool
}

var (
	_ sim.Cloud       = (*Cloud)(nil)
	_ sim.Balancing   = (*Cloud)(nil)
	_ sim.Routing     = (*Cloud)(nil)
	_ sim.Neighbourly = (*Cloud)(nil)
)

// New returns an account with one custom-mode network, "kubernetes", whose
// subnet "kubernetes-nodes" is 10.0.0.0/16.
func New() *Cloud {
	c := &Cloud{
		endpoints:       map[string]endpoint{},
		clusterNetworks: map[string]*network{},
		machines:        map[string]*instance{},
		ips:             newIPBook(),
		requests:        map[requestKey]*operation{},
		failures:        map[string][]*apiError{},
		quotas:          map[string]int{},
		tokens:          map[string]time.Time{},
	}
	c.servePlaces()
	c.serveNetworks()
	c.serveInstances()
	c.serveDisks()
	c.serveAddresses()
	c.serveFirewalls()
	c.serveHealthChecks()
	c.serveTargetPools()
	c.serveForwardingRules()
	c.serveInstanceGroups()
	c.serveBackendServices()
	c.serveRoutes()
	c.serveOperations()
	c.UseNetwork(Network{Name: "kubernetes"})
	return c
}

// Gate implements sim.Cloud.
func (c *Cloud) Gate() *sim.Gate { return &c.gate }

// lock takes the lock, finishes the operations that are due, and returns what
// releases the lock.
func (c *Cloud) lock() (unlock func()) {
	c.mu.Lock()
	c.settle()
	return c.mu.Unlock
}

// NodeTag is the network tag of a cluster's machines.
func NodeTag(cluster string) string { return cluster + "-node" }

// Setup implements sim.Cloud. The controller logs in through the metadata
// server, which clients reach by plain HTTP at the Site's host.
func (c *Cloud) Setup(site sim.Site) sim.Setup {
	defer c.lock()()
	home := c.networkOf(site.Cluster)
	c.allowInternalTraffic(site.Cluster, home)

	var config strings.Builder
	set := func(key, value string) { fmt.Fprintf(&config, "%s = %s\n", key, value) }
	config.WriteString("[global]\n")
	set("project-id", Project)
	set("local-zone", LocalZone)
	set("multizone", "true")
	if home.project() != Project {
		set("network-project-id", home.project())
	}
	set("network-name", home.Name)
	if !home.legacy() && !home.AutoCreateSubnetworks {
		set("subnetwork-name", path.Base(home.Subnetworks[0]))
	}
	set("node-tags", NodeTag(site.Cluster))
	set("api-endpoint", site.URL+computePrefix)
	set("container-api-endpoint", site.URL+"/")

	host := must(url.Parse(site.URL)).Host
	return sim.Setup{
		Config: config.String(),
		Env:    []string{"GCE_METADATA_HOST=" + host, "GOOGLE_APPLICATION_CREDENTIALS="},
	}
}

func (c *Cloud) networkOf(cluster string) *network {
	c.clusterNetworks[cluster] = cmp.Or(c.clusterNetworks[cluster], c.network)
	return c.clusterNetworks[cluster]
}

// podRange is where tests put pods.
var podRange = netip.MustParsePrefix("10.244.0.0/15")

// allowInternalTraffic adds the installer's rule between nodes and pods.
func (c *Cloud) allowInternalTraffic(cluster string, home *network) {
	name := cluster + "-internal"
	if c.firewalls.byPath[globalScope(home.project())+"/firewalls/"+name] != nil {
		return
	}
	c.firewalls.create(globalScope(home.project()), &firewall{
		meta:         meta{Name: name},
		Network:      home.SelfLink,
		SourceRanges: []string{podRange.String()},
		SourceTags:   []string{NodeTag(cluster)},
		TargetTags:   []string{NodeTag(cluster)},
		Allowed:      []portRule{{IPProtocol: "all"}},
	})
}

// must is for what only a mistake in a test or in the simulator can make fail.
func must[T any](value T, err error) T {
	if err != nil {
		panic(fmt.Errorf("gcesim: %w", err))
	}
	return value
}
