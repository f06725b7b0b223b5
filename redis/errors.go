package redis

import (
	"errors"
	"fmt"

	"github.com/locks/locks/sqllock/driver"
)

var (
	errGone    = fmt.Errorf("%w, or Redis lost its key", driver.ErrExpired)
	errNoToken = fmt.Errorf("%w: no grant with that token holds the name", driver.ErrLost)
	errShared  = fmt.Errorf("%w: Redis has exclusive locks only; Shared and WithLimit need the lock table", errors.ErrUnsupported)
)

// notSent marks the error of an Acquire that has left nothing behind.
func notSent(err error) error { return fmt.Errorf("%w (%w)", err, driver.ErrNotSent) }
