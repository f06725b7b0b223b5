package redis

import (
	"sync"
	"time"
)

// strayLife is how long an unanswered command is taken to be able to arrive.
// A system gives up the unsent data of a closed socket sooner.
const strayLife = 2 * time.Minute

// claims counts, for each grant id, the acquires that may yet reach the server.
// A release of such an id could be overtaken, so it voids the id first.
type claims struct {
	mu   sync.Mutex
	open map[string]int
}

func (c *claims) add(id string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.open == nil {
		c.open = map[string]int{}
	}
	c.open[id]++
}

func (c *claims) has(id string) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.open[id] > 0
}

// drop closes the claim of an op, if it is an acquire.
func (c *claims) drop(o *op) {
	if o.script != acquireScript {
		return
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.open[o.id]--; c.open[o.id] == 0 {
		delete(c.open, o.id)
	}
}

// land closes the claims of a finished flight: later, for those with a stray copy.
func (c *claims) land(ops []*op) {
	for _, o := range ops {
		if o.script == acquireScript && o.result.unanswered {
			time.AfterFunc(strayLife, func() { c.drop(o) })
		} else {
			c.drop(o)
		}
	}
}
