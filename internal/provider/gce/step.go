package gce

import (
	"context"
	"slices"

	"github.com/hawser/hawser/internal/fault"
	"github.com/hawser/hawser/internal/plan"
)

type (
	builder = plan.Builder[*client]
	action  = plan.Action[*client]
)

// fields are the settings of a resource that we manage, in a form that compares and prints.
type fields []namedValues

type namedValues struct {
	name   string
	values []string
}

func field(name, value string) namedValues { return namedValues{name, []string{value}} }

func (f fields) equal(other fields) bool {
	return slices.EqualFunc(f, other, func(a, b namedValues) bool { return slices.Equal(a.values, b.values) })
}

// show records on step how f differs from old, which is nil for a new resource.
func (f fields) show(step *plan.Step, old fields) {
	for i, current := range f {
		var before []string
		if old != nil {
			before = old[i].values
		}
		was, is := plan.List(before), plan.List(current.values)
		if was == is && !slices.Equal(before, current.values) {
			is += ", not the same ones"
		}
		step.Set(current.name, was, is)
	}
}

// deleteIfUnused deletes a shared resource. Only GCE knows all its users, which
// include other controllers' balancers, so its refusal keeps the resource.
func deleteIfUnused(b *builder, resource string, remove action) {
	b.Delete(resource, "no other Service needs it", func(ctx context.Context, c *client) error {
		err := remove(ctx, c)
		if inUse(err) {
			return fault.Wrap(fault.Denied, err)
		}
		return err
	}).Optional(plan.Notice{Reason: "SharedResourceKept", Message: "The " + resource + " is kept", Normal: true})
}
