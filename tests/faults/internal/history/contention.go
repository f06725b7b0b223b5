package history

import (
	"cmp"
	"slices"
)

// Contended counts the grants that had to wait for another process: the store
// told the call that its name was busy, and a conflicting grant of another
// client came just before its own, or while it waited.
func Contended(events []Event) (n int) {
	names := map[string][]Event{}
	for _, e := range events {
		if e.Kind == Granted {
			names[e.Name] = append(names[e.Name], e)
		}
	}
	for _, grants := range names {
		slices.SortFunc(grants, func(a, b Event) int { return cmp.Compare(a.At, b.At) })
		for i, g := range grants {
			if g.Queued != 0 && followsAnother(g, grants[:i]) {
				n++
			}
		}
	}
	return n
}

func followsAnother(g Event, earlier []Event) bool {
	for _, e := range slices.Backward(earlier) {
		switch {
		case g.Mode == Reader && e.Mode == Reader:
		case e.Client != g.Client:
			return true
		case e.At < g.From:
			return false
		}
	}
	return false
}
