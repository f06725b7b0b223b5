package history

import (
	"maps"
	"slices"
	"testing"
	"time"
)

func TestVerify(t *testing.T) {
	const lease = 100
	held := func(client int, m Mode, token int64, from, until time.Duration) []Event {
		return []Event{{Kind: Granted, Client: client, Name: "n", Mode: m, Token: token, From: from - 1, At: from}, {Kind: Believes, Client: client, At: until}}
	}
	first, second := held(1, Exclusive, 1, 2, 10), held(2, Exclusive, 2, 8, 9)
	overlap, apart := slices.Concat(first, second), slices.Concat(first, held(2, Exclusive, 2, 12, 13))
	passed := []Event{{Kind: GaveUp, Client: 99, Name: "n", From: 1, Queued: 2, At: 200}}
	for i := range MaxPasses + 1 {
		passed = append(passed, held(i+1, Exclusive, int64(i+1), time.Duration(10+5*i), time.Duration(11+5*i))...)
	}
	with := func(events []Event, more ...Event) []Event { return slices.Concat(events, more) }
	forced, reset := Event{Kind: Forced, Name: "n", From: 4, At: 5}, Event{Kind: Severed, Client: 1, From: 4, At: 5, Certain: true}
	lost, tick := Event{Kind: Lost, Client: 1, At: 11}, Event{Kind: Ticked, Name: "n", Token: 7, From: 4, At: 5}

	for name, c := range map[string]struct {
		events     []Event
		inSessions bool
		want       Rule
	}{
		"in turn":               {apart, false, ""},
		"overlap":               {overlap, false, OneHolder},
		"forced":                {with(overlap, forced), false, ""},
		"another name forced":   {with(overlap, Event{Kind: Forced, Name: "m", From: 4, At: 5}), false, OneHolder},
		"forced afterwards":     {with(overlap, Event{Kind: Forced, Name: "n", From: 14, At: 15}), false, OneHolder},
		"forced under a guard":  {with(overlap, forced, Event{Kind: Guarding, Client: 1, At: 10}), false, OneHolder},
		"only troubled":         {with(overlap, Event{Kind: Troubled, From: 4, At: 5}), false, OneHolder},
		"reset of a session":    {with(overlap, reset), true, ""},
		"reset under the table": {with(overlap, reset), false, OneHolder},
		"reset of another":      {with(overlap, Event{Kind: Severed, Client: 3, From: 4, At: 5}), true, OneHolder},
		"never told":            {with(held(1, Exclusive, 1, 2, 2*lease), reset), true, ToldInTime},
		"readers":               {slices.Concat(held(1, Reader, 1, 2, 10), held(2, Reader, 2, 4, 10)), false, ""},
		"reader and permit":     {slices.Concat(held(1, Reader, 1, 2, 10), held(2, Permit, 2, 4, 10)), false, OneHolder},
		"three permits":         {slices.Concat(held(1, Permit, 1, 2, 10), held(2, Permit, 2, 4, 10), held(3, Permit, 3, 6, 10)), false, WithinLimit},
		"same token":            {slices.Concat(first, held(2, Exclusive, 1, 12, 13)), false, TokensRise},
		"lower token":           {slices.Concat(held(1, Exclusive, 2, 2, 3), held(2, Exclusive, 1, 12, 13)), false, TokensRise},
		"no token":              {slices.Concat(first, held(2, Exclusive, 0, 12, 13), held(3, Exclusive, 0, 15, 16)), false, ""},
		"late write":            {with(apart, Event{Kind: Saw, Client: 2}, Event{Kind: Wrote, Name: "n", Token: 1, Entry: 1}), false, GuardHolds},
		"lost update":           {with(apart, Event{Kind: Wrote, Name: "n", Token: 1, Entry: 1}, Event{Kind: Wrote, Name: "n", Token: 2, Entry: 1}), false, AddsUp},
		"wrong balance":         {with(nil, Event{Kind: Wrote, Name: "n", Token: 1, Entry: 1, Amount: 5}, Event{Kind: Closed, Name: "n", Entry: 1, Amount: 4}), false, AddsUp},
		"lost commit":           {with(first, Event{Kind: Committed, Client: 1, At: 9}), false, TrueOutcome},
		"forgotten commit":      {with(first, Event{Kind: Committed, Client: 1, At: 9}, Event{Kind: Forgot, From: 3, At: 6}), false, ""},
		"denied commit":         {with(first, Event{Kind: RolledBack, Client: 1}, Event{Kind: Wrote, Name: "n", Token: 1, Entry: 1}), false, TrueOutcome},
		"tick twice":            {with(nil, tick, tick, forced), false, TicksOnce},
		"tick forgotten":        {with(nil, tick, tick, Event{Kind: Forgot, From: 3, At: 6}), false, ""},
		"lost":                  {with(first, lost), false, KeepsLock},
		"lost in trouble":       {with(first, lost, Event{Kind: Troubled, Client: 1, From: 4, At: 5}), false, ""},
		"another in trouble":    {with(first, lost, Event{Kind: Troubled, Client: 2, From: 4, At: 5}), false, KeepsLock},
		"passed":                {passed, false, GetsTurn},
		"passed within bounds":  {passed[:len(passed)-2], false, ""},
		"passed in trouble":     {with(passed, Event{Kind: Troubled, Client: 99, From: 4, At: 5}), false, ""},
	} {
		got, want := Verify(c.events, Promises{Lease: lease, InSessions: c.inSessions, Ordered: true}), []Rule{c.want}
		if c.want == "" {
			want = nil
		}
		if !slices.Equal(slices.Collect(maps.Keys(got)), want) {
			t.Errorf("%s: got %v, want a breach of %q", name, got, c.want)
		}
	}
}

func TestContended(t *testing.T) {
	grant := func(client int, m Mode, from, queued, at time.Duration) Event {
		return Event{Kind: Granted, Name: "n", Client: client, Mode: m, From: from, Queued: queued, At: at}
	}
	first := grant(1, Exclusive, 1, 0, 2)
	for name, c := range map[string]struct {
		events []Event
		want   int
	}{
		"after another":        {[]Event{first, grant(2, Exclusive, 3, 4, 5)}, 1},
		"never told busy":      {[]Event{first, grant(2, Exclusive, 3, 0, 5)}, 0},
		"after its own":        {[]Event{first, grant(2, Exclusive, 3, 0, 4), grant(2, Exclusive, 5, 6, 7)}, 0},
		"after both":           {[]Event{first, grant(2, Exclusive, 3, 0, 6), grant(2, Exclusive, 4, 5, 7)}, 1},
		"beside other readers": {[]Event{first, grant(2, Reader, 3, 0, 4), grant(1, Reader, 2, 3, 5)}, 0},
	} {
		if got := Contended(c.events); got != c.want {
			t.Errorf("%s: got %d, want %d", name, got, c.want)
		}
	}
}
