package tool

import (
	"fmt"
	"io"
	"slices"
	"text/tabwriter"
	"time"

	"github.com/spf13/cobra"

	"github.com/locks/locks/cmd/internal/cli"
	"github.com/locks/locks/cmd/internal/survey"
	"github.com/locks/locks/internal/store"
	"github.com/locks/locks/sqllock"
)

// shownLines is how many holders, and how many waiters, fit on the screen.
const shownLines = 10

func (t *tool) showCommand() *cobra.Command {
	var asJSON bool
	cmd := &cobra.Command{
		Use:   "show NAME",
		Short: "Say why a lock cannot be had",
		Long: `Say why a lock cannot be had: its holders, its queue, any deadlock, its last
ending and tick, and each session of the server that has a guard, a row lock or
an advisory lock on it, with the statement that would end that session.`,
		Example: "  sqllock show order:42",
		Args:    oneName,
		RunE: cli.Run(func(cmd *cobra.Command, args []string) error {
			return t.withView(cmd, func(_ *sqllock.Locker, v view) error {
				n, err := v.Look(cmd.Context(), args[0])
				if err != nil {
					return err
				}
				d := detailOf(n)
				if d.State == "free" {
					noPatterns(cmd, n.Name)
				}
				if asJSON {
					return writeJSON(cmd.OutOrStdout(), d)
				}
				return d.write(cmd.OutOrStdout())
			})
		}),
	}
	cmd.Flags().BoolVar(&asJSON, "json", false, "print a JSON object, with every holder and waiter")
	return cmd
}

type detail struct {
	Name       string    `json:"name"`
	State      string    `json:"state"`
	Holders    []holder  `json:"holders"`
	Waiters    []waiter  `json:"waiters"`
	Sessions   []session `json:"sessions"`
	LastTick   time.Time `json:"last_tick,omitzero"`
	LastEnding ending    `json:"last_ending,omitzero"`
	Deadlock   []string  `json:"deadlock,omitzero"`
}

func detailOf(n survey.Name) detail {
	d := detail{n.Name, "free", holdersOf(n), waitersOf(n), sessionsOf(n), n.LastTick.UTC(), ending{}, n.Cycle}
	for _, e := range n.Endings {
		d.LastEnding = endingOf(e)
	}
	switch {
	case n.Blocked:
		d.State = "blocked"
	case len(d.Holders) > 0 || slices.ContainsFunc(d.Sessions, func(s session) bool { return s.Blocks }):
		d.State = "held"
	}
	return d
}

func (d detail) write(w io.Writer) error {
	table := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	line := func(label, format string, args ...any) {
		_, _ = fmt.Fprintf(table, "%s\t%s\n", label, fmt.Sprintf(format, args...)) // Flush reports an error
	}
	line("name", "%s", printable(d.Name))
	if d.State == "blocked" {
		line("state", "blocked: a guarded transaction has outlived its lock; a waiter or the reaper ends it a lease later")
	} else {
		line("state", "%s", d.State)
	}
	for _, h := range d.Holders[:min(len(d.Holders), shownLines)] {
		line("holder", "%s (%s, token %d, age %s, left %s)", printable(h.Owner), h.mode(), h.Token, span(h.Age), span(h.Left))
	}
	if more := len(d.Holders) - shownLines; more > 0 {
		line("", "and %d more", more)
	}
	for i, w := range d.Waiters[:min(len(d.Waiters), shownLines)] {
		line(fmt.Sprint("waiter ", i+1), "%s (waited %s)", printable(w.Owner), span(w.Waited))
	}
	if more := len(d.Waiters) - shownLines; more > 0 {
		line("", "and %d more", more)
	}
	for i, name := range d.Deadlock {
		line("deadlock", "the holder of %q waits for %q", name, d.Deadlock[(i+1)%len(d.Deadlock)])
	}
	for _, s := range d.Sessions {
		switch {
		case s.Waiting:
			line(string(s.Kind), "%s waits for it", s.who())
		case !s.Blocks && s.End == "" && s.Kind != store.ByGuard:
			line(string(s.Kind), "unknown")
		default:
			line(string(s.Kind), "%s", s.who())
		}
		if s.has() {
			line("", "to end it: %s;", printable(s.End))
		}
		if s.Unknown != "" {
			line("", "%s", s.Unknown)
		}
	}
	if slices.ContainsFunc(d.Sessions, func(s session) bool { return s.Unsure }) {
		line("", "the server cannot tell which it is, so some of these may have nothing to do with the name")
	}
	if e := d.LastEnding; e.Reason != "" {
		line("last ending", "%s at %s: %s (token %d, held %s)", e.Reason, e.EndedAt.Format(time.RFC3339), printable(e.Owner), e.Token, e.held())
	}
	line("last tick", "%s", tickText(d.LastTick))
	return table.Flush()
}
