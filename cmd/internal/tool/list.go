package tool

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/locks/locks/cmd/internal/cli"
	"github.com/locks/locks/cmd/internal/survey"
	"github.com/locks/locks/sqllock"
)

const (
	// explainedNames is for how many blocked names a list looks up the sessions,
	// which can take a third of a second each.
	explainedNames = 20
	// alignedRows is how many lines of a table are kept in memory, and line up.
	alignedRows = 1000
)

func (t *tool) listCommand() *cobra.Command {
	var (
		asJSON, watch bool
		interval      time.Duration
	)
	cmd := &cobra.Command{
		Use:     "list [PREFIX]",
		Short:   "Show who holds what, who waits, and which names are blocked",
		Example: "  sqllock list\n  sqllock list order: --json\n  sqllock list --watch",
		Args:    cobra.MaximumNArgs(1),
		RunE: cli.Run(func(cmd *cobra.Command, args []string) error {
			prefix := strings.Join(args, "")
			if err := checkPrefix(cmd.Context(), prefix); err != nil {
				return err
			}
			if interval < 100*time.Millisecond {
				return cli.Usage("--interval is %v, and must be at least 100ms", interval)
			}
			return t.withView(cmd, func(_ *sqllock.Locker, v view) error {
				if !t.usesTable() {
					return cli.Usage("%s locks cannot be listed, since the server keeps no list of their names; use sqllock show NAME", t.strategy)
				}
				once := func() error { return list(cmd, v, prefix, asJSON) }
				if watch {
					return repeat(cmd, interval, asJSON, once)
				}
				return once()
			})
		}),
	}
	cmd.Flags().BoolVar(&asJSON, "json", false, "print a JSON array, with an object for each holder, and for each name without one")
	cmd.Flags().BoolVar(&watch, "watch", false, "list again and again, until interrupted")
	cmd.Flags().Var(cli.Duration(&interval, 2*time.Second), "interval", "the pause between the lists of --watch")
	return cmd
}

// repeat outlasts any failure of a store that has answered once.
func repeat(cmd *cobra.Command, interval time.Duration, asJSON bool, once func() error) error {
	for first := true; ; first = false {
		heading := time.Now().Format(time.DateTime) + "\n"
		switch {
		case asJSON:
			heading = ""
		case term.IsTerminal(int(os.Stdout.Fd())):
			heading = "\x1b[H\x1b[2J" + heading
		case !first:
			heading = "\n" + heading
		}
		if _, err := io.WriteString(cmd.OutOrStdout(), heading); err != nil {
			return err
		}
		if err := once(); !first && err != nil {
			cmd.PrintErrln("sqllock:", cli.Clean(err.Error()))
		} else if err != nil {
			return err
		}
		time.Sleep(interval)
	}
}

// entry is one line of a list. For a name that has no holder, the mode is "none".
type entry struct {
	holder
	Waiters  []waiter  `json:"waiters"`
	Blocked  bool      `json:"blocked"`
	Sessions []session `json:"sessions,omitzero"`
}

func list(cmd *cobra.Command, v view, prefix string, asJSON bool) error {
	ctx, buffered := cmd.Context(), bufio.NewWriter(cmd.OutOrStdout())
	var out listWriter = &arrayWriter{w: buffered}
	if !asJSON {
		table := tabwriter.NewWriter(buffered, 0, 0, 2, ' ', 0)
		_, _ = fmt.Fprintln(table, "NAME\tHOLDER\tMODE\tTOKEN\tAGE\tLEFT\tWAITERS") // Flush reports an error
		out = &tableWriter{table: table}
	}
	explained, empty := 0, true
	err := v.Walk(ctx, prefix, func(n survey.Name) error {
		empty = false
		e := entry{Waiters: waitersOf(n), Blocked: n.Blocked}
		if n.Blocked && explained < explainedNames {
			explained++
			looked, err := v.Look(ctx, n.Name)
			if err != nil {
				return err
			}
			e.Sessions = slices.DeleteFunc(sessionsOf(looked), func(s session) bool { return !s.Blocks })
		}
		holders := holdersOf(n)
		if len(holders) == 0 {
			holders = []holder{{Name: n.Name, Mode: "none"}}
		}
		for _, e.holder = range holders {
			if err := out.add(e); err != nil {
				return err
			}
		}
		return nil
	})
	if err == nil { // an array that was cut short must not parse
		if empty {
			noPatterns(cmd, prefix)
		}
		err = out.end()
	}
	return errors.Join(err, buffered.Flush())
}

type listWriter interface {
	add(entry) error
	end() error
}

type arrayWriter struct {
	w       io.Writer
	started bool
}

func (a *arrayWriter) add(e entry) error {
	text, err := asJSON(e, "  ")
	if err != nil {
		return err
	}
	before := ","
	if !a.started {
		before, a.started = "[", true
	}
	_, err = fmt.Fprintf(a.w, "%s\n  %s", before, text)
	return err
}

func (a *arrayWriter) end() error {
	rest := "[]\n"
	if a.started {
		rest = "\n]\n"
	}
	_, err := io.WriteString(a.w, rest)
	return err
}

type tableWriter struct {
	table *tabwriter.Writer
	rows  int
}

func (t *tableWriter) add(e entry) error {
	owner, mode, token, age := printable(e.Owner), e.mode(), fmt.Sprint(e.Token), e.Age
	switch {
	case e.Token != 0 && e.Blocked:
		mode += ", another blocked"
	case e.Token != 0:
	case len(e.Sessions) > 0:
		owner, mode, token, age = e.Sessions[0].brief(), "blocked", "-", e.Sessions[0].Age
	case e.Blocked:
		owner, mode, token = "-", "blocked", "-"
	default:
		owner, token = "-", "-"
	}
	_, err := fmt.Fprintf(t.table, "%s\t%s\t%s\t%s\t%s\t%s\t%d\n", printable(e.Name), owner, mode, token, span(age), span(e.Left), len(e.Waiters))
	t.rows++
	if err == nil && t.rows%alignedRows == 0 {
		err = t.table.Flush()
	}
	return err
}

func (t *tableWriter) end() error { return t.table.Flush() }
