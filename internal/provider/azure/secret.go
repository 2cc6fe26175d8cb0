package azure

import (
	"context"
	"fmt"

	"github.com/spf13/pflag"

	"github.com/hawser/hawser/internal/cloud"
	"github.com/hawser/hawser/internal/fault"
	"github.com/hawser/hawser/internal/setting"
)

// secretFlags name the Secret that holds the config when there is no file.
type secretFlags struct {
	enabled              bool
	name, namespace, key string
}

func newSecretFlags() *secretFlags {
	return &secretFlags{namespace: "kube-system", key: "cloud-config"}
}

func (f *secretFlags) register(fs *pflag.FlagSet) {
	fs.BoolVar(&f.enabled, "enable-dynamic-reloading", f.enabled, "Azure: with no --cloud-config, read the config from a Secret. Changes are always reloaded.")
	fs.StringVar(&f.name, "cloud-config-secret-name", f.name, "Azure: the Secret that holds the config.")
	fs.StringVar(&f.namespace, "cloud-config-secret-namespace", f.namespace, "Azure: that Secret's namespace.")
	fs.StringVar(&f.key, "cloud-config-key", f.key, "Azure: the config's key in that Secret.")
}

// file returns --cloud-config or, failing that, the Secret's content.
func (f *secretFlags) file(ctx context.Context, env cloud.Env) (setting.File, error) {
	if env.Config.Name != "" {
		return env.Config, nil
	}
	if !f.enabled || f.name == "" {
		return setting.File{}, fault.Invalidf("there is no Azure config: give --cloud-config, or --enable-dynamic-reloading with --cloud-config-secret-name")
	}
	data, err := env.Cluster.Secret(ctx, f.namespace, f.name)
	if err != nil {
		return setting.File{}, err
	}
	name := fmt.Sprintf("Secret %s/%s", f.namespace, f.name)
	text, ok := data[f.key]
	if !ok {
		return setting.File{}, fault.Invalidf("%s has no key %q; set --cloud-config-key", name, f.key)
	}
	return setting.DecodeBytes(name, text)
}
