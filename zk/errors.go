package zk

import (
	"fmt"

	"github.com/locks/locks/sqllock/driver"
)

// Why a grant is lost.
var (
	errNodeGone    = fmt.Errorf("%w: its ZooKeeper node was deleted", driver.ErrForcedOut)
	errSessionGone = fmt.Errorf("%w with its ZooKeeper session", driver.ErrExpired)
	errNoGrant     = fmt.Errorf("%w: that grant does not hold the name", driver.ErrLost)
)
