package worker

import (
	"fmt"
	"time"
)

// Family is a kind of name.
type Family struct {
	prefix string
	size   int
}

// The families.
var (
	Slow    = Family{"slow", 2} // held across renewals, so that most faults hit a holder
	Fast    = Family{"fast", 6}
	Permits = Family{"permits", 2}
	Jobs    = Family{"job", 2}
	Pair    = Family{"pair", 2}
	Shards  = Family{"shard", 5}
)

// Busy returns the names of n busy workers.
func Busy(n int) []string { return Family{"busy", n}.Names() }

// Names returns all names of the family.
func (f Family) Names() (names []string) {
	for i := range f.size {
		names = append(names, fmt.Sprint(f.prefix, i))
	}
	return names
}

func (w *worker) pick(f Family) string { return fmt.Sprint(f.prefix, w.IntN(f.size)) }

// idleName is one of many. Each is in use for 2 s and then rests for longer than
// the reaper's retention, so the row of a row lock is deleted and made again.
func (w *worker) idleName() string {
	const spells = 32
	return w.pick(Family{fmt.Sprint("idle", time.Now().Unix()/2%spells, "-"), 32})
}
