package conn

import (
	"context"
	"slices"
	"sync"
	"time"
)

// The leader expires sessions, and a write that a follower passes on to it does
// not count as a sign of life. The follower reports its live sessions apart,
// every half tick. If it is cut off just after a write, the leader counts the
// timeout from the request before, which with the client's own pings can be a
// third of a lease older.
//
// So a session sends frequent heartbeats, and a write counts as a grant or a
// renewal only if it follows one that is old enough to have been reported, and
// young enough to lie within the tenth of a lease by which a holder gives up
// early. The report and the write take the same connection, in that order.

func beatInterval(lease time.Duration) time.Duration { return min(lease/40, time.Second) }
func reportTime(lease time.Duration) time.Duration   { return min(lease/24, 2*time.Second) }
func oldestBeat(lease time.Duration) time.Duration   { return lease / 12 }

// beat is a request that a server received between two times.
type beat struct{ sent, answered time.Time }

// heartbeats is the latest beats of a session.
type heartbeats struct {
	mu    sync.Mutex
	beats [8]beat
	next  int
}

func (h *heartbeats) record(b beat) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.beats[h.next] = b
	h.next = (h.next + 1) % len(h.beats)
}

// covers reports whether a write sent at now can count as a renewal.
func (h *heartbeats) covers(now time.Time, lease time.Duration) bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	return slices.ContainsFunc(h.beats[:], func(b beat) bool {
		// The monotonic clock stands still while a machine is suspended.
		age := max(now.Sub(b.sent), now.Round(0).Sub(b.sent))
		return age <= oldestBeat(lease) && now.Sub(b.answered) >= reportTime(lease)
	})
}

// beat sends a request that any answer satisfies, a refusal included.
func (s *Session) beat() (beat, error) {
	sent := time.Now()
	_, root, err := s.Client.Exists(s.pool.config.Root)
	if Dropped(err) {
		return beat{}, err
	}
	s.noteRoot(root)
	return beat{sent: sent, answered: time.Now()}, nil
}

func (s *Session) keepBeating() {
	for Sleep(s.ctx, beatInterval(s.Lease())) == nil {
		if b, err := s.beat(); err == nil {
			s.heartbeats.record(b)
		}
	}
}

// ShowLife comes before each write that grants or renews. It returns at once
// unless the process or the network has just stalled.
func (s *Session) ShowLife(ctx context.Context) error {
	lease := s.Lease()
	if s.heartbeats.covers(time.Now(), lease) {
		return ctx.Err()
	}
	if _, err := s.beat(); err != nil {
		return err
	}
	if s.heartbeats.covers(time.Now(), lease) { // it had to connect again
		return ctx.Err()
	}
	return Sleep(ctx, reportTime(lease))
}
