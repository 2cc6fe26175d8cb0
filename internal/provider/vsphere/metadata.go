package vsphere

import (
	"compress/gzip"
	"encoding/base64"
	"errors"
	"net/netip"
	"slices"
	"strings"

	"github.com/hawser/hawser/internal/setting"
	"github.com/hawser/hawser/internal/slice"
)

// staticFirst moves to the front, in their order, the addresses that
// cloud-init's metadata assigns, so that a floating one is not taken for them.
func staticFirst(all []candidate, metadata string) error {
	static, err := staticAddresses(metadata)
	rank := func(c candidate) int {
		if i := slices.Index(static, c.ip); i >= 0 {
			return i
		}
		return len(static)
	}
	slices.SortStableFunc(all, func(a, b candidate) int { return rank(a) - rank(b) })
	return err
}

func staticAddresses(metadata string) (static []netip.Addr, _ error) {
	root, err := decodeYAML(metadata, false)
	if err != nil {
		return nil, err
	}
	network := child(root, "network")
	switch encoding := child(root, "network.encoding").Value; encoding {
	case "base64", "b64", "gzip+base64", "gz+b64":
		if network, err = decodeYAML(network.Value, strings.HasPrefix(encoding, "gz")); err != nil {
			return nil, err
		}
	}
	for _, device := range child(network, "ethernets").Children {
		for _, address := range child(device, "addresses").Children {
			text, _, _ := strings.Cut(address.Value, "/")
			if ip, err := netip.ParseAddr(text); err == nil {
				static = append(static, ip)
			}
		}
	}
	return static, nil
}

// decodeYAML's error quotes nothing, since metadata may hold secrets.
func decodeYAML(encoded string, zipped bool) (root setting.Entry, err error) {
	var file setting.File
	r := base64.NewDecoder(base64.StdEncoding, strings.NewReader(strings.TrimSpace(encoded)))
	if zipped {
		r, err = gzip.NewReader(r)
	}
	if err == nil {
		file, err = setting.Decode("", r, setting.MaxFileSize)
	}
	if err == nil {
		root, err = file.YAML()
	}
	if err != nil {
		return root, errors.New("it must be at most 1 MiB of YAML or JSON, encoded as it declares")
	}
	return root, nil
}

func child(parent setting.Entry, key string) setting.Entry {
	return slice.First(parent.Children, func(e setting.Entry) bool { return e.Key == key })
}
