package redis

import (
	"time"

	goredis "github.com/redis/go-redis/v9"

	"github.com/locks/locks/redis/internal/transport"
)

// Option configures [New] or [NewRedlock]. One that is out of range makes every
// call of a Locker fail with sqllock.ErrInvalidArgument.
type Option struct {
	apply func(*transport.Config)
	err   error
}

// BestEffort is for locks of which a second holder only wastes work. The driver
// then grants at once after a restart, accepts a server that evicts, runs Once
// where ticks can be lost, and waits for no replica unless [WithReplicas] says so.
func BestEffort() Option {
	return Option{apply: func(c *transport.Config) { c.Unchecked = true }}
}

// WithReplicas makes a grant, a renewal and a tick of Once count only when at
// least n replicas have confirmed it within timeout, which is from 1 ms to 5 s
// and should be well under a third of the lease. Otherwise the call fails as
// unavailable.
//
// With or without it, they wait for as many replicas as the master has had, by
// default for a second. This option also holds a new master to a number.
func WithReplicas(n int, timeout time.Duration) Option {
	switch {
	case n < 1:
		return Option{err: transport.Invalid("WithReplicas: the number of replicas is %d, and must be at least 1", n)}
	case timeout < time.Millisecond || timeout > 5*time.Second:
		return Option{err: transport.Invalid("WithReplicas: the timeout is %v, and must be from 1ms to 5s", timeout)}
	}
	return Option{apply: func(c *transport.Config) { c.Replicas, c.ReplicaTimeout = n, timeout }}
}

func newServer(client goredis.UniversalClient, options []Option) *transport.Server {
	config := transport.Config{ReplicaTimeout: time.Second, Probe: func(i int, nonce string, life time.Duration) *transport.Op {
		return transport.NewOp(voidScript, []string{groups[i] + "void:" + nonce}, nonce, transport.Millis(life))
	}}
	for _, o := range options {
		if o.err != nil {
			return transport.Refusing(o.err)
		}
		if o.apply != nil {
			o.apply(&config)
		}
	}
	return transport.New(client, config)
}
