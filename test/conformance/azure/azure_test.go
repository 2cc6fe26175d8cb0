package azure_test

import (
	"strings"
	"testing"

	"github.com/hawser/hawser/internal/provider/azure"
	"github.com/hawser/hawser/internal/sim"
	azuresim "github.com/hawser/hawser/internal/sim/azure"
	"github.com/hawser/hawser/test/conformance"
	"github.com/hawser/hawser/test/harness"
)

// inScaleSet launches every machine into a uniform scale set.
type inScaleSet struct{ *azuresim.Cloud }

func (c inScaleSet) Launch(l sim.Launch) sim.Machine {
	return c.LaunchWith(l, azuresim.Options{ScaleSet: "pool"})
}

func TestConformance(t *testing.T) {
	const prefix = "service.beta.kubernetes.io/azure-"
	// Removing this tag is how a user takes a public IP over, so it is not put back.
	handedOver := func(r sim.Resource) bool { return r.Kind == "tag" && strings.HasSuffix(r.ID, "#k8s-azure-service") }
	// A stopped instance of a scale set rejoins a pool only once it runs. The stories stop only the second.
	stoppable := func(r sim.Resource) bool { return r.Kind == "member" && strings.Contains(r.ID, "/virtualMachines/1/") }
	flavours := []conformance.Flavour{
		{Name: "public", Irreparable: handedOver},
		{
			Name: "internal on a scale set", Internal: true, Irreparable: stoppable,
			Annotations: map[string]string{prefix + "load-balancer-internal": "true", prefix + "deny-all-except-load-balancer-source-ranges": "true"},
			Prepare:     func(c *harness.Cluster) { c.Sim = inScaleSet{c.Sim.(*azuresim.Cloud)} },
		},
		{
			Name: "addresses without floating IP", Irreparable: handedOver,
			Annotations: map[string]string{prefix + "disable-load-balancer-floating-ip": "true"},
			Prepare: func(c *harness.Cluster) {
				c.CloudConfig = strings.Replace(c.CloudConfig, "{", `{"loadBalancerBackendPoolConfigurationType": "nodeIP",`, 1)
			},
		},
	}
	if !conformance.Full() {
		flavours = flavours[:1]
	}
	conformance.Run(t, conformance.Adapter{Provider: azure.Provider, Sim: func(*testing.T) sim.Cloud { return azuresim.New() }, Flavours: flavours})
}
