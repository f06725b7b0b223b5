package history

import (
	"cmp"
	"slices"
	"time"
)

// excuse stops counting a belief from the moment that a documented exception began.
func (v Violations) excuse(h *hold, excuses []Event, lease time.Duration) {
	told := h.until
	for _, e := range excuses {
		if h.From > e.At || h.At > e.At+lease || told < e.From || !e.strikes(h.Event) {
			continue
		}
		if e.Certain && h.At < e.From && told > e.At+lease {
			v.note(ToldInTime, "%v, %s at %d", h, e.Kind, e.At)
		}
		h.until = min(h.until, e.From)
	}
}

// exclusion leaves holds in the order of their grants.
func (v Violations) exclusion(holds []*hold) {
	slices.SortFunc(holds, func(a, b *hold) int { return cmp.Compare(a.At, b.At) })
	var open []*hold
	for _, h := range holds {
		if h.until < h.At {
			continue
		}
		open = slices.DeleteFunc(open, func(earlier *hold) bool { return earlier.until < h.At })
		for _, other := range open {
			if h.Mode == Exclusive || other.Mode != h.Mode {
				v.note(OneHolder, "%v and %v", other, h)
			}
		}
		open = append(open, h)
		if h.Mode == Permit && len(open) > cmp.Or(h.Limit, Permits) {
			v.note(WithinLimit, "%v", open)
		}
	}
}

func (v Violations) tokens(holds []*hold) {
	slices.SortFunc(holds, func(a, b *hold) int { return cmp.Compare(b.Token, a.Token) })
	var firstReturned, firstBelieved *hold // of those with a higher token
	for i, h := range holds {
		believed := h.until >= h.At
		switch {
		case h.Token == 0:
			return
		case i > 0 && holds[i-1].Token == h.Token:
			v.note(TokensRise, "%v repeats %v", h, holds[i-1])
		case firstReturned != nil && firstReturned.At < h.From:
			v.note(TokensRise, "%v was asked for after %v", h, firstReturned)
		case believed && h.Mode == Exclusive && firstBelieved != nil && firstBelieved.until < h.At:
			v.note(TokensRise, "%v held after %v", h, firstBelieved)
		}
		if firstReturned == nil || h.At < firstReturned.At {
			firstReturned = h
		}
		if believed && (firstBelieved == nil || h.until < firstBelieved.until) {
			firstBelieved = h
		}
	}
}

// ledger checks the guarded writes of one name. Each follows the entry that its
// holder had read, and each holder must have seen every earlier one's.
func (v Violations) ledger(n *name, excuses []Event) {
	writes, balance := n.writes, int64(0)
	slices.SortFunc(writes, func(a, b Event) int { return cmp.Compare(a.Token, b.Token) })
	for i, w := range writes {
		if balance += w.Amount; w.Entry != int64(i+1) {
			v.note(AddsUp, "write %d of %q, under token %d, made entry %d", i+1, w.Name, w.Token, w.Entry)
		}
	}
	if c := n.closed; c.Kind == Closed && (c.Amount != balance || c.Entry != int64(len(writes))) {
		v.note(AddsUp, "%q has %d after %d entries, and its ledger %d after %d", c.Name, c.Amount, c.Entry, balance, len(writes))
	}
	for _, h := range n.holds {
		earlier, wrote := slices.BinarySearchFunc(writes, h.Token, func(w Event, token int64) int { return cmp.Compare(w.Token, token) })
		if h.seen >= 0 && earlier > 0 && h.seen < writes[earlier-1].Entry {
			v.note(GuardHolds, "%v read entry %d, and token %d wrote entry %d", h, h.seen, writes[earlier-1].Token, writes[earlier-1].Entry)
		}
		if h.outcome.Kind != "" && wrote != (h.outcome.Kind == Committed) && !forgotten(h.From, h.outcome.At, excuses) {
			v.note(TrueOutcome, "%v was told %q", h, h.outcome.Kind)
		}
	}
}

// forgotten reports whether the store may have lost what it was told between two times.
func forgotten(from, at time.Duration, excuses []Event) bool {
	return slices.ContainsFunc(excuses, func(f Event) bool { return f.Kind == Forgot && from <= f.At && at >= f.From })
}

func (v Violations) ticks(ticks, excuses []Event) {
	recorded := map[int64]bool{}
	for _, e := range ticks {
		if forgotten(e.From, e.At, excuses) {
			continue
		}
		if recorded[e.Token] {
			v.note(TicksOnce, "tick %d of %q", e.Token, e.Name)
		}
		recorded[e.Token] = true
	}
}
