package openstack_test

import (
	"testing"

	"github.com/hawser/hawser/internal/provider/openstack"
	"github.com/hawser/hawser/internal/sim"
	openstacksim "github.com/hawser/hawser/internal/sim/openstack"
	"github.com/hawser/hawser/test/conformance"
	"github.com/hawser/hawser/test/harness"
)

func TestConformance(t *testing.T) {
	configured := func(lines string) func(*harness.Cluster) {
		return func(c *harness.Cluster) { c.CloudConfig += "\n[LoadBalancer]\nmanage-security-groups = true\n" + lines }
	}
	flavours := []conformance.Flavour{{Name: "amphora", Prepare: configured("create-monitor = true\n")}}
	if conformance.Full() {
		flavours = append(flavours, conformance.Flavour{
			Name: "OVN with no batches or cascades", Lacks: []conformance.Feature{conformance.LocalHealth},
			Prepare: configured("lb-provider = ovn\ncascade-delete = false\nprovider-requires-serial-api-calls = true\n"),
		})
	}
	conformance.Run(t, conformance.Adapter{
		Provider: openstack.Provider,
		Sim: func(*testing.T) sim.Cloud {
			project := openstacksim.New()
			// Only a managed security group then lets a balancer reach the Nodes.
			project.Configure(func(d *openstacksim.Deployment) { d.ClosedNodePorts = true })
			return project
		},
		Flavours: flavours,
	})
}
