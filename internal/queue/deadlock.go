package queue

import (
	"fmt"
	"slices"
	"strings"

	"github.com/locks/locks/sqllock/driver"
)

// Hold names a row by its token or its position. It is a stored format.
type Hold struct {
	Name  string `json:"name"`
	Token int64  `json:"token"`
}

// Graph is some queues of one snapshot, by name. A name that was read and has
// no rows has an empty Queue.
type Graph map[string]Queue

// knot is what can never move while one wait goes on.
type knot struct {
	stuck map[Hold]bool     // rows, by position
	waits []Hold            // those of them that wait under other rows
	via   map[string]string // from a name to the one that its stuck holder waits for
}

// knotOf follows a wait backwards: the rows under which it was made stay, so
// those that they keep waiting stay too, and so do the rows under which those
// wait. It reports whether that comes round to the wait itself.
func (g Graph) knotOf(wait Hold) (k knot, cycle bool) {
	k = knot{stuck: map[Hold]bool{}, via: map[string]string{}}
	var due []string
	pin := func(name string, r Row) {
		for _, h := range r.Under {
			if _, seen := k.via[h.Name]; !seen && h.Name != name {
				k.via[h.Name] = name
			}
			q := g[h.Name]
			for _, held := range q.Rows {
				if at := (Hold{h.Name, held.Position}); (held.Token == h.Token || held.Position == h.Token) && held.Until.After(q.Now) && !k.stuck[at] {
					k.stuck[at], due = true, append(due, h.Name)
				}
			}
		}
	}
	for _, r := range g[wait.Name].Rows {
		if r.Position == wait.Token {
			pin(wait.Name, r)
		}
	}
	waiting := map[Hold]bool{}
	for ; len(due) > 0; due = due[1:] {
		var ahead Ahead
		q := g[due[0]]
		for _, r := range q.Rows {
			at := Hold{q.Name, r.Position}
			if !waiting[at] && r.Until.After(q.Now) && !ahead.Admits(r.Mode) {
				waiting[at], k.stuck[at] = true, true
				if len(r.Under) > 0 {
					k.waits = append(k.waits, at)
					pin(q.Name, r)
				}
			}
			if k.stuck[at] {
				ahead.Add(r.Mode)
			}
		}
	}
	return k, waiting[wait]
}

// Needs returns the names that g must have, and may lack, to judge the wait at a position.
func (g Graph) Needs(name string, position int64) []string {
	k, _ := g.knotOf(Hold{name, position})
	names := []string{name}
	for other := range k.via {
		names = append(names, other)
	}
	slices.Sort(names)
	return slices.Compact(names)
}

// Cycle returns the names of a cycle of waits, from the one at a position on, or
// nil if that wait is in none. Of all the waits of a cycle, only the latest is the victim.
func (g Graph) Cycle(name string, position int64) (names []string, victim bool) {
	k, cycle := g.knotOf(Hold{name, position})
	if !cycle {
		return nil, false
	}
	for next := name; next != "" && !slices.Contains(names, next); next = k.via[next] {
		names = append(names, next)
	}
	return names, !slices.ContainsFunc(k.waits, func(other Hold) bool {
		if other.Token <= position {
			return false
		}
		_, cycle := g.knotOf(other)
		return cycle
	})
}

// Deadlock is the error that ends the victim of a cycle.
func Deadlock(names []string) error {
	var text strings.Builder
	for _, name := range names {
		fmt.Fprintf(&text, "%q, whose holder waits for ", name)
	}
	return fmt.Errorf("%w: this call waits for %s%q; take them with AcquireAll, or always in one order", driver.ErrDeadlock, text.String(), names[0])
}
