package store

import (
	"crypto/sha256"
	"fmt"
	"testing"
)

func TestAdvisoryKeyIsPinned(t *testing.T) {
	for name, want := range map[string]int64{
		"order:42": -2708853543617250617,
		"leader":   5574161153772379146,
		"Leader":   4563139397628247539,
		"é😀":       1262364650198372074,
	} {
		if got := AdvisoryKey(name); got != want {
			t.Errorf("the key of %q is %d, want %d", name, got, want)
		}
	}
}

// The manual's SQL goes by the first 16 hex digits.
func FuzzAdvisoryKey(f *testing.F) {
	f.Add("order:42")
	f.Fuzz(func(t *testing.T, name string) {
		got, want := fmt.Sprintf("%016x", uint64(AdvisoryKey(name))), fmt.Sprintf("%x", sha256.Sum256([]byte(name)))[:16]
		if got != want {
			t.Errorf("the key of %q is %s, want %s", name, got, want)
		}
	})
}
