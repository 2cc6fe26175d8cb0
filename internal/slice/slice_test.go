package slice

import (
	"fmt"
	"slices"
	"testing"
)

func TestDistinctLeavesItsInputAlone(t *testing.T) {
	items := []string{"b", "a", "b"}
	if got := Distinct(items); !slices.Equal(got, []string{"a", "b"}) || !slices.Equal(items, []string{"b", "a", "b"}) {
		t.Errorf("got %q, and the input is now %q", got, items)
	}
	if Distinct[string](nil) == nil {
		t.Error("no items gave nil")
	}
}

func TestGroupSortsKeysAndKeepsTheOrderOfItems(t *testing.T) {
	var got []string
	for length, words := range Group([]string{"ccc", "b", "aaa", "dd", "a"}, func(word string) int { return len(word) }) {
		got = append(got, fmt.Sprint(length, words))
	}
	if want := []string{"1 [b a]", "2 [dd]", "3 [ccc aaa]"}; !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}
