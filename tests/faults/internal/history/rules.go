package history

import (
	"fmt"
	"time"
)

// Rule is a promise that a history can break.
type Rule string

// The rules of safety.
const (
	OneHolder   Rule = "no two conflicting holders both believe that they hold"
	WithinLimit Rule = "permits stay within their limit"
	TokensRise  Rule = "tokens rise"
	GuardHolds  Rule = "no guarded write commits after a later grant, or is hidden from it"
	AddsUp      Rule = "the ledger adds up"
	TrueOutcome Rule = "what a caller is told of its commit is true"
	LossIsTold  Rule = "a loss is reported, with its reason"
	TicksOnce   Rule = "no tick is recorded twice"
	TickHolder  Rule = "only the holder records a tick"
	StaysGone   Rule = "a grant that has passed on never comes back"
	ToldInTime  Rule = "a holder that was forced out, or whose session has ended, is told within its lease"
	ToldFirst   Rule = "a holder that is cut off is told before its lease ends"
	ContextEnds Rule = "a lock's context ends with the lock"
	NeedsLock   Rule = "no callback or command runs without its lock"
	KnownErrors Rule = "every error is of a documented kind"
)

// The rules of progress.
const (
	KeepsLock   Rule = "a holder within reach of its store keeps its lock"
	GetsTurn    Rule = "no waiter is passed without bound"
	NeverSticks Rule = "a name that nobody holds can be acquired"
	GoesOn      Rule = "a call that has no reason to fail succeeds"
)

// Violations has the first breach of each rule.
type Violations map[Rule]string

func (v Violations) note(r Rule, format string, args ...any) {
	if v[r] == "" {
		v[r] = fmt.Sprintf(format, args...)
	}
}

// Promises are what the backend of a history owes its clients.
type Promises struct {
	Lease time.Duration
	// InSessions means that the end of a connection may free a lock before its
	// holder knows.
	InSessions bool
	// Ordered means first come, first served.
	Ordered bool
	// BestEffort means that no progress is promised.
	BestEffort bool
}

// hold is a grant, with all that its holder said about it.
type hold struct {
	Event
	until   time.Duration // it believed from At to here; never, if this is before At
	guarded time.Duration // likewise for its guard, which nothing excuses
	lost    time.Duration
	seen    int64 // the earliest entry that it read, or -1
	outcome Event // Committed or RolledBack, if it was told
}

func (h *hold) String() string {
	return fmt.Sprintf("%q %s token %d (client %d, grant %d, asked at %d, held from %d to %d)",
		h.Name, h.Mode, h.Token, h.Client, h.Grant, h.From, h.At, h.until)
}

// name is the history of one name.
type name struct {
	holds                []*hold
	waits, writes, ticks []Event
	closed               Event
}

// Verify checks a history.
func Verify(events []Event, p Promises) Violations {
	type id [2]int64
	var (
		v                 = Violations{}
		holds             = map[id]*hold{}
		names             = map[string]*name{}
		excuses, troubles []Event
	)
	for _, e := range events {
		if names[e.Name] == nil {
			names[e.Name] = new(name)
		}
		switch n, key := names[e.Name], (id{int64(e.Client), e.Grant}); e.Kind {
		case Granted:
			holds[key] = &hold{Event: e, seen: -1}
			n.holds = append(n.holds, holds[key])
		case Believes:
			holds[key].until = max(holds[key].until, e.At)
		case Guarding:
			holds[key].guarded = e.At
		case Lost:
			holds[key].lost = e.At
		case Saw:
			if h := holds[key]; h.seen < 0 || e.Entry < h.seen {
				h.seen = e.Entry
			}
		case Committed, RolledBack:
			holds[key].outcome = e
		case Closed:
			n.closed = e
		case Wrote:
			n.writes = append(n.writes, e)
		case Ticked:
			n.ticks = append(n.ticks, e)
		case Broke:
			v.note(e.Rule, "client %d: %s", e.Client, e.Note)
		case Forced, Forgot, Severed:
			if e.Kind != Severed || p.InSessions {
				excuses = append(excuses, e)
			}
			troubles = append(troubles, e)
		case Troubled:
			troubles = append(troubles, e)
		}
		if e.Queued != 0 {
			names[e.Name].waits = append(names[e.Name].waits, e)
		}
	}
	for _, n := range names {
		for _, h := range n.holds {
			v.excuse(h, excuses, p.Lease)
			h.until = max(h.until, h.guarded)
		}
		v.tokens(n.holds)
		v.exclusion(n.holds)
		v.ledger(n, excuses)
		v.ticks(n.ticks, excuses)
		if !p.BestEffort {
			v.progress(n, troubles, p)
		}
	}
	return v
}
