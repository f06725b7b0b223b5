package tool

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"fmt"
	"os"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/locks/locks/cmd/internal/cli"
	"github.com/locks/locks/cmd/internal/connect"
	"github.com/locks/locks/cmd/internal/survey"
	"github.com/locks/locks/internal/store"
	"github.com/locks/locks/migrations"
	"github.com/locks/locks/sqllock"
)

var errNoSchema = cli.Usage("only a SQL database has migrations; Redis and ZooKeeper need none")

func (t *tool) migrateCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "migrate up|down|version|print",
		Short:   "Create or remove sqllock's tables",
		Example: "  sqllock migrate up --url postgres://admin@localhost/shop\n  sqllock migrate print mysql > sqllock.sql",
		RunE:    func(*cobra.Command, []string) error { return cli.Usage("migrate takes up, down, version or print") },
	}
	var asJSON, force bool
	// Each step prints the version that it leaves.
	step := func(use, short string, change func(context.Context, *sql.DB) error) *cobra.Command {
		sub := &cobra.Command{Use: use, Short: short, Args: cobra.NoArgs, RunE: cli.Run(func(cmd *cobra.Command, _ []string) error {
			return t.withStore(cmd, func(store *connect.Store) error { return t.migrate(cmd, store, change, asJSON) })
		})}
		sub.Flags().BoolVar(&asJSON, "json", false, "print a JSON object")
		return sub
	}
	down := step("down", "Drop the tables, with every record of --once-per in them", func(ctx context.Context, db *sql.DB) error {
		if !force {
			if err := refuseInUse(ctx, survey.Site{DB: db, Schema: t.schema, Lenient: true}); err != nil {
				return err
			}
		}
		return migrations.InSchema(t.schema).Down(ctx, db)
	})
	down.Flags().BoolVar(&force, "force", false, "drop them even while locks are held or ticks are on record")
	cmd.AddCommand(
		step("up", "Bring the schema up to date; safe to repeat, and from many hosts at once", func(ctx context.Context, db *sql.DB) error {
			return migrations.InSchema(t.schema).Up(ctx, db)
		}),
		down,
		step("version", "Print the number of the last migration that has run", func(context.Context, *sql.DB) error { return nil }),
		t.printCommand())
	return cmd
}

// refuseInUse fails if the tables have a holder or a tick. Advisory locks are not in them.
func refuseInUse(ctx context.Context, site survey.Site) error {
	refuse := func(format string, args ...any) error {
		return cli.Exit{Code: cli.ExitBusy, Err: fmt.Errorf(format+"; give --force to drop the tables all the same", args...)}
	}
	var (
		ticked string
		exist  bool
	)
	err := site.Do(ctx, func(ctx context.Context, conn *sql.Conn, d store.Dialect) (err error) {
		if exist = d.(store.Catalog).Has("sqllock_locks"); exist {
			ticked, err = d.FirstTick(ctx, conn)
		}
		return err
	})
	if errors.Is(err, sqllock.ErrNotMigrated) {
		return refuse("the tables are not up to date, so their holders and ticks cannot be read")
	} else if err != nil || !exist {
		return err
	}
	err = site.Walk(ctx, "", func(n survey.Name) error {
		if len(n.Holders) == 0 && !n.Blocked {
			return nil
		}
		return refuse("%q is in use, and would be freed under its holder", n.Name)
	})
	if err != nil {
		return err
	}
	switch row, err := site.HeldRow(ctx); {
	case row.Found:
		return refuse("%s is in use, and would be freed under its holder", cmp.Or(printable(row.Name), "a row lock"))
	case err == nil && ticked != "":
		return refuse("ticks are on record, such as that of %q, and their jobs could run again", ticked)
	default:
		return err
	}
}

func (t *tool) migrate(cmd *cobra.Command, store *connect.Store, change func(context.Context, *sql.DB) error, asJSON bool) error {
	db := store.DB
	if db == nil {
		return errNoSchema
	}
	if err := cli.Reach(cmd.Context(), db); err != nil {
		return err
	}
	schema := migrations.InSchema(t.schema)
	before, _, _ := schema.Version(cmd.Context(), db) // the change reports what is wrong
	if err := change(cmd.Context(), db); err != nil {
		return err
	}
	version, dirty, err := schema.Version(cmd.Context(), db)
	if err != nil {
		return err
	}
	if dirty {
		cmd.PrintErrln(`sqllock: this migration was interrupted; "sqllock migrate up" finishes it`)
	}
	if asJSON {
		return writeJSON(cmd.OutOrStdout(), struct {
			Version   int    `json:"version"`
			Dirty     bool   `json:"dirty"`
			LocalFile string `json:"local_file,omitzero"`
		}{version, dirty, t.localFile})
	}
	// A script reads the number, and a person the sentence.
	onScreen := term.IsTerminal(int(os.Stdout.Fd()))
	if onScreen || cmd.Name() != "version" {
		cmd.PrintErrln("sqllock:", migrated(before, version, len(upFiles(migrationFiles[store.Dialect]))))
	}
	if !onScreen {
		_, err = fmt.Fprintln(cmd.OutOrStdout(), version)
	}
	return err
}

func migrated(before, after, latest int) string {
	switch {
	case after == 0 && before > 0:
		return "dropped the tables"
	case after == 0:
		return `no migration is on record; "sqllock migrate up" makes the tables, and "sqllock doctor" checks those that another tool has made`
	case after > before:
		return fmt.Sprintf("migrated the tables from version %d to %d; they are ready for locks", before, after)
	case after < latest:
		return fmt.Sprintf(`the tables are at version %d of %d; run "sqllock migrate up"`, after, latest)
	}
	return fmt.Sprintf("the tables are up to date, at version %d", after)
}
