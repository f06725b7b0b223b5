// Package history records what clients believed while faults struck, and checks
// that against the rules. It knows nothing of the product.
package history

import (
	"bufio"
	"encoding/json"
	"errors"
	"os"
	"slices"
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

// Now is a clock that all processes of the machine share, and nobody sets.
func Now() time.Duration {
	var t unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_MONOTONIC, &t) // fails only for an unknown clock
	return time.Duration(t.Nano())
}

// Kind says what an event records, and which of its fields count.
type Kind string

// What clients report.
const (
	Granted    Kind = "granted"     // the call began at From, had a position in the queue at Queued, and had returned at At
	GaveUp     Kind = "gave up"     // likewise, but it waited in vain until At
	Believes   Kind = "believes"    // the grant's Err was nil after At
	Guarding   Kind = "guarding"    // a transaction that it had guarded was still open after At
	Lost       Kind = "lost"        // the grant was gone before At, though it was being renewed
	Saw        Kind = "saw"         // after its grant, the holder read an account whose last entry was Entry
	Committed  Kind = "committed"   // the holder was told that its write is committed
	RolledBack Kind = "rolled back" // or that it is not
	Ticked     Kind = "ticked"      // Once, called at From, ran and recorded the tick Token
	Broke      Kind = "broke"       // the client saw for itself that Rule was broken, as Note says
	Reached    Kind = "reached"     // the holder of Name waits at the moment that a fault is aimed at
)

// What the database has in the end.
const (
	Wrote  Kind = "wrote"  // the ledger has a guarded write of Amount under Token, as Entry of its account
	Closed Kind = "closed" // the account has the balance Amount, and its last entry is Entry
)

// What happened between From and At. Without a Client it struck all of them,
// and without a Name every name.
const (
	Forced   Kind = "forced"   // grants may have ended before their holders knew
	Severed  Kind = "severed"  // connections ended, which does that to locks that live in sessions
	Forgot   Kind = "forgot"   // the store may have lost all that it was told, ticks too
	Troubled Kind = "troubled" // the store may have been out of reach, so that no progress was due
	Injured  Kind = "fault"    // the fault Note began at At; it excuses nothing
)

// Mode is how a name is held.
type Mode string

// The modes.
const (
	Exclusive Mode = ""
	Reader    Mode = "reader"
	Permit    Mode = "permit"
)

// Permits is the limit of a grant that gives none.
const Permits = 2

// Event is one line of a history.
type Event struct {
	Kind    Kind
	Client  int           `json:",omitzero"`
	Grant   int64         `json:",omitzero"` // counts the client's grants
	Name    string        `json:",omitzero"`
	Mode    Mode          `json:",omitzero"`
	Token   int64         `json:",omitzero"` // LockTx has none
	Limit   int           `json:",omitzero"` // of a permit
	Entry   int64         `json:",omitzero"`
	Amount  int64         `json:",omitzero"`
	From    time.Duration `json:",omitzero"`
	Queued  time.Duration `json:",omitzero"`
	At      time.Duration `json:",omitzero"`
	Rule    Rule          `json:",omitzero"`
	Note    string        `json:",omitzero"`
	Resumed bool          `json:",omitzero"` // the grant continues another, ahead of any waiter
	Certain bool          `json:",omitzero"` // a Forced or Severed event spared nothing that it could hit
}

// strikes reports whether the fault e concerns the client and name of other.
func (e Event) strikes(other Event) bool {
	return (e.Client == 0 || e.Client == other.Client) && (e.Name == "" || e.Name == other.Name)
}

// Log is the events of a run. Those of one grant are in order.
type Log struct {
	mu     sync.Mutex
	events []Event
	counts map[Kind]int
}

// Add appends an event.
func (l *Log) Add(e Event) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.counts == nil {
		l.counts = map[Kind]int{}
	}
	l.events = append(l.events, e)
	l.counts[e.Kind]++
}

// Count returns how many events there are of a kind.
func (l *Log) Count(k Kind) int {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.counts[k]
}

// Events returns the events so far.
func (l *Log) Events() []Event {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.Clip(l.events)
}

// Save writes a line of JSON for each event to a file that outlives the test.
func (l *Log) Save() (path string, err error) {
	file, err := os.CreateTemp("", "sqllock-history-*.jsonl")
	if err != nil {
		return "", err
	}
	buffer := bufio.NewWriter(file)
	encoder := json.NewEncoder(buffer)
	for _, e := range l.Events() {
		_ = encoder.Encode(e) // Flush reports it
	}
	return file.Name(), errors.Join(buffer.Flush(), file.Close())
}
