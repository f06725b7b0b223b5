package transport

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	goredis "github.com/redis/go-redis/v9"

	"github.com/locks/locks/sqllock/driver"
)

// ErrForeign is wrapped by the error for a key that another program has written.
var ErrForeign = errors.New("holds something that sqllock did not write; delete the key, or use another database")

// Foreign returns that error.
func Foreign(key string) error { return fmt.Errorf("the Redis key %q %w", key, ErrForeign) }

// Invalid is the error for a bad argument of a constructor.
func Invalid(format string, args ...any) error {
	return fmt.Errorf("%w: %s", driver.ErrInvalidArgument, fmt.Sprintf(format, args...))
}

// wrapped matches what Redis before 7 puts ahead of a reply that a script has met.
var wrapped = regexp.MustCompile(`^ERR Error running script .*?: -`)

// isReply reports whether err came from Redis, rather than from the way there.
func isReply(err error) bool { return errors.As(err, new(goredis.Error)) }

// says reports whether err is a reply of Redis that starts with one of the prefixes.
func says(err error, prefixes ...string) bool {
	var reply goredis.Error
	if !errors.As(err, &reply) {
		return false
	}
	text := strings.TrimPrefix(wrapped.ReplaceAllString(reply.Error(), ""), "ERR ")
	return slices.ContainsFunc(prefixes, func(prefix string) bool { return strings.HasPrefix(text, prefix) })
}

// mentions is says for the replies that have no code of their own.
func mentions(err error, phrases ...string) bool {
	var reply goredis.Error
	return errors.As(err, &reply) && slices.ContainsFunc(phrases, func(phrase string) bool { return strings.Contains(reply.Error(), phrase) })
}

// notNow reports whether err is a reply that a server in a passing state gives
// before a script's first write.
func notNow(err error) bool {
	return says(err, "READONLY", "LOADING", "BUSY ", "MASTERDOWN", "CLUSTERDOWN", "TRYAGAIN", "NOREPLICAS", "UNBLOCKED",
		"MOVED", "ASK ", "OOM", "MISCONF", "max number of clients")
}

// explain sorts an error of go-redis by what the caller can do. Those that need
// a person are listed. Any other is ErrUnavailable, since each version of Redis
// and each proxy has its own words for an outage. keys are the script's.
func (s *Server) explain(err error, keys []string) error {
	untrusted := errors.As(err, new(*tls.CertificateVerificationError))
	switch {
	case errors.Is(err, errors.ErrUnsupported):
		return err
	case says(err, "FOREIGN 1"):
		return Foreign(keys[0])
	case says(err, "FOREIGN 2"):
		return Foreign(keys[1])
	case says(err, "NOAUTH ", "WRONGPASS ", "AUTH ", "Client sent AUTH", "invalid password"), mentions(err, "unauthenticated"):
		return fmt.Errorf("the Redis server wants another user name or password: %w", err)
	case says(err, "NOPERM "), mentions(err, "The user executing the script", "ACL failure"):
		return fmt.Errorf("the Redis user lacks a permission; see its ACL, which must have +info too: %w", err)
	case says(err, "MOVED") && s.cluster == nil:
		return fmt.Errorf("the Redis server is a Cluster node; use a Cluster client, or mode=cluster in a URL: %w", err)
	case says(err, "unknown command"), mentions(err, "Unknown Redis command", "non deterministic", "Error compiling script"):
		return fmt.Errorf("the server cannot run the lock's scripts; use a master of Redis 5 or later, with no command renamed, and a Sentinel only with master_name: %w", err)
	case untrusted, says(err, "DENIED", "DB index", "invalid DB index", "SELECT is not allowed", "This instance has cluster support disabled"):
		return fmt.Errorf("the settings of the Redis client do not fit the server: %w", err)
	case errors.Is(err, goredis.ErrClosed):
		return fmt.Errorf("%w; close the Locker before its client", err)

	case says(err, "READONLY"):
		return fmt.Errorf("%w: the Redis server is a replica; unless a failover is under way, connect to the master: %w", driver.ErrUnavailable, err)
	case errors.Is(err, context.DeadlineExceeded):
		// Not wrapped, or it would pass for the deadline of the caller.
		return fmt.Errorf("%w: no answer from Redis in time: %s", driver.ErrUnavailable, err.Error())
	}
	return fmt.Errorf("%w: redis: %w", driver.ErrUnavailable, err)
}
