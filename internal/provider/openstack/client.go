package openstack

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"net/url"
	"regexp"
	"sync"
	"time"

	"github.com/gophercloud/gophercloud/v2"
	sdk "github.com/gophercloud/gophercloud/v2/openstack"
	"github.com/gophercloud/gophercloud/v2/openstack/identity/v3/tokens"

	"github.com/hawser/hawser/internal/cloud"
	"github.com/hawser/hawser/internal/fault"
	"github.com/hawser/hawser/internal/pace"
	"github.com/hawser/hawser/internal/snapshot"
	"github.com/hawser/hawser/internal/version"
)

const (
	// featureAge is how long an upgrade of the cloud may go unnoticed.
	featureAge = time.Hour
	// renewEarly keeps a token from expiring while Octavia is using it on our behalf.
	renewEarly = 2 * time.Minute
)

// client is one project in one region.
type client struct {
	config *config
	// project is empty if the token is not scoped to one.
	project string
	// All but nova and neutron are nil if the catalog lacks them.
	nova, neutron, octavia, cinder, barbican *service

	// These are read when first needed, so that Nodes do not wait on Octavia.
	extensions   *snapshot.Source[map[string]bool]
	octaviaMinor *snapshot.Source[int]

	// turns holds a work.Semaphore for each balancer's ID.
	turns sync.Map
	// redone holds the redoKey of each part that was lately written because it was in ERROR.
	redone snapshot.Memo[string, bool]
}

// versionSuffix is in some catalogs' endpoints and not in others'.
var versionSuffix = regexp.MustCompile(`v\d(\.\d)?/$`)

func connect(ctx context.Context, env cloud.Env, cfg *config) (*client, error) {
	session, err := login(ctx, env, cfg)
	if err != nil {
		return nil, err
	}
	// With a root, the endpoint's own version gives way to it.
	locate := func(root string, types ...string) *service {
		endpoint, err := session.EndpointLocator(gophercloud.EndpointOpts{
			Type: types[0], Aliases: types[1:], Region: cfg.region, Availability: gophercloud.Availability(cmp.Or(cfg.endpointType, "public")),
		})
		if err != nil {
			return nil
		}
		if root != "" {
			endpoint = versionSuffix.ReplaceAllString(endpoint, "")
		}
		return &service{session: session, calls: env.Calls, timeout: cfg.timeout, endpoint: endpoint, root: root}
	}
	c := &client{
		config: cfg, nova: locate("", "compute"), neutron: locate("v2.0/", "network"), octavia: locate("v2.0/lbaas/", "load-balancer"),
		cinder: locate("", "volumev3", "block-storage"), barbican: locate("v1/", "key-manager"),
	}
	if c.nova == nil || c.neutron == nil {
		return nil, fault.Invalidf("the catalog has no %s compute and network endpoints in region %q; check region, os-endpoint-type and the project in %s",
			cmp.Or(cfg.endpointType, "public"), cfg.region, env.Config.Name)
	}
	c.nova.goneKey = "itemNotFound"
	if scoped, ok := session.GetAuthResult().(interface {
		ExtractProject() (*tokens.Project, error)
	}); ok {
		if project, err := scoped.ExtractProject(); err == nil && project != nil {
			c.project = project.ID
		}
	}
	c.extensions, c.octaviaMinor = snapshot.New(c.readExtensions), snapshot.New(c.readOctaviaMinor)
	return c, nil
}

func login(ctx context.Context, env cloud.Env, cfg *config) (*gophercloud.ProviderClient, error) {
	settings, err := cfg.tlsConfig(env)
	if err != nil {
		return nil, err
	}
	session, err := sdk.NewClient(cfg.authURL)
	if err != nil {
		return nil, fault.Invalidf("auth-url: %w", err)
	}
	session.HTTPClient = http.Client{Transport: env.Transport(settings)}
	session.ReauthBeforeTokenExpiration = renewEarly
	session.UserAgent.Prepend("hawser/" + version.String())
	err = env.Calls.Do(ctx, pace.Call{Action: "CreateToken", Timeout: cfg.timeout}, func(ctx context.Context) error {
		return classifyLogin(sdk.AuthenticateV3(ctx, session, cfg.authOptions(), gophercloud.EndpointOpts{}))
	})
	if err != nil {
		return nil, fmt.Errorf("logging in to %s: %w", cfg.authURL, err)
	}
	return session, nil
}

// inProject is a filter of keys and values. It keeps an administrator's lists,
// which span the cloud, to the project.
func (c *client) inProject(pairs ...string) url.Values {
	query := where(pairs...)
	if c.project != "" {
		query.Set("project_id", c.project)
	}
	return query
}

func (c *client) readExtensions(ctx context.Context) (map[string]bool, error) {
	type extension struct {
		Alias string `json:"alias"`
	}
	found, err := collection[extension]{c.neutron, "Extension", "extension", "extensions"}.list(ctx, nil)
	aliases := map[string]bool{}
	for _, e := range found {
		aliases[e.Alias] = true
	}
	return aliases, err
}

// readOctaviaMinor returns N in Octavia's newest API version, 2.N.
func (c *client) readOctaviaMinor(ctx context.Context) (int, error) {
	root := *c.octavia
	root.root = ""
	versions, err := collection[reference]{&root, "LoadBalancerVersion", "version", ""}.list(ctx, nil)
	newest := 0
	for _, v := range versions {
		var minor int
		if _, err := fmt.Sscanf(v.ID, "v2.%d", &minor); err == nil {
			newest = max(newest, minor)
		}
	}
	return newest, err
}
