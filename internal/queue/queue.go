// Package queue states the rule of the lock table in Go, for memlock, SQLite and
// those who only read the table. The servers' routines have it in SQL, and a
// test compares the two. It does no I/O.
package queue

import "github.com/locks/locks/sqllock/driver"

// Mode is how a name is asked for: Exclusive, Shared, or a number of permits.
// It is a stored format.
type Mode int

// The modes that are no number of permits.
const (
	Exclusive Mode = 0
	Shared    Mode = -1
)

// ModeOf returns the mode of a request.
func ModeOf(r driver.Request) Mode {
	if r.Shared {
		return Shared
	}
	return Mode(r.Limit)
}

// Ahead sums up the requests that stand ahead of another. Its zero value is none.
type Ahead struct{ all, readers, permits int }

// Add counts one more request.
func (a *Ahead) Add(m Mode) {
	a.all++
	if m == Shared {
		a.readers++
	} else if m > 0 {
		a.permits++
	}
}

// Admits is the rule. An exclusive request needs no request ahead. A reader
// needs only readers ahead. One of n permits needs only permits ahead, and fewer
// than n of them.
func (a Ahead) Admits(m Mode) bool {
	switch m {
	case Exclusive:
		return a.all == 0
	case Shared:
		return a.all == a.readers
	}
	return a.all == a.permits && a.permits < int(m)
}
