package zk

import (
	"context"
	"errors"
	"net"
	"strings"
	"sync"
	"time"

	"github.com/go-zookeeper/zk"

	"github.com/locks/locks/sqllock/driver"
	"github.com/locks/locks/zk/internal/conn"
)

// Option configures [New].
type Option struct{ apply func(*conn.Config) error }

// WithDigest authenticates with ZooKeeper's digest scheme. Under a root that is
// missing or open to all, new nodes then admit this user alone; under any other
// they get the root's ACL, with or without this option. The password is sent as
// plain text unless [WithDialer] adds TLS. By default the driver does not authenticate.
func WithDigest(user, password string) Option {
	return Option{func(c *conn.Config) error {
		if user == "" || strings.Contains(user, ":") {
			return errors.New("the digest user must not be empty or contain a colon")
		}
		c.Credentials = []byte(user + ":" + password)
		c.ACL = zk.DigestACL(zk.PermAll, user, password)
		return nil
	}}
}

// WithDialer opens connections with dial, which gets each server's host name
// unresolved. For TLS, pass the DialContext method of a [crypto/tls.Dialer].
// The default is plain TCP.
func WithDialer(dial func(ctx context.Context, network, address string) (net.Conn, error)) Option {
	return Option{func(c *conn.Config) error {
		if dial == nil {
			return errors.New("the dialer is nil")
		}
		c.Dial = dial
		return nil
	}}
}

// New returns a driver that keeps its locks under the path root, which it
// creates if need be. servers are the members of one ensemble, each as "host"
// or "host:port".
//
// New does no I/O. A bad argument makes every call of a Locker fail with
// sqllock.ErrInvalidArgument. The driver opens one session for each lease length
// in use, and more where one cannot carry all the locks. It closes a session after
// a minute without use, or in Locker.Close.
func New(servers []string, root string, options ...Option) driver.Driver {
	config := conn.Config{ACL: zk.WorldACL(zk.PermAll), Dial: new(net.Dialer).DialContext}
	addresses, serversErr := conn.ParseServers(servers)
	paths, rootErr := newLayout(root)
	config.Servers, config.Root, config.Err = addresses, paths.root, errors.Join(serversErr, rootErr)
	for _, o := range options {
		if o.apply != nil {
			config.Err = errors.Join(config.Err, o.apply(&config))
		}
	}
	return &backend{layout: paths, config: config, pool: conn.NewPool(config)}
}

type backend struct {
	layout
	config     conn.Config
	pool       *conn.Pool
	contenders sync.Map // by grant id
}

// session is a ZooKeeper session with the driver's paths and settings.
type session struct {
	*conn.Session
	*backend
}

// adminTimeout is that of the session for calls that hold no lock. It is the
// default lease, so that most programs have one session.
const adminTimeout = 30 * time.Second

// withSession is conn.Call on such a session. One that has sat idle may turn out
// to have expired, and then fn gets one more try on a new one.
func withSession[T any](ctx context.Context, b *backend, fn func(context.Context, session) (T, error)) (result T, err error) {
	for range 2 {
		s, openErr := b.pool.Borrow(ctx, adminTimeout, 0)
		if openErr != nil {
			return result, openErr
		}
		result, err = conn.Call(ctx, s, func(ctx context.Context) (T, error) { return fn(ctx, session{s, b}) })
		s.GiveBack()
		if err == nil || !s.Ended() {
			break
		}
	}
	return result, err
}

var _ interface {
	driver.Queuer
	driver.Revoker
	driver.TickRecorder
	driver.Closer
} = (*backend)(nil)

// Validate lets the commands report a bad URL before they use it.
func (b *backend) Validate() error { return b.config.Err }

func (b *backend) Close(ctx context.Context) error { return b.pool.Close(ctx) }
