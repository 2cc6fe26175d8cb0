package openstack

import (
	"fmt"

	"github.com/hawser/hawser/internal/plan"
)

// edit compares fields, and collects the changes for a step that may not be needed.
type edit struct{ changes plan.Step }

// differs records a change, and reports whether there is one.
func differs[T any](e *edit, field string, old, wanted T) bool {
	before := len(e.changes.Changes)
	e.changes.Set(field, fmt.Sprint(old), fmt.Sprint(wanted))
	return len(e.changes.Changes) > before
}

// commit adds the step, if anything differs.
func (e *edit) commit(b *builder, lb *balancer, resource string, write plan.Action[*client]) {
	if len(e.changes.Changes) > 0 {
		b.Update(resource, "it differs from what the Service asks for", inTurn(lb, write)).Changes = e.changes.Changes
	}
}

func valueOf[T any](pointer *T) (value T) {
	if pointer != nil {
		value = *pointer
	}
	return value
}
