package redis

import (
	"cmp"
	"errors"
	"fmt"
	"time"

	"github.com/locks/locks/redis/internal/transport"
	"github.com/locks/locks/sqllock/driver"
)

// The rules for a server that can forget. The driver and the doctor both go by them.

// restartWait is how long a server that a restart may have emptied grants
// nothing. It cannot know which leases it has forgotten, so this is also the
// longest that it gives. It is the Locker's default lease.
const restartWait = 30 * time.Second

const (
	makeDurable = "set appendonly yes and appendfsync always, and allow CONFIG GET"
	optOut      = "or, if a second holder only wastes work, use redis.BestEffort() or best_effort=true"
)

// forgets reports whether a restart can lose a write that the server has
// answered. c is nil under BestEffort.
func forgets(c *transport.Condition) bool { return c != nil && (!c.AppendLog || c.Fsync != "always") }

func eviction(c *transport.Condition) error {
	if c.Limited && c.Policy != "noeviction" {
		return fmt.Errorf("the Redis server evicts held locks when its memory is full (maxmemory-policy %q); set noeviction; %s", c.Policy, optOut)
	}
	return nil
}

// restarted returns a [*driver.Busy] while a forgotten lease may be running.
func restarted(c *transport.Condition) error {
	left := restartWait + time.Second - c.Uptime
	if !forgets(c) || left <= 0 {
		return nil
	}
	return &driver.Busy{Within: left, Left: left, Stuck: fmt.Errorf(
		"the Redis server has just started and may have forgotten a holder, so it grants nothing for another %v; to avoid this wait, %s; %s", left, makeDurable, optOut)}
}

// mayGrant is the rule for every grant.
func mayGrant(c *transport.Condition) error { return cmp.Or(eviction(c), restarted(c)) }

// mayFix is the rule for a lease that is not renewed, and so cannot be shortened.
func mayFix(c *transport.Condition, lease time.Duration) error {
	if forgets(c) && lease > restartWait {
		return fmt.Errorf("%w: a fixed lease of over %v on a Redis server that a restart empties; let the lock be renewed, or %s; %s",
			errors.ErrUnsupported, restartWait, makeDurable, optOut)
	}
	return nil
}

// mayRecord is the rule for Once. With appendfsync everysec, a crash of the host
// can lose the last second's ticks, as a crash of their callers could have.
func mayRecord(c *transport.Condition) error {
	if !c.AppendLog {
		return fmt.Errorf("%w: Once on a Redis server that forgets its ticks in a restart; set appendonly yes; %s", errors.ErrUnsupported, optOut)
	}
	return nil
}

// leaseOn is the lease that a server in condition c gives.
func leaseOn(c *transport.Condition, asked time.Duration) time.Duration {
	if forgets(c) {
		return min(asked, restartWait)
	}
	return asked
}
