package transport

import (
	"sync"
	"time"
)

// StrayLife is how long an unanswered command is taken to be able to arrive.
// A system gives up the unsent data of a closed socket sooner.
const StrayLife = 2 * time.Minute

// strays counts, for each id, the expected ops that may yet reach the server.
type strays struct {
	mu   sync.Mutex
	open map[string]int
}

// Expect makes [Server.MayArrive] true for the id of o, until o is known to
// have run or not. o must then be given to Do.
func (s *Server) Expect(o *Op) *Op {
	s.strays.mu.Lock()
	defer s.strays.mu.Unlock()
	if s.strays.open == nil {
		s.strays.open = map[string]int{}
	}
	s.strays.open[o.id]++
	o.expected = true
	return o
}

// Remember makes [Server.MayArrive] true for id, for [StrayLife].
func (s *Server) Remember(id string) {
	s.strays.land([]*Op{s.Expect(&Op{id: id, result: Result{Unanswered: true}})})
}

// MayArrive reports whether an expected op with the id could still run.
func (s *Server) MayArrive(id string) bool {
	s.strays.mu.Lock()
	defer s.strays.mu.Unlock()
	return s.strays.open[id] > 0
}

// drop stops expecting o.
func (s *strays) drop(o *Op) {
	if !o.expected {
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.open[o.id]--
	if s.open[o.id] == 0 {
		delete(s.open, o.id)
	}
}

// land drops the ops of a finished flight: later, for those with a stray copy.
func (s *strays) land(ops []*Op) {
	for _, o := range ops {
		if o.expected && o.result.Unanswered {
			time.AfterFunc(StrayLife, func() { s.drop(o) })
		} else {
			s.drop(o)
		}
	}
}
