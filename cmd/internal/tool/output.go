package tool

import (
	"encoding/json"
	"fmt"
	"io"
	"strconv"
	"strings"
	"time"
	"unicode"
	"unicode/utf16"

	"github.com/locks/locks/cmd/internal/survey"
	"github.com/locks/locks/internal/store"
)

// holder is the JSON form of a sqllock.Info. It lacks what the store does not know.
type holder struct {
	Name       string    `json:"name"`
	Owner      string    `json:"owner"`
	Token      int64     `json:"token"`
	Mode       string    `json:"mode"`
	Limit      int       `json:"limit,omitzero"`
	Revoked    bool      `json:"revoked"`
	AcquiredAt time.Time `json:"acquired_at,omitzero"`
	ExpiresAt  time.Time `json:"expires_at,omitzero"`
	Age        *float64  `json:"age_seconds,omitzero"`
	Left       *float64  `json:"left_seconds,omitzero"`
}

func holdersOf(n survey.Name) []holder {
	all := make([]holder, len(n.Holders))
	for i, info := range n.Holders {
		all[i] = holder{
			Name: info.Name, Owner: info.Owner, Token: info.Token, Mode: "exclusive", Limit: info.Limit, Revoked: info.Revoked,
			AcquiredAt: info.AcquiredAt.UTC(), ExpiresAt: info.ExpiresAt.UTC(),
			Age: between(info.AcquiredAt, info.ListedAt), Left: between(info.ListedAt, info.ExpiresAt),
		}
		if info.Shared {
			all[i].Mode = "shared"
		} else if info.Limit > 0 {
			all[i].Mode = "permit"
		}
	}
	return all
}

func (h holder) mode() string {
	mode := h.Mode
	if h.Limit > 0 {
		mode = fmt.Sprint("1 of ", h.Limit)
	}
	if h.Revoked {
		mode += ", revoked"
	}
	return mode
}

type waiter struct {
	Owner  string    `json:"owner"`
	Since  time.Time `json:"since,omitzero"`
	Waited *float64  `json:"wait_seconds,omitzero"`
}

func waitersOf(n survey.Name) []waiter {
	all := make([]waiter, len(n.Waiters))
	for i, w := range n.Waiters {
		all[i] = waiter{w.Owner, w.Since.UTC(), between(w.Since, n.Now)}
	}
	return all
}

// session is the JSON form of a session of the server that bears on a name.
type session struct {
	Kind        store.BlockerKind `json:"kind"`
	Blocks      bool              `json:"blocks"` // false for a waiter, and for a guard whose holder is there
	Waiting     bool              `json:"waiting,omitzero"`
	Unsure      bool              `json:"unsure,omitzero"`
	ID          int64             `json:"id,omitzero"`
	User        string            `json:"user,omitzero"`
	Client      string            `json:"client,omitzero"`
	Application string            `json:"application,omitzero"`
	State       string            `json:"state,omitzero"`
	Age         *float64          `json:"age_seconds,omitzero"`
	End         string            `json:"end,omitzero"`
	Unknown     string            `json:"unknown,omitzero"`
}

// sessionsOf has one without an id for a lock whose sessions the server hides.
func sessionsOf(n survey.Name) []session {
	all := []session{}
	for _, b := range n.Blockers {
		s := session{Kind: b.Kind, Blocks: n.Outlived(b) || b.Open && b.Kind != store.ByGuard, Unsure: b.Unsure, Unknown: b.Unknown}
		if len(b.Sessions) == 0 {
			all = append(all, s)
		}
		for _, p := range b.Sessions {
			s := s
			s.Blocks, s.Waiting = s.Blocks && !p.Waiting, p.Waiting
			s.ID, s.User, s.Client, s.Application, s.State, s.End = p.ID, p.User, p.Client, p.Application, p.State, p.End
			if p.State != "" {
				s.Age = seconds(p.Age)
			}
			all = append(all, s)
		}
	}
	return all
}

// who is "session 12", with what else the server shows.
func (s session) who() string {
	var facts []string
	for _, fact := range [][2]string{{"user ", s.User}, {"client ", s.Client}, {"application ", s.Application}, {"", s.State}} {
		if fact[1] != "" {
			facts = append(facts, fact[0]+printable(fact[1]))
		}
	}
	if s.Age != nil {
		facts = append(facts, "age "+span(s.Age))
	}
	if len(facts) == 0 {
		return s.brief()
	}
	return fmt.Sprintf("%s (%s)", s.brief(), strings.Join(facts, ", "))
}

// has reports whether the session has its lock, and does not just wait for it.
func (s session) has() bool { return !s.Waiting && s.End != "" }

func (s session) brief() string {
	switch {
	case s.ID == 0:
		return "a transaction"
	case s.Unsure:
		return fmt.Sprint("perhaps session ", s.ID)
	}
	return fmt.Sprint("session ", s.ID)
}

func between(from, to time.Time) *float64 {
	if from.IsZero() || to.IsZero() {
		return nil
	}
	return seconds(to.Sub(from))
}

func seconds(d time.Duration) *float64 {
	s := max(d.Seconds(), 0)
	return &s
}

func writeJSON[T any](w io.Writer, value T) error {
	text, err := asJSON(value, "")
	if err == nil {
		_, err = fmt.Fprintln(w, text)
	}
	return err
}

// asJSON also escapes those characters that JSON allows, but that can control a terminal.
func asJSON[T any](value T, indent string) (string, error) {
	text, err := json.MarshalIndent(value, indent, "  ")
	var b strings.Builder
	for _, r := range string(text) {
		if r == '\n' || unicode.IsGraphic(r) {
			b.WriteRune(r)
			continue
		}
		for _, unit := range utf16.AppendRune(nil, r) {
			fmt.Fprintf(&b, `\u%04x`, unit)
		}
	}
	return b.String(), err
}

func span(seconds *float64) string {
	if seconds == nil {
		return "-"
	}
	d := time.Duration(*seconds * float64(time.Second))
	if d < 10*time.Second {
		return d.Round(100 * time.Millisecond).String()
	}
	return d.Round(time.Second).String()
}

// printable quotes text that a terminal would act on, or a reader could not see.
func printable(text string) string {
	if quoted := strconv.Quote(text); quoted != `"`+strings.TrimSpace(text)+`"` {
		return quoted
	}
	return text
}
