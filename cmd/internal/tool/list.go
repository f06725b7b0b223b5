package tool

import (
	"encoding/json"
	"fmt"
	"io"
	"strconv"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/spf13/cobra"

	"github.com/locks/locks/cmd/internal/cli"
	"github.com/locks/locks/sqllock"
)

func (t *tool) listCommand() *cobra.Command {
	var asJSON bool
	cmd := &cobra.Command{
		Use:     "list [PREFIX]",
		Short:   "Show who holds what, and who waits",
		Example: "  sqllock list\n  sqllock list order: --json",
		Args:    cobra.MaximumNArgs(1),
		RunE: cli.Run(func(cmd *cobra.Command, args []string) error {
			return t.withLocker(cmd, func(l *sqllock.Locker) error {
				infos, err := l.List(cmd.Context(), strings.Join(args, ""))
				switch {
				case err != nil:
					return err
				case asJSON:
					return writeJSON(cmd.OutOrStdout(), holders(infos))
				}
				return writeTable(cmd.OutOrStdout(), holders(infos))
			})
		}),
	}
	cmd.Flags().BoolVar(&asJSON, "json", false, "print a JSON array, with an object for each holder")
	return cmd
}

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
	Waiters    []waiter  `json:"waiters"`
}

type waiter struct {
	Owner string    `json:"owner"`
	Since time.Time `json:"since,omitzero"`
}

func holders(infos []sqllock.Info) []holder {
	all := make([]holder, len(infos))
	for i, info := range infos {
		h := holder{
			Name: info.Name, Owner: info.Owner, Token: info.Token, Mode: "exclusive", Limit: info.Limit, Revoked: info.Revoked,
			AcquiredAt: info.AcquiredAt.UTC(), ExpiresAt: info.ExpiresAt.UTC(), Waiters: []waiter{},
			Age: between(info.AcquiredAt, info.ListedAt), Left: between(info.ListedAt, info.ExpiresAt),
		}
		if info.Shared {
			h.Mode = "shared"
		} else if info.Limit > 0 {
			h.Mode = "permit"
		}
		for _, w := range info.Waiters {
			h.Waiters = append(h.Waiters, waiter{w.Owner, w.Since.UTC()})
		}
		all[i] = h
	}
	return all
}

func between(from, to time.Time) *float64 {
	if from.IsZero() || to.IsZero() {
		return nil
	}
	return new(max(to.Sub(from).Seconds(), 0))
}

func writeJSON[T any](w io.Writer, value T) error {
	encoder := json.NewEncoder(w)
	encoder.SetIndent("", "  ")
	return encoder.Encode(value)
}

func writeTable(w io.Writer, holders []holder) error {
	table := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	_, _ = fmt.Fprintln(table, "NAME\tHOLDER\tMODE\tTOKEN\tAGE\tLEFT\tWAITERS") // Flush reports an error
	for _, h := range holders {
		if h.Limit > 0 {
			h.Mode = fmt.Sprint("1 of ", h.Limit)
		}
		if h.Revoked {
			h.Mode += ", revoked"
		}
		_, _ = fmt.Fprintf(table, "%s\t%s\t%s\t%d\t%s\t%s\t%d\n", printable(h.Name), printable(h.Owner), h.Mode, h.Token, span(h.Age), span(h.Left), len(h.Waiters))
	}
	return table.Flush()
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
