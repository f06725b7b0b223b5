package zk

import (
	"errors"
	"fmt"
	"slices"

	"github.com/go-zookeeper/zk"

	"github.com/locks/locks/sqllock/driver"
)

// Why a session ends. A later call gets a new one, so each is ErrUnavailable.
var (
	errExpired   = fmt.Errorf("%w: the ZooKeeper session expired", driver.ErrUnavailable)
	errCutOff    = fmt.Errorf("%w: no ZooKeeper server answered for a whole session timeout", driver.ErrUnavailable)
	errShortened = fmt.Errorf("%w: a ZooKeeper server shortened the session timeout; give all servers the same maxSessionTimeout", driver.ErrUnavailable)
	errClosed    = fmt.Errorf("%w: the ZooKeeper session was closed", driver.ErrUnavailable)
)

// Why a grant is lost.
var (
	errNodeGone    = fmt.Errorf("%w: its ZooKeeper node was deleted", driver.ErrLost)
	errRevoked     = fmt.Errorf("%w: it was revoked", driver.ErrLost)
	errSessionGone = fmt.Errorf("%w: its ZooKeeper session has ended", driver.ErrLost)
)

var errForeign = errors.New("was not written by sqllock; delete it, or give sqllock a root of its own")

func foreignNode(path string) error { return fmt.Errorf("the ZooKeeper node %q %w", path, errForeign) }

func isAny(err error, targets ...error) bool {
	return slices.ContainsFunc(targets, func(target error) bool { return errors.Is(err, target) })
}

// dropped reports whether err came from the connection, and not from the
// request, which may or may not have taken effect.
func dropped(err error) bool {
	return isAny(err, zk.ErrConnectionClosed, zk.ErrSessionMoved, zk.ErrSessionExpired, zk.ErrNoServer, zk.ErrClosing)
}

// explain turns an error of the client into one for the Locker.
func (b *backend) explain(err error) error {
	switch {
	case dropped(err):
		return fmt.Errorf("%w: %w", driver.ErrUnavailable, err)
	case isAny(err, zk.ErrNoAuth, zk.ErrAuthFailed) && b.credentials == nil:
		return fmt.Errorf("ZooKeeper denies access to %q or a node under it; give a user and password that its ACL admits (%w)", b.root, err)
	case isAny(err, zk.ErrNoAuth, zk.ErrAuthFailed):
		return fmt.Errorf("ZooKeeper denies access to %q or a node under it; check the user and password against its ACL (%w)", b.root, err)
	case errors.Is(err, zk.ErrNoChildrenForEphemerals):
		return fmt.Errorf("an ephemeral ZooKeeper node at, above or under %q %w", b.root, errForeign)
	}
	return err
}
