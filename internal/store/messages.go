package store

import "github.com/locks/locks/internal/queue"

// This file has what the steps of a [Table] take and answer. The JSON is that
// of the routines.

// How says what Enqueue does with its requests.
type How string

// The ways to enqueue. The requests are sorted by name, except for Any.
const (
	New  How = "new"  // Each, for distinct names that are probably free
	Each How = "each" // it passes over a name whose mutex is taken
	Wait How = "wait" // it waits for the mutexes
	All  How = "all"  // it waits for the mutexes, and adds all or none
	Any  How = "any"  // it adds only the first that holds
)

// State is how far a request has come.
type State string

// The states. They are a stored format.
const (
	Waiting State = "waiting" // it confirms its grant before it counts it
	Eager   State = "eager"   // it may count its grant from a look
	Granted State = "granted"
)

// Request is a row to be added.
type Request struct {
	Name  string     `json:"name"`
	ID    string     `json:"id"`
	Owner string     `json:"owner"`
	Mode  queue.Mode `json:"mode"`
	Lease Micros     `json:"lease"`
	Fixed bool       `json:"fixed,omitempty"`
	State State      `json:"state,omitempty"` // in which it waits; a try has none
}

// Ref names a row: by its id if it has one, and otherwise by its token if it has one.
// Only a Release can do without the position.
type Ref struct {
	Name     string `json:"name"`
	Position int64  `json:"position,omitempty"`
	ID       string `json:"id,omitempty"`
	Token    int64  `json:"token,omitempty"`
	Version  int64  `json:"version,omitempty"`
	// First is the first row that was in its way. A guard has it only for an Eager row.
	First int64 `json:"first,omitempty"`
}

// Release is one call of that step.
type Release struct {
	Rows    []Ref
	Forced  bool  // by an operator, who leaves an ending
	Orphans bool  // only rows that the heartbeat renews
	Bell    int64 // the position of a bell that the connection has
	Looks   []Ref
}

// Action is what an edit does.
type Action string

// The actions.
const (
	Confirm Action = "confirm" // a request that has seen itself hold gets the span as its lease
	Fix     Action = "fix"     // the same, and no heartbeat renews it
	Extend  Action = "extend"  // it lasts at least the span
	Keep    Action = "keep"    // it lasts exactly the span, and counts as released
	Detach  Action = "detach"  // it lasts exactly the span
	Revoke  Action = "revoke"
	Under   Action = "under" // it says under which locks it waits
)

// Edit is a change to one row.
type Edit struct {
	Ref
	Action Action `json:"action"`
	Span   Micros `json:"span,omitempty"`
	Under  string `json:"under,omitempty"`
}

// Outcome is what a step found.
type Outcome string

// The outcomes. Those from Expired on are also a stored format.
const (
	Holds         Outcome = "holds"
	Waits         Outcome = "waits"
	Busy          Outcome = "busy"       // a try was not added
	Passed        Outcome = "passed"     // nothing was done, since the name's mutex was taken
	RowLocked     Outcome = "row_locked" // Rows or LockTx has the name
	Done          Outcome = "done"
	Locked        Outcome = "locked" // nothing was done, since another transaction has the row
	Stale         Outcome = "stale"  // the guard's snapshot is older than the grant
	NoTransaction Outcome = "no_transaction"
	ReadOnly      Outcome = "read_only"
	Ended         Outcome = "ended"  // the session of a guard was ended
	Denied        Outcome = "denied" // this user cannot end it
	Gone          Outcome = "gone"   // there is no such row, and no ending

	Expired  Outcome = "expired"
	Revoked  Outcome = "revoked"
	Forced   Outcome = "forced"
	Released Outcome = "released"
)

// Answer is what a step says of one item. Its zero value is no answer.
type Answer struct {
	Outcome  Outcome `json:"outcome"`
	Position int64   `json:"position"` // of a row that was added, which is also its token
	Token    int64   `json:"token"`
	Version  int64   `json:"version"`

	// These describe the rows in the way.
	First int64  `json:"first"`
	Last  int64  `json:"last"`  // of all the rows ahead; only an enqueue may say
	Ahead int    `json:"ahead"` // about how many rows stand ahead, from First on
	Owner string `json:"owner"`
	Left  Micros `json:"left"` // until the first of them dies; below zero if one has
}

// Expiry is what Expire did.
type Expiry struct {
	Deleted int
	Waiters int // of those, the ones that never held
	// Guarded has Locked, Ended or Denied for each name whose dead row a transaction kept.
	Guarded map[string]Outcome
}
