package ovirt

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"

	"github.com/hawser/hawser/internal/cloud"
)

// The engine's objects. A list is keyed by the singular, and is {} when empty.
type (
	vmList struct {
		VMs []vm `json:"vm"`
	}
	vm struct {
		named
		Status  string `json:"status"`
		FQDN    string `json:"fqdn"`
		Cluster named  `json:"cluster"`
		NICs    struct {
			NICs []nic `json:"nic"`
		} `json:"nics"`
		Reported deviceList `json:"reported_devices"`
	}
	nic struct {
		Name string `json:"name"`
		MAC  mac    `json:"mac"`
		// Reported is filled in only by engines before 4.4.2.
		Reported deviceList `json:"reported_devices"`
	}
	mac struct {
		Address string `json:"address"`
	}
	deviceList struct {
		Devices []device `json:"reported_device"`
	}
	device struct {
		MAC mac `json:"mac"`
		IPs struct {
			IPs []struct {
				Address string `json:"address"`
			} `json:"ip"`
		} `json:"ips"`
	}
	named struct {
		ID   string `json:"id"`
		Name string `json:"name"`
	}
)

func (v vm) state() cloud.State {
	switch v.Status {
	case "up", "powering_up", "wait_for_launch", "restoring_state", "migrating", "reboot_in_progress":
		return cloud.Running
	// The engine pauses a VM while its storage is away, and resumes it by itself.
	case "powering_down", "saving_state", "paused":
		return cloud.Stopping
	case "down", "suspended", "image_locked":
		return cloud.Stopped
	default:
		// Such as unknown and not_responding: the engine has lost touch with the host.
		return cloud.Unknown
	}
}

func (v vm) names() []string {
	return slices.Compact(slices.DeleteFunc([]string{v.FQDN, v.Name}, func(name string) bool { return name == "" }))
}

// devicesOf returns the guest's devices that have a NIC's MAC address, which
// leaves out CNI bridges and tunnels.
func (v vm) devicesOf(n nic) []device {
	return slices.DeleteFunc(slices.Concat(n.Reported.Devices, v.Reported.Devices), func(d device) bool {
		return d.MAC.Address == "" || !strings.EqualFold(d.MAC.Address, n.MAC.Address)
	})
}

// ips puts IPv4 first, and then goes by NIC. IPv6 addresses are sorted, as the
// order in which they are reported varies.
func (v vm) ips() []netip.Addr {
	nics := slices.Clone(v.NICs.NICs)
	// By length first, so that nic2 comes before nic10.
	slices.SortStableFunc(nics, func(a, b nic) int { return cmp.Or(len(a.Name)-len(b.Name), strings.Compare(a.Name, b.Name)) })
	var v4, v6 []netip.Addr
	seen := map[netip.Addr]bool{}
	for _, n := range nics {
		first := len(v6)
		for _, d := range v.devicesOf(n) {
			for _, reported := range d.IPs.IPs {
				ip, _ := netip.ParseAddr(reported.Address)
				switch ip = ip.Unmap().WithZone(""); {
				case !ip.IsGlobalUnicast() || seen[ip]:
				case ip.Is4():
					v4 = append(v4, ip)
				default:
					v6 = append(v6, ip)
				}
				seen[ip] = true
			}
		}
		slices.SortFunc(v6[first:], netip.Addr.Compare)
	}
	return append(v4, v6...)
}

func (v vm) instance(engine string, at place, member bool) *cloud.Instance {
	instance := &cloud.Instance{
		ID: v.ID, ProviderID: "ovirt:///" + v.ID, UUIDs: []string{v.ID}, Names: v.names(),
		Scope: strings.TrimSuffix(engine+"/"+at.dataCenter.ID, "/"), Member: member, State: v.state(),
		Zone: at.cluster, Region: at.dataCenter.Name,
	}
	// Both earlier providers gave an ExternalIP, which DNS records are often made from.
	for i, ip := range v.ips() {
		instance.Addresses = append(instance.Addresses, v1.NodeAddress{Type: v1.NodeInternalIP, Address: ip.String()})
		if external := (v1.NodeAddress{Type: v1.NodeExternalIP, Address: ip.String()}); i == 0 {
			instance.Addresses = append(instance.Addresses, external)
		} else {
			instance.OtherAddresses = append(instance.OtherAddresses, external)
		}
	}
	switch {
	case instance.State != cloud.Running:
		instance.NotReady = fmt.Sprintf("VM %q has the status %q", v.Name, v.Status)
	case len(instance.Addresses) == 0:
		instance.NotReady = fmt.Sprintf("VM %q has reported no address; check that its guest agent is running", v.Name)
	}
	return instance
}
