package tool

import (
	"cmp"
	"context"
	"crypto/rand"
	"database/sql"
	"errors"
	"fmt"
	"slices"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/spf13/cobra"

	"github.com/locks/locks/cmd/internal/cli"
	"github.com/locks/locks/cmd/internal/connect"
	"github.com/locks/locks/cmd/internal/survey"
	"github.com/locks/locks/internal/doctor"
	"github.com/locks/locks/internal/store"
	"github.com/locks/locks/migrations"
	"github.com/locks/locks/sqllock"
)

func (t *tool) doctorCommand() *cobra.Command {
	var asJSON bool
	cmd := &cobra.Command{
		Use:   "doctor",
		Short: "Check whether a store is safe for locks",
		Long: `Check whether a store is safe for locks: its version, schema, privileges and
settings. It takes and releases a lock named sqllock-doctor:RANDOM with each
strategy. The exit code is 69 if any line says fail, which it does exactly if
the library refuses the chosen strategy.`,
		Example: "  sqllock doctor --url postgres://app@localhost/shop --strategy advisory",
		Args:    cobra.NoArgs,
		RunE: cli.Run(func(cmd *cobra.Command, _ []string) error {
			return t.withStore(cmd, func(s *connect.Store) error {
				if _, err := s.Locks(t.strategy); err != nil {
					return err
				}
				var findings []doctor.Finding
				if t.local {
					findings = append(findings, doctor.New(doctor.Warn, "store", "this is the file %s on this host, whose locks exclude no other host", printable(t.localFile)))
				}
				return report(cmd, append(findings, t.examine(cmd, s)...), asJSON)
			})
		}),
	}
	cmd.Flags().BoolVar(&asJSON, "json", false, "print a JSON array, with an object for each line")
	return cmd
}

func report(cmd *cobra.Command, findings []doctor.Finding, asJSON bool) (err error) {
	for i, f := range findings {
		findings[i].Text = strings.Join(strings.Fields(cli.Clean(f.Text)), " ")
	}
	if asJSON {
		err = writeJSON(cmd.OutOrStdout(), findings)
	} else {
		table := tabwriter.NewWriter(cmd.OutOrStdout(), 0, 0, 2, ' ', 0)
		for _, f := range findings {
			_, _ = fmt.Fprintf(table, "%s\t%s\t%s\n", f.Level, f.Topic, f.Text) // Flush reports an error
		}
		err = table.Flush()
	}
	if err == nil && slices.ContainsFunc(findings, func(f doctor.Finding) bool { return f.Level == doctor.Fail }) {
		err = cli.Exit{Code: cli.ExitUnavailable}
	}
	return err
}

// outcome is good if err is nil, and otherwise err at the given level.
func outcome(topic, good string, level doctor.Level, err error) doctor.Finding {
	if err != nil {
		return doctor.New(level, topic, "%v", err)
	}
	return doctor.New(doctor.OK, topic, "%s", good)
}

func (t *tool) examine(cmd *cobra.Command, s *connect.Store) []doctor.Finding {
	ctx, cancel := context.WithTimeout(cmd.Context(), time.Minute)
	defer cancel()
	probe := "sqllock-doctor:" + rand.Text()[:8]
	try := func(strategy string) error {
		return t.withStrategy(cmd, s, strategy, func(l *sqllock.Locker) error {
			lock, err := l.TryAcquire(ctx, probe)
			if err != nil {
				return err
			}
			return lock.Release(ctx)
		})
	}
	if s.DB == nil {
		return append(s.Diagnose(ctx), outcome("locks", "a lock was taken and released", doctor.Fail, try("")))
	}

	if err := cli.Reach(ctx, s.DB); err != nil {
		return []doctor.Finding{outcome("connection", "", doctor.Fail, err)}
	}
	if err := t.prepare(ctx, s); err != nil {
		return []doctor.Finding{outcome("schema", "", doctor.Fail, err)}
	}
	var (
		findings   []doctor.Finding
		unmigrated = -1 // the line that says so
		works      bool
	)
	add := func(topic, good string, level doctor.Level, err error) {
		switch {
		case !errors.Is(err, sqllock.ErrNotMigrated):
		case unmigrated >= 0: // one cause gets one line
			return
		default:
			unmigrated = len(findings)
		}
		findings = append(findings, outcome(topic, good, level, err))
	}
	site := survey.Site{DB: s.DB, Schema: t.schema, Lenient: true}
	var seen store.Catalog
	err := site.Do(ctx, func(ctx context.Context, conn *sql.Conn, d store.Dialect) (err error) {
		seen = d.(store.Catalog)
		findings, err = d.Diagnose(ctx, conn)
		return err
	})
	if err != nil {
		return []doctor.Finding{outcome("server", "", doctor.Fail, err)}
	}
	err = cmp.Or(seen.Unsound(), seen.Check(store.LockTable))
	add("tables", fmt.Sprintf("those in schema %q have their keys and columns", seen.SchemaName()), doctor.Fail, err)
	if err == nil {
		add("privileges", "this user can delete dead rows, as waiters and the reaper do", doctor.Warn, site.Do(ctx, func(ctx context.Context, conn *sql.Conn, d store.Dialect) error {
			_, err := d.Expire(ctx, conn, []string{probe}, 0) // there is no such row
			return err
		}))
	}
	// This only warns: tables made by another tool have no version.
	latest := len(upFiles(migrationFiles[s.Dialect]))
	version, dirty, err := migrations.InSchema(t.schema).Version(ctx, s.DB)
	if err == nil && (dirty || version < latest) {
		err = fmt.Errorf("migration %d is not recorded as done; unless another tool keeps the tables, %w", latest, sqllock.ErrNotMigrated)
	}
	add("schema", fmt.Sprintf("at migration %d, and this program needs %d", version, latest), doctor.Warn, err)
	for _, strategy := range connect.Strategies {
		level, err := doctor.Warn, try(strategy)
		if strategy == cmp.Or(t.strategy, connect.Strategies[0]) {
			level, works = doctor.Fail, err == nil
			if unmigrated >= 0 && errors.Is(err, sqllock.ErrNotMigrated) {
				findings[unmigrated].Level = level
			}
		}
		add("strategy "+strategy, "safe here, and this user has the privileges for it", level, err)
	}
	// The library has the last word. If it takes a lock, the chosen strategy does
	// not rest on whatever else is wrong.
	for i, f := range findings {
		if works && f.Level == doctor.Fail {
			findings[i].Level = doctor.Warn
		}
	}
	return findings
}
