package redis

import "time"

// Option configures [New] or [NewRedlock]. One that is out of range makes every
// call of a Locker fail with sqllock.ErrInvalidArgument.
type Option struct {
	apply func(*config)
	err   error
}

type config struct {
	replicas       int
	replicaTimeout time.Duration
}

// WithReplicas makes a grant, a renewal and a tick of Once count only when n
// replicas have confirmed it within timeout, which is from 1 ms to 5 s and
// should be well under a third of the lease. Otherwise the call fails as
// unavailable. A lock then survives a failover to one of those replicas, but
// not to another, so give the number of all that can be promoted.
//
// By default nothing waits for replicas.
func WithReplicas(n int, timeout time.Duration) Option {
	switch {
	case n < 1:
		return Option{err: invalid("WithReplicas: the number of replicas is %d, and must be at least 1", n)}
	case timeout < time.Millisecond || timeout > 5*time.Second:
		return Option{err: invalid("WithReplicas: the timeout is %v, and must be from 1ms to 5s", timeout)}
	}
	return Option{apply: func(c *config) { c.replicas, c.replicaTimeout = n, timeout }}
}
