package redis

import (
	"errors"

	"github.com/locks/locks/redis/internal/transport"
	"github.com/locks/locks/sqllock/driver"
)

// standings are the servers' words on one grant: nil, or why it is lost.
type standings = transport.Answers[error]

// splitLoss makes an answer of an error that may say that a grant is lost.
func splitLoss(err error) (standing, failure error) {
	if errors.Is(err, driver.ErrLost) {
		return err, nil
	}
	return nil, err
}

// errOpen means that a grant may or may not stand on a majority.
var errOpen = errors.New("undecided")

// verdict returns nil, why the grant is lost, or errOpen.
func verdict(as standings) error {
	said := func(what error) int { return as.Count(func(err error) bool { return errors.Is(err, what) }) }
	switch {
	case said(driver.ErrRevoked) > 0:
		return driver.ErrRevoked
	case said(nil) >= as.Quorum():
		return nil
	case said(driver.ErrLost) <= as.Spare():
		return errOpen
	case said(driver.ErrForcedOut) > 0:
		return driver.ErrForcedOut
	}
	return errGone
}

func decided(as standings) bool { return !errors.Is(verdict(as), errOpen) }

// outcome is the verdict for a caller.
func outcome(as standings) error {
	if !decided(as) {
		return as.Failure()
	}
	return verdict(as)
}
