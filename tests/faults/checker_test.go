package faults_test

import (
	"cmp"
	"fmt"
	"slices"
	"time"
)

// rule is an invariant of a history.
type rule string

const (
	oneHolder   rule = "no two conflicting holders both believe that they hold"
	withinLimit rule = "permits stay within their limit"
	tokensRise  rule = "tokens rise"
	guardHolds  rule = "no guarded write commits after a later grant"
	addsUp      rule = "the guarded balance adds up"
	ticksOnce   rule = "no tick is recorded twice"
	toldInTime  rule = "a holder that was forced out, or whose session has ended, is told within its lease"
	knownErrors rule = "every error is of a documented kind"
)

// violations has the first breach of each rule.
type violations map[rule]string

func (v violations) note(r rule, format string, args ...any) {
	if v[r] == "" {
		v[r] = fmt.Sprintf(format, args...)
	}
}

// hold is a grant, with all that its holder said about it.
type hold struct {
	event
	until   time.Duration // it believed from At to here; never, if this is before At
	guarded time.Duration // likewise for its guard, which nothing excuses
	seen    int64         // the balance that it read, or -1
}

func (h *hold) String() string {
	return fmt.Sprintf("%q %s token %d (client %d, grant %d, asked at %d, held from %d to %d)", h.Name, h.Mode, h.Token, h.Client, h.Grant, h.From, h.At, h.until)
}

// verify checks a history. If the locks live in sessions, the end of a
// connection may free them before their holders know.
func verify(events []event, inSessions bool) violations {
	v := violations{}
	type id [2]int64
	var (
		byID    = map[id]*hold{}
		byName  = map[string][]*hold{}
		ledgers = map[string][]event{}
		ticks   = map[int64]bool{}
		excuses []event
	)
	for _, e := range events {
		switch key := (id{int64(e.Client), e.Grant}); e.Kind {
		case granted:
			byID[key] = &hold{event: e, seen: -1}
			byName[e.Name] = append(byName[e.Name], byID[key])
		case believes:
			byID[key].until = e.At
		case guarding:
			byID[key].guarded = e.At
		case saw:
			byID[key].seen = e.Balance
		case wrote:
			ledgers[e.Name] = append(ledgers[e.Name], e)
		case ticked:
			if ticks[e.Token] {
				v.note(ticksOnce, "tick %d", e.Token)
			}
			ticks[e.Token] = true
		case failed:
			v.note(knownErrors, "client %d: %s", e.Client, e.Note)
		case forced, severed:
			if e.Kind == forced || inSessions {
				excuses = append(excuses, e)
			}
		}
	}
	for name, holds := range byName {
		for _, h := range holds {
			v.excuse(h, excuses)
			h.until = max(h.until, h.guarded)
		}
		v.exclusion(holds)
		v.tokens(holds)
		v.ledger(holds, ledgers[name])
	}
	return v
}

// excuse stops counting a belief from the moment that a documented exception began.
func (v violations) excuse(h *hold, excuses []event) {
	told := h.until
	for _, e := range excuses {
		concerned := e.Kind == forced && e.Name == h.Name || e.Kind == severed && (e.Client == 0 || e.Client == h.Client)
		if !concerned || h.From > e.At || h.At > e.At+lease || told < e.From {
			continue
		}
		if e.Certain && h.At < e.From && told > e.At+lease {
			v.note(toldInTime, "%v, %s at %d", h, e.Kind, e.At)
		}
		h.until = min(h.until, e.From)
	}
}

func (v violations) exclusion(holds []*hold) {
	slices.SortFunc(holds, func(a, b *hold) int { return cmp.Compare(a.At, b.At) })
	var open []*hold
	for _, h := range holds {
		if h.until < h.At {
			continue
		}
		open = slices.DeleteFunc(open, func(earlier *hold) bool { return earlier.until < h.At })
		for _, other := range open {
			if h.Mode == exclusive || other.Mode != h.Mode {
				v.note(oneHolder, "%v and %v", other, h)
			}
		}
		if open = append(open, h); h.Mode == permit && len(open) > permits {
			v.note(withinLimit, "%v", open)
		}
	}
}

func (v violations) tokens(holds []*hold) {
	slices.SortFunc(holds, func(a, b *hold) int { return cmp.Compare(b.Token, a.Token) })
	var firstReturned, firstBelieved *hold // of those with a higher token
	for i, h := range holds {
		believed := h.until >= h.At
		switch {
		case i > 0 && holds[i-1].Token == h.Token:
			v.note(tokensRise, "%v repeats %v", h, holds[i-1])
		case firstReturned != nil && firstReturned.At < h.From:
			v.note(tokensRise, "%v was asked for after %v", h, firstReturned)
		case believed && h.Mode == exclusive && firstBelieved != nil && firstBelieved.until < h.At:
			v.note(tokensRise, "%v held after %v", h, firstBelieved)
		}
		if firstReturned == nil || h.At < firstReturned.At {
			firstReturned = h
		}
		if believed && (firstBelieved == nil || h.until < firstBelieved.until) {
			firstBelieved = h
		}
	}
}

// ledger checks the guarded writes of one name. Each added 1 to the balance that
// its holder had read, and each holder must have seen every earlier one's.
func (v violations) ledger(holds []*hold, writes []event) {
	slices.SortFunc(writes, func(a, b event) int { return cmp.Compare(a.Token, b.Token) })
	for i, w := range writes {
		if w.Balance != int64(i+1) {
			v.note(addsUp, "write %d of %q, under token %d, made the balance %d", i+1, w.Name, w.Token, w.Balance)
		}
	}
	for _, h := range holds {
		earlier, _ := slices.BinarySearchFunc(writes, h.Token, func(w event, token int64) int { return cmp.Compare(w.Token, token) })
		if h.seen >= 0 && earlier > 0 && h.seen < writes[earlier-1].Balance {
			v.note(guardHolds, "%v read %d, and token %d then wrote %d", h, h.seen, writes[earlier-1].Token, writes[earlier-1].Balance)
		}
	}
}
