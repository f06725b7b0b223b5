package history

import (
	"cmp"
	"slices"
	"time"
)

// MaxPasses is how many calls that came later may be granted before a waiter.
// One whose connection fails joins the queue anew, which can cost a few turns.
const MaxPasses = 10

// progress checks one name, whose holds are in the order of their grants.
func (v Violations) progress(n *name, troubles []Event, p Promises) {
	// A fault lingers, in broken connections and in requests that are timing out.
	troubled := func(e Event, until time.Duration) bool {
		return slices.ContainsFunc(troubles, func(f Event) bool { return f.From <= until && f.At+2*p.Lease >= e.From && f.strikes(e) })
	}
	for _, h := range n.holds {
		if h.lost != 0 && !troubled(h.Event, h.lost) {
			v.note(KeepsLock, "%v had lost it at %d", h, h.lost)
		}
	}
	if !p.Ordered {
		return
	}
	for _, w := range n.waits {
		if passes := n.passes(w); passes > MaxPasses && !troubled(w, w.At) {
			v.note(GetsTurn, "client %d was queued for %q from %d to %d, and %d later calls were granted", w.Client, w.Name, w.Queued, w.At, passes)
		}
	}
}

// passes counts the conflicting calls that began and ended while w was queued.
func (n *name) passes(w Event) (passes int) {
	first, _ := slices.BinarySearchFunc(n.holds, w.Queued, func(h *hold, t time.Duration) int { return cmp.Compare(h.At, t) })
	for _, h := range n.holds[first:] {
		if h.At >= w.At {
			break
		}
		if h.From > w.Queued && !h.Resumed && (w.Mode == Exclusive || h.Mode != w.Mode) {
			passes++
		}
	}
	return passes
}
