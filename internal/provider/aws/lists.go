package aws

import (
	"cmp"
	"strconv"

	"k8s.io/apimachinery/pkg/util/sets"
)

// mapped and where, unlike package slice, return nil for no items: the SDK sends
// an empty list as a parameter, which AWS may refuse, and leaves out a nil one.
func mapped[In, Out any](items []In, f func(In) Out) []Out {
	var out []Out
	for _, item := range items {
		out = append(out, f(item))
	}
	return out
}

// where returns the items that keep accepts.
func where[T any](items []T, keep func(T) bool) []T {
	var kept []T
	for _, item := range items {
		if keep(item) {
			kept = append(kept, item)
		}
	}
	return kept
}

// without returns the items that are not among others.
func without[T comparable](items, others []T) []T {
	unwanted := sets.New(others...)
	return where(items, func(item T) bool { return !unwanted.Has(item) })
}

// unique drops repeats, and keeps the order.
func unique[T comparable](items []T) []T {
	met := sets.New[T]()
	return where(items, func(item T) bool {
		defer met.Insert(item)
		return !met.Has(item)
	})
}

func sameItems[T comparable](a, b []T) bool { return sets.New(a...).Equal(sets.New(b...)) }

func itoa(n int32) string { return strconv.Itoa(int(n)) }

// optional returns nil for the zero value, which a request should leave out.
func optional[T comparable](value T) *T {
	if value == *new(T) {
		return nil
	}
	return &value
}

// firstOf returns the zero value if there are no items.
func firstOf[T any](items []T) (first T) {
	if len(items) > 0 {
		first = items[0]
	}
	return first
}

func orZero[T any](pointer *T) T { return *cmp.Or(pointer, new(T)) }
