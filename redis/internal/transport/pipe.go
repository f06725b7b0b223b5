package transport

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/locks/locks/internal/batch"
	"github.com/locks/locks/sqllock/driver"
)

const (
	// lanes lets the server work on one flight while the client prepares another.
	// With more, flights are smaller, and cost both sides more for each op.
	lanes = 2
	// overtakeAfter is how long a flight holds up the ops behind it. go-redis
	// takes seconds to give up a silent connection, which would cost the leases
	// of the renewals that queue meanwhile.
	overtakeAfter = 25 * time.Millisecond
	// maxFlights bounds the connections that a slow server ties up.
	maxFlights = 8
	// flightLimit is when go-redis stops trying.
	flightLimit = 10 * time.Second
)

// pipe carries ops to one Redis process. The ops that gather while a pipeline
// is under way make the next one, which is called a flight.
type pipe struct {
	server *Server
	queue  *batch.Coalescer[*Op]
	slots  chan struct{}
	known  atomic.Pointer[Condition] // as last read
}

func newPipe(s *Server) *pipe {
	p := &pipe{server: s, slots: make(chan struct{}, maxFlights)}
	p.queue = batch.New(lanes, driver.MaxRenewals, p.launch)
	return p
}

func (p *pipe) launch(calls []*batch.Call[*Op]) {
	p.slots <- struct{}{}
	landed := make(chan struct{})
	ops := make([]*Op, 0, len(calls))
	for _, call := range calls {
		if o := call.Item; !o.taken.Swap(true) {
			o.landed, ops = landed, append(ops, o)
		}
	}
	go func() {
		defer close(landed)
		ctx, cancel := context.WithTimeout(context.Background(), flightLimit)
		defer cancel()
		// A client with no read timeout may never come back for its slot.
		vacate := sync.OnceFunc(func() { <-p.slots })
		defer vacate()
		defer context.AfterFunc(ctx, vacate)()
		p.fly(ctx, ops)
	}()

	timer := time.NewTimer(overtakeAfter)
	defer timer.Stop()
	select {
	case <-landed:
	case <-timer.C:
	}
}
