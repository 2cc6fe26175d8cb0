package frugality

import (
	"slices"
	"testing"
	"time"

	"github.com/hawser/hawser/internal/sim"
	"github.com/hawser/hawser/test/harness"
)

// Under throttling the last wave's Nodes may be half a minute old. Whatever
// reads the cloud afresh would try to register those that have gone since.
func TestAServiceBetweenWavesGetsTheNodesOfNow(t *testing.T) {
	harness.Run(t, func(t *testing.T) {
		trial := newTrial(t, awsSites[0], size{nodes: 60, services: 25})
		trial.arrange(trial.size.nodes, trial.size.services)
		trial.enforceRateLimits()
		churn := func(replacements int) {
			for range replacements {
				time.Sleep(replacementGap)
				trial.register(trial.launch(1))
				trial.retireOldest()
			}
		}
		newest := func() sim.Machine { return trial.machines[len(trial.machines)-1] }
		reaches := func(service string, m sim.Machine) bool {
			return slices.ContainsFunc(trial.Reach(service, port), func(d sim.Delivery) bool { return d.MachineID == m.ID })
		}

		churn(30)
		for marker := newest(); slices.ContainsFunc(trial.services, func(s string) bool { return !reaches(s, marker) }); {
			churn(1) // Until a wave has passed.
		}
		recent := newest()
		churn(8)
		trial.expose(1)
		churn(4)
		if reaches(trial.services[0], recent) {
			t.Fatal("a wave came, so this shows nothing")
		}
		if late := trial.services[len(trial.services)-1]; !reaches(late, recent) {
			t.Errorf("%s lacks a Node that joined before it: %q", late, trial.Events(late))
		}
		trial.converge()
	})
}
