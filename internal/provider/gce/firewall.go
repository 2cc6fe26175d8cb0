package gce

import (
	"cmp"
	"context"
	"fmt"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	"google.golang.org/api/compute/v1"

	"github.com/hawser/hawser/internal/fault"
	"github.com/hawser/hawser/internal/plan"
	"github.com/hawser/hawser/internal/slice"
)

const (
	usualPriority = 1000
	// aheadOfDeny is the priority of allow rules beside a deny rule, which wins a tie.
	aheadOfDeny = usualPriority - 1
)

// firewall is a rule as we want it.
type firewall struct {
	name string
	// With service set, the description names it and the destination.
	service, description string
	deny                 bool
	protocol             string
	ports                []string
	sources              []netip.Prefix
	// destination is nil for a rule that covers every address.
	destination *plan.Ref
	// priority is 0 to leave it as found.
	priority int64
	targets  targets
}

// targets are the network tags that rules must apply to.
type targets struct {
	tags []string
	// partial means that some Node's tag is not known, so none may be dropped.
	partial bool
}

// over returns a rule's tags once it reaches every Node. One that does is left alone.
func (t targets) over(have []string) []string {
	switch {
	case !slices.ContainsFunc(t.tags, func(tag string) bool { return !slices.Contains(have, tag) }):
		return have
	case t.partial:
		return slice.Distinct(slices.Concat(have, t.tags))
	default:
		return t.tags
	}
}

// of gives no tags to a rule that an operator has aimed at service accounts, as it cannot have both.
func (t targets) of(have *compute.Firewall) []string {
	if len(have.TargetServiceAccounts) > 0 {
		return nil
	}
	return t.over(have.TargetTags)
}

// resource is called again as a step runs, when the destination is known.
func (f firewall) resource(have *compute.Firewall) *compute.Firewall {
	raw := &compute.Firewall{
		Name: f.name, Description: f.description, SourceRanges: slice.Map(f.sources, netip.Prefix.String),
		TargetTags: f.targets.of(have), Priority: cmp.Or(f.priority, have.Priority, usualPriority),
		ForceSendFields: []string{"Description", "DestinationRanges"},
	}
	if raw.Priority == usualPriority && have.Priority == aheadOfDeny && !f.deny {
		raw.Priority = aheadOfDeny // A deny rule may remain from when the flag was on.
	}
	if f.destination != nil {
		raw.DestinationRanges = []string{f.destination.String()}
	}
	if f.service != "" {
		raw.Description = describeFirewall(f.service, f.destination.String())
	}
	if f.deny {
		raw.Denied = []*compute.FirewallDenied{{IPProtocol: "all"}}
	} else {
		raw.Allowed = []*compute.FirewallAllowed{{IPProtocol: strings.ToLower(f.protocol), Ports: f.ports}}
	}
	return raw
}

// firewallFields spells out what we manage, so that equal rules read the same.
func firewallFields(raw *compute.Firewall) fields {
	ranges := func(texts []string) []string {
		if parsed := parseRanges(texts); len(parsed) > 0 {
			return slice.Map(parsed, netip.Prefix.String)
		}
		return texts
	}
	return fields{
		{"allow", allowedBy(raw)},
		{"from", ranges(raw.SourceRanges)},
		{"to", ranges(raw.DestinationRanges)},
		{"target tags", slice.Distinct(raw.TargetTags)},
		field("priority", strconv.FormatInt(cmp.Or(raw.Priority, usualPriority), 10)),
		field("description", raw.Description),
	}
}

func allowedBy(raw *compute.Firewall) (allowed []string) {
	for _, entry := range present(raw.Allowed) {
		protocol := strings.ToLower(entry.IPProtocol)
		if len(entry.Ports) == 0 {
			allowed = append(allowed, protocol)
		}
		var ports []int
		for _, text := range entry.Ports {
			first, last, _ := strings.Cut(text, "-")
			low, _ := strconv.ParseUint(first, 10, 16) // GCE has checked them.
			high, _ := strconv.ParseUint(last, 10, 16)
			for port := low; port <= max(low, high); port++ {
				ports = append(ports, int(port))
			}
		}
		slices.Sort(ports)
		allowed = append(allowed, slice.Map(mergePorts(ports), func(span string) string { return protocol + ":" + span })...)
	}
	return allowed
}

func (s site) planFirewall(b *builder, have *compute.Firewall, want firewall, reason string) error {
	if have != nil {
		s.patchFirewall(b, have, func() *compute.Firewall { return want.resource(have) })
		return nil
	}
	if len(want.targets.tags) == 0 {
		// With no tag, the rule would apply to every instance in the network.
		return fault.Invalidf("firewall rule %s has nothing to apply to, as no Node's instance has a network tag that its name starts with; set node-tags in the cloud config", want.name)
	}
	shown := want.resource(new(compute.Firewall))
	step := b.Create("firewall rule "+want.name, reason, func(ctx context.Context, c *client) error {
		raw := want.resource(new(compute.Firewall))
		raw.Network = c.network
		return write(ctx, c, "firewalls.insert", c.compute.Firewalls.Insert(c.networkProject, raw))
	})
	firewallFields(shown)[:4].show(step, nil)
	s.orByHand(step, "create "+want.name+" --network "+nameOf(s.network)+strings.Replace(gcloudFlags(shown), " --destination-ranges ''", "", 1))
	return nil
}

func (s site) patchFirewall(b *builder, have *compute.Firewall, wanted func() *compute.Firewall) {
	old, updated := firewallFields(have), firewallFields(wanted())
	if old.equal(updated) {
		return
	}
	step := b.Update("firewall rule "+have.Name, "it differs from what the Service and Nodes need", func(ctx context.Context, c *client) error {
		return write(ctx, c, "firewalls.patch", c.compute.Firewalls.Patch(c.networkProject, have.Name, wanted()))
	})
	updated.show(step, old)
	s.orByHand(step, "update "+have.Name+gcloudFlags(wanted()))
}

// planRetag makes a rule reach every Node, and changes nothing else.
func (s site) planRetag(b *builder, have *compute.Firewall, t targets) {
	if have != nil {
		s.patchFirewall(b, have, func() *compute.Firewall {
			raw := *have
			raw.TargetTags = t.of(have)
			return &raw
		})
	}
}

func (s site) planFirewallRemoval(b *builder, have *compute.Firewall, reason string) {
	if have != nil {
		s.orByHand(b.Delete("firewall rule "+have.Name, reason, deleteFirewall(have.Name)), "delete "+have.Name)
	}
}

func deleteFirewall(name string) action {
	return func(ctx context.Context, c *client) error {
		return write(ctx, c, "firewalls.delete", c.compute.Firewalls.Delete(c.networkProject, name))
	}
}

func (c *client) firewall(ctx context.Context, name string) (*compute.Firewall, error) {
	return find(ctx, c, "firewalls.get", c.compute.Firewalls.Get(c.networkProject, name))
}

// orByHand lets a shared VPC's host refuse the step, and then tells its administrator what to run.
func (s site) orByHand(step *plan.Step, command string) {
	if s.sharedVPC() {
		step.Optional(plan.Notice{Reason: "LoadBalancerManualChange", Normal: true,
			Message: fmt.Sprintf("Firewall change required by security admin: `gcloud compute firewall-rules %s --project %s`", command, s.networkProject)})
	}
}

func gcloudFlags(raw *compute.Firewall) string {
	flags := " --allow " + strings.Join(allowedBy(raw), ",")
	if len(raw.Denied) > 0 {
		flags = " --action DENY --rules all"
	}
	flags += fmt.Sprintf(" --source-ranges %s --destination-ranges '%s'", strings.Join(raw.SourceRanges, ","), strings.Join(raw.DestinationRanges, ","))
	if len(raw.TargetTags) > 0 {
		flags += " --target-tags " + strings.Join(raw.TargetTags, ",")
	}
	return flags + fmt.Sprintf(" --priority %d --description '%s'", raw.Priority, strings.ReplaceAll(raw.Description, "'", `'\''`))
}
