package zk

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"strconv"
	"strings"
	"sync"
	"time"
	"unicode"

	"github.com/go-zookeeper/zk"

	"github.com/locks/locks/sqllock/driver"
)

// Option configures [New].
type Option struct{ apply func(*backend) error }

// WithDigest authenticates with ZooKeeper's digest scheme, and gives every node
// that the driver creates an ACL that admits this user alone. The password is
// sent as plain text unless [WithDialer] adds TLS. By default the driver does
// not authenticate, and its nodes are open to every client.
func WithDigest(user, password string) Option {
	return Option{func(b *backend) error {
		if user == "" || strings.Contains(user, ":") {
			return errors.New("the digest user must not be empty or contain a colon")
		}
		b.credentials = []byte(user + ":" + password)
		b.acl = zk.DigestACL(zk.PermAll, user, password)
		return nil
	}}
}

// WithDialer opens connections with dial, which gets each server's host name
// unresolved. For TLS, pass the DialContext method of a [crypto/tls.Dialer].
// The default is plain TCP.
func WithDialer(dial func(ctx context.Context, network, address string) (net.Conn, error)) Option {
	return Option{func(b *backend) error {
		if dial == nil {
			return errors.New("the dialer is nil")
		}
		b.dial = dial
		return nil
	}}
}

// New returns a driver that keeps its locks under the path root, which it
// creates if need be. servers are the members of one ensemble, each as "host"
// or "host:port".
//
// New does no I/O. A bad argument makes every call of a Locker fail with
// sqllock.ErrInvalidArgument. The driver opens one session for each lease length
// in use, and closes it after a minute without use, or in Locker.Close.
func New(servers []string, root string, options ...Option) driver.Driver {
	b := &backend{
		acl:      zk.WorldACL(zk.PermAll),
		dial:     new(net.Dialer).DialContext,
		sessions: map[*session]struct{}{},
		current:  map[time.Duration]*session{},
		claims:   map[string]*claim{},
	}
	var serversErr, rootErr error
	b.servers, serversErr = parseServers(servers)
	b.layout, rootErr = newLayout(root)
	b.err = errors.Join(serversErr, rootErr)
	for _, o := range options {
		if o.apply != nil {
			b.err = errors.Join(b.err, o.apply(b))
		}
	}
	return b
}

type backend struct {
	layout
	servers     []string
	acl         []zk.ACL
	credentials []byte
	dial        func(ctx context.Context, network, address string) (net.Conn, error)
	err         error // what is wrong with the arguments of New

	mu       sync.Mutex
	sessions map[*session]struct{}      // all that have anything running
	current  map[time.Duration]*session // those that take new calls, by the lease asked for
	claims   map[string]*claim          // by grant id
}

var _ interface {
	driver.Lister
	driver.Revoker
	driver.TickRecorder
	driver.Closer
} = (*backend)(nil)

// Validate lets the commands report a bad URL before they use it.
func (b *backend) Validate() error { return b.err }

// parseServers returns each server as host:port. An entry may itself be a list
// with commas, as in ZooKeeper's connection strings. Its errors quote nothing,
// since a mistyped URL can put a password here.
func parseServers(given []string) ([]string, error) {
	var servers []string
	for entry := range strings.SplitSeq(strings.Join(given, ","), ",") {
		if entry = strings.TrimSpace(entry); entry == "" {
			continue
		}
		host, port, err := net.SplitHostPort(entry)
		if err != nil {
			host, port = strings.TrimSuffix(strings.TrimPrefix(entry, "["), "]"), strconv.Itoa(zk.DefaultPort)
		}
		number, err := strconv.ParseUint(port, 10, 16)
		if err != nil || number == 0 || !isHost(host) {
			return nil, fmt.Errorf("ZooKeeper server %d is not a host or host:port, with a port from 1 to 65535", len(servers)+1)
		}
		servers = append(servers, net.JoinHostPort(host, port))
	}
	if len(servers) == 0 {
		return nil, errors.New("no ZooKeeper server is given")
	}
	return servers, nil
}

func isHost(s string) bool {
	if _, err := netip.ParseAddr(s); err == nil {
		return !strings.ContainsAny(s, "[]")
	}
	return s != "" && !strings.ContainsFunc(s, func(r rune) bool {
		return !unicode.IsLetter(r) && !unicode.IsDigit(r) && !strings.ContainsRune(".-_", r)
	})
}
