package openstack

import (
	"cmp"
	"fmt"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/hawser/hawser/internal/plan"
	"github.com/hawser/hawser/internal/slice"
)

// sorted returns the items in order, each once, in a slice that is never nil.
func sorted[T cmp.Ordered](items []T) []T { return sets.List(sets.New(items...)) }

// listed prints items for a step.
func listed[T fmt.Stringer](items []T) string { return plan.List(slice.Map(items, T.String)) }

func nonEmpty(texts []string) []string {
	return slice.Filter(texts, func(text string) bool { return text != "" })
}

// without returns the items that print like none of others.
func without[T fmt.Stringer](items, others []T) []T {
	present := sets.New(slice.Map(others, T.String)...)
	return slice.Filter(items, func(item T) bool { return !present.Has(item.String()) })
}
