package cloud

import (
	"slices"
	"strings"

	"github.com/google/uuid"
)

// CanonicalUUID returns a UUID in lower case with hyphens, or "" for anything else.
func CanonicalUUID(text string) string {
	parsed, err := uuid.Parse(strings.TrimSpace(text))
	if err != nil {
		return ""
	}
	return parsed.String()
}

// BothByteOrders returns a UUID, and then the same with the bytes of its
// first three groups reversed, which is how some guests report it.
func BothByteOrders(id string) []string {
	swapped, err := uuid.Parse(id)
	if err != nil {
		return nil
	}
	slices.Reverse(swapped[:4])
	slices.Reverse(swapped[4:6])
	slices.Reverse(swapped[6:8])
	return []string{id, swapped.String()}
}
