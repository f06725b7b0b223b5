package redis

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync/atomic"
	"time"

	"github.com/locks/locks/sqllock/driver"
)

const (
	// grace is how long a healthy server is awaited once the others have settled
	// a question. Without it, a lock's next holder would meet its remains there.
	grace = 100 * time.Millisecond
	// afterlife is how long an op for a server that is not awaited stays queued.
	afterlife = time.Second
)

// member is one server of a Redlock.
type member struct {
	*server
	ailing atomic.Bool // its last answer was a failure, or overdue
}

// answer is what one server said. Its err is never about the lock itself.
type answer[T any] struct {
	value T
	err   error
}

var errPending = fmt.Errorf("%w: no answer in time", driver.ErrUnavailable)

// answers has one entry for each server, with errPending until it has spoken.
type answers[T any] []answer[T]

// quorum is the size of a majority.
func (as answers[T]) quorum() int { return len(as)/2 + 1 }

// spare is the number of servers that a majority can do without.
func (as answers[T]) spare() int { return len(as) - as.quorum() }

// values returns what the servers without an error said.
func (as answers[T]) values() []T {
	values := make([]T, 0, len(as))
	for _, a := range as {
		if a.err == nil {
			values = append(values, a.value)
		}
	}
	return values
}

func (as answers[T]) count(match func(T) bool) (n int) {
	for _, a := range as {
		if a.err == nil && match(a.value) {
			n++
		}
	}
	return n
}

// quorate reports whether a majority has answered.
func (as answers[T]) quorate() bool { return as.count(func(T) bool { return true }) >= as.quorum() }

// hopeless reports whether so many have failed that no majority can answer.
func (as answers[T]) hopeless() bool {
	failed := 0
	for _, a := range as {
		if a.err != nil && !errors.Is(a.err, errPending) {
			failed++
		}
	}
	return failed > as.spare()
}

// failure says why there is no majority. Another try can help unless too many
// servers have failed for a reason that will not pass.
func (as answers[T]) failure() error {
	var causes []string
	var lasting []error
	for i, a := range as {
		if a.err == nil {
			continue
		}
		causes = append(causes, fmt.Sprintf("server %d: %s", i+1, strings.TrimPrefix(a.err.Error(), driver.ErrUnavailable.Error()+": ")))
		if !errors.Is(a.err, driver.ErrUnavailable) {
			lasting = append(lasting, a.err)
		}
	}
	text := fmt.Sprintf("Redlock needs %d of its %d servers to agree", as.quorum(), len(as))
	if len(lasting) > as.spare() {
		return fmt.Errorf("%s, and %d refuse: %w", text, len(lasting), lasting[0])
	}
	return fmt.Errorf("%w: %s", driver.ErrUnavailable, strings.Join(append([]string{text}, causes...), "; "))
}

// poll asks every member at once. It returns when settled holds, or no majority
// can answer, and the healthy members have had their grace; or when ctx ends.
// The calls that are still running then go on for their afterlife.
func poll[T any](ctx context.Context, members []*member, settled func(answers[T]) bool, ask func(ctx context.Context, i int) (T, error)) answers[T] {
	as := make(answers[T], len(members))
	type arrival struct {
		from int
		answer[T]
	}
	arrivals := make(chan arrival, len(members))
	askCtx, cancel := context.WithCancel(context.WithoutCancel(ctx))
	for i, m := range members {
		as[i].err = errPending
		go func() {
			value, err := ask(askCtx, i)
			m.ailing.Store(err != nil)
			arrivals <- arrival{i, answer[T]{value, err}}
		}()
	}
	awaited := func() bool {
		for i, m := range members {
			if errors.Is(as[i].err, errPending) && !m.ailing.Load() {
				return true
			}
		}
		return false
	}

	var overdue <-chan time.Time
	for range members {
		if settled(as) || as.hopeless() {
			if !awaited() {
				time.AfterFunc(afterlife, cancel)
				return as
			}
			if overdue == nil {
				overdue = time.After(grace)
			}
		}
		select {
		case a := <-arrivals:
			as[a.from] = a.answer
			continue
		case <-ctx.Done():
		case <-overdue:
			for i, m := range members {
				if errors.Is(as[i].err, errPending) {
					m.ailing.Store(true)
				}
			}
		}
		time.AfterFunc(afterlife, cancel)
		return as
	}
	cancel()
	return as
}

// standings are the servers' words on one grant: nil, errGone or errRevoked.
type standings = answers[error]

// splitLoss makes an answer of an error that may say that a grant is lost.
func splitLoss(err error) (standing, failure error) {
	if errors.Is(err, driver.ErrLost) {
		return err, nil
	}
	return nil, err
}

// errOpen means that a grant may or may not stand on a majority.
var errOpen = errors.New("undecided")

// verdict returns nil, errGone, errRevoked or errOpen.
func verdict(as standings) error {
	said := func(what error) int { return as.count(func(err error) bool { return errors.Is(err, what) }) }
	switch {
	case said(errRevoked) > 0:
		return errRevoked
	case said(nil) >= as.quorum():
		return nil
	case said(errGone) > as.spare():
		return errGone
	}
	return errOpen
}

func decided(as standings) bool { return !errors.Is(verdict(as), errOpen) }

// outcome is the verdict for a caller.
func outcome(as standings) error {
	if !decided(as) {
		return as.failure()
	}
	return verdict(as)
}
