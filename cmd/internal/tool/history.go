package tool

import (
	"context"
	"database/sql"
	"fmt"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/spf13/cobra"

	"github.com/locks/locks/cmd/internal/cli"
	"github.com/locks/locks/cmd/internal/survey"
	"github.com/locks/locks/internal/store"
	"github.com/locks/locks/sqllock"
)

// ending is the JSON form of a store.Ending.
type ending struct {
	Name       string        `json:"name"`
	Owner      string        `json:"owner"`
	Token      int64         `json:"token"`
	Reason     store.Outcome `json:"reason"`
	AcquiredAt time.Time     `json:"acquired_at"`
	EndedAt    time.Time     `json:"ended_at"`
}

func endingOf(e store.Ending) ending {
	return ending{e.Name, e.Owner, e.Token, e.Reason, e.Since.UTC(), e.EndedAt.UTC()}
}

func (e ending) held() string { return span(between(e.AcquiredAt, e.EndedAt)) }

func (t *tool) historyCommand() *cobra.Command {
	var (
		asJSON bool
		limit  uint32
	)
	cmd := &cobra.Command{
		Use:     "history [NAME]",
		Short:   "List the holds that expired, were revoked or were forced out, newest first",
		Example: "  sqllock history\n  sqllock history order:42 --json",
		Args: func(cmd *cobra.Command, args []string) error {
			if len(args) == 0 {
				return nil
			}
			return oneName(cmd, args)
		},
		RunE: cli.Run(func(cmd *cobra.Command, args []string) error {
			return t.withView(cmd, func(_ *sqllock.Locker, v view) error {
				site, ok := v.(survey.Site)
				if !ok || !t.usesTable() {
					return cli.Usage("only the lock table of a SQL database keeps a history")
				}
				var found []store.Ending
				name := strings.Join(args, "")
				err := site.Do(cmd.Context(), func(ctx context.Context, conn *sql.Conn, d store.Dialect) (err error) {
					found, err = d.Endings(ctx, conn, name, int(limit)+1)
					return err
				})
				switch {
				case err != nil:
					return err
				case len(found) > int(limit):
					found = found[:limit]
					defer cmd.PrintErrf("sqllock: there are more than these %d; give a higher --limit\n", limit)
				case len(found) == 0:
					noPatterns(cmd, name)
				}
				return writeHistory(cmd, found, asJSON)
			})
		}),
	}
	cmd.Flags().BoolVar(&asJSON, "json", false, "print a JSON array")
	cmd.Flags().Uint32Var(&limit, "limit", 1000, "list at most this `many`")
	return cmd
}

func writeHistory(cmd *cobra.Command, found []store.Ending, asJSON bool) error {
	all := make([]ending, len(found))
	for i, e := range found {
		all[i] = endingOf(e)
	}
	if asJSON {
		return writeJSON(cmd.OutOrStdout(), all)
	}
	table := tabwriter.NewWriter(cmd.OutOrStdout(), 0, 0, 2, ' ', 0)
	_, _ = fmt.Fprintln(table, "ENDED\tNAME\tHOLDER\tTOKEN\tREASON\tHELD") // Flush reports an error
	for _, e := range all {
		_, _ = fmt.Fprintf(table, "%s\t%s\t%s\t%d\t%s\t%s\n", e.EndedAt.Format(time.RFC3339), printable(e.Name), printable(e.Owner), e.Token, e.Reason, e.held())
	}
	return table.Flush()
}
