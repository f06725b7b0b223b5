package reaper

import (
	"context"
	"database/sql"
	"log/slog"
	"math"
	"math/rand/v2"
	"time"

	"github.com/locks/locks/internal/store"
)

const keepEndings = 7 * 24 * time.Hour

// report has claim give a fresh number to some endings, and logs those. An ending
// gets only one such report, so no other reaper logs it too.
func (s *sweep) report(ctx context.Context, conn *sql.Conn, d store.Dialect, claim func(report int64) error) (logged int, err error) {
	report := 1 + rand.Int64N(math.MaxInt64)
	if err = claim(report); err == nil {
		logged, err = s.log(ctx, conn, d, report)
	}
	if err != nil {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.unread = append(s.unread, report)
	}
	return logged, err
}

// catchUp logs the endings that a failed page has claimed.
func (s *sweep) catchUp(ctx context.Context, conn *sql.Conn, d store.Dialect, _ string) (string, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for ; len(s.unread) > 0; s.unread = s.unread[1:] {
		if _, err := s.log(ctx, conn, d, s.unread[0]); err != nil {
			return "", err
		}
	}
	return "", nil
}

// tidy reports a page of the endings that others have found, and deletes what is old.
func (s *sweep) tidy(ctx context.Context, conn *sql.Conn, d store.Dialect, _ string) (next string, err error) {
	var deleted int
	logged, err := s.report(ctx, conn, d, func(report int64) (err error) {
		deleted, err = d.Tidy(ctx, conn, report, keepEndings.Microseconds())
		return err
	})
	s.Deleted += deleted
	if max(deleted, logged) >= pageRows {
		next = "more"
	}
	return next, err
}

// log logs and counts all the endings of a report, or none.
func (s *sweep) log(ctx context.Context, conn *sql.Conn, d store.Dialect, report int64) (int, error) {
	endings, err := d.Reported(ctx, conn, report)
	if err != nil {
		return 0, err
	}
	for _, e := range endings {
		message, count := "crashed holder cleared", &s.Crashed
		switch e.Reason {
		case store.Revoked:
			message, count = "holder was revoked", &s.Revoked
		case store.Forced:
			message, count = "holder was forced out", &s.Forced
		}
		*count++
		s.logger.LogAttrs(ctx, slog.LevelWarn, message, slog.String("name", e.Name), slog.String("owner", e.Owner), slog.Int64("token", e.Token),
			slog.Time("acquired_at", e.Since.UTC()), slog.Time("expired_at", e.EndedAt.UTC()))
	}
	return len(endings), nil
}
