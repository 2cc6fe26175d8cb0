package cloudstack

import (
	"errors"
	"net/url"
	"regexp"
	"strings"

	"github.com/hawser/hawser/internal/cloud"
	"github.com/hawser/hawser/internal/fault"
	"github.com/hawser/hawser/internal/setting"
)

// config is the --cloud-config file.
type config struct {
	endpoint          *url.URL
	apiKey, secretKey string
	skipVerify        bool
	project, region   string
}

var (
	uuidForm = regexp.MustCompile(`^[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}$`)

	projectParser = setting.Checked("UUID", "use the project's ID, which is a UUID, and not its name", uuidForm.MatchString).Lower()

	endpointParser = setting.Parser[*url.URL]{Type: "URL", Parse: func(text string) (*url.URL, error) {
		text, err := setting.URL.Parse(text)
		if err != nil || text == "" {
			return nil, err
		}
		endpoint, err := url.Parse(text)
		if err != nil || endpoint.RawQuery != "" {
			return nil, errors.New(`end the URL at /client/api, with no "?" and no parameters`)
		}
		return endpoint, nil
	}}
)

func (c *config) table() setting.Table {
	return setting.Table{{Name: "Global", Value: setting.Section(setting.Table{
		// A URL can hold a proxy's password.
		{Name: "api-url", Value: setting.Into(&c.endpoint, endpointParser), Secret: true,
			Help: "Required. The management server's API, such as https://cloud.example.com/client/api."},
		{Name: "api-key", Value: setting.Into(&c.apiKey, setting.Trimmed), Secret: true,
			Help: "Required. The API key of a user whose account or project holds the cluster's VMs."},
		{Name: "secret-key", Value: setting.Into(&c.secretKey, setting.Trimmed), Secret: true,
			Help: "Required. That user's secret key."},
		{Name: "ssl-no-verify", Value: setting.Into(&c.skipVerify, setting.Bool), Default: "false",
			Help: "Accepts any certificate from the management server."},
		{Name: "project-id", Value: setting.Into(&c.project, projectParser),
			Help: "The project that holds the cluster's VMs and network, if one does."},
		{Name: "region", Value: setting.Into(&c.region, setting.Trimmed),
			Help: "The Nodes' region label; by default the name of each VM's zone."},
		{Name: "zone", Ignored: "each Node gets the zone of its VM"},
	})}}
}

func readConfig(env cloud.Env) (*config, error) {
	if env.Config.Name == "" {
		return nil, fault.Invalidf("CloudStack needs --cloud-config: a file with api-url, api-key and secret-key under [Global]")
	}
	c := &config{}
	if err := env.ReadConfig(env.Config.INI, c.table()); err != nil {
		return nil, err
	}
	var missing []string
	need := func(key string, given bool) {
		if !given {
			missing = append(missing, key)
		}
	}
	need("api-url", c.endpoint != nil)
	need("api-key", c.apiKey != "")
	need("secret-key", c.secretKey != "")
	if len(missing) > 0 {
		return nil, fault.Invalidf("%s: [Global] needs a value for %s", env.Config.Name, strings.Join(missing, ", "))
	}
	return c, nil
}
