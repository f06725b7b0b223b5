package faults_test

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"

	"github.com/locks/locks/tests/faults/internal/history"
)

// tally is what storms have done.
type tally struct{ faults, contended, writes, grants int }

func (a tally) plus(b tally) tally {
	return tally{a.faults + b.faults, a.contended + b.contended, a.writes + b.writes, a.grants + b.grants}
}

func (r *run) tally() tally {
	return tally{r.Count(history.Injured), history.Contended(r.Events()), r.Count(history.Wrote), r.Count(history.Granted)}
}

// score adds up the storms that have ended.
type score struct {
	mu       sync.Mutex
	backends map[string]tally // by site and backend
	sum      tally
}

func (s *score) add(backend string, a tally) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.backends[backend], s.sum = s.backends[backend].plus(a), s.sum.plus(a)
}

func (s *score) total() tally {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.sum
}

// enough reports whether the totals that the flags ask for are reached.
func (s *score) enough() bool {
	sum := s.total()
	return sum.contended >= *minContended && sum.writes >= *minWrites && sum.faults >= *minFaults
}

// String is a table in Markdown. It is for when no storm is under way.
func (s *score) String() string {
	lines := []string{"| Site and backend | Faults | Contended grants | Guarded writes | All grants |", "|---|---|---|---|---|"}
	row := func(name string, a tally) {
		lines = append(lines, fmt.Sprintf("| %s | %d | %d | %d | %d |", name, a.faults, a.contended, a.writes, a.grants))
	}
	for _, name := range slices.Sorted(maps.Keys(s.backends)) {
		row(name, s.backends[name])
	}
	row("**All**", s.sum)
	return strings.Join(lines, "\n")
}
