// Package tool is the sqllock command.
package tool

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"strconv"
	"time"

	"github.com/adrg/xdg"
	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/locks/locks/cmd/internal/cli"
	"github.com/locks/locks/cmd/internal/connect"
	"github.com/locks/locks/cmd/internal/job"
	"github.com/locks/locks/migrations"
	"github.com/locks/locks/sqllock"
)

// tool holds the flags of every subcommand.
type tool struct {
	url, strategy, schema string
	local                 bool
	localFile             string // where --local keeps the locks
	place                 string // a digest of where the locks are, once the store is open
}

// flagSpellings are the names that flock and other tools have for our flags.
var flagSpellings = map[string]string{
	"timeout": "wait", "nonblock": "no-wait", "nonblocking": "no-wait", "nb": "no-wait", "nowait": "no-wait", "close": "leave-daemons",
	"ttl": "lease", "dsn": "url", "database": "url",
}

// commandSpellings are what people type first, for each subcommand.
var commandSpellings = map[string][]string{
	"run": {"lock", "acquire", "exec", "flock"}, "list": {"status", "ls", "ps", "locks"}, "show": {"status", "info", "get", "inspect", "describe"},
	"revoke": {"unlock", "release", "free", "break", "rm", "delete"}, "migrate": {"up", "init", "setup", "install"}, "doctor": {"check", "ping", "health"},
	"history": {"log", "logs", "endings"},
}

// Command returns the root command.
func Command() *cobra.Command {
	t := new(tool)
	root := &cobra.Command{
		Use:   "sqllock",
		Short: "Distributed locks on the database that you already run",
		Long: `Distributed locks on the database that you already run.

The store is --url, or else SQLLOCK_URL: postgres://, mysql://, sqlite://PATH,
redis://, rediss:// or zk://HOSTS/ROOT. With --local it is a SQLite file, whose
locks exclude only the processes of this user on this host.`,
		Example: `  sqllock run --local demo -- echo hello
  export SQLLOCK_URL=postgres://app@localhost/shop
  sqllock migrate up && sqllock doctor`,
	}
	flags := root.PersistentFlags()
	flags.StringVar(&t.url, "url", "", "the store (default $SQLLOCK_URL)")
	flags.BoolVar(&t.local, "local", false, "use a file of this user on this host as the store")
	flags.StringVar(&t.strategy, "strategy", "", "on a SQL store: table (the default), row or advisory; also $SQLLOCK_STRATEGY")
	flags.StringVar(&t.schema, "schema", "", "the schema that has the tables; on MySQL, the database; also $SQLLOCK_SCHEMA")
	root.MarkFlagsMutuallyExclusive("url", "local")
	_ = root.RegisterFlagCompletionFunc("strategy", cobra.FixedCompletions(connect.Strategies, cobra.ShellCompDirectiveNoFileComp))
	root.AddCommand(t.runCommand(), t.listCommand(), t.showCommand(), t.historyCommand(), t.revokeCommand(), t.killCommand(), t.tickCommand(), t.migrateCommand(), t.doctorCommand(), &cobra.Command{
		Use: job.KeepCommand, Hidden: true, RunE: func(_ *cobra.Command, args []string) error { return job.Keep(args) },
	}, &cobra.Command{
		Use: "version", Hidden: true, Run: func(cmd *cobra.Command, _ []string) {
			_, _ = fmt.Fprintln(cmd.OutOrStdout(), "sqllock version", cli.Version)
		},
	})
	for _, sub := range root.Commands() {
		sub.SuggestFor = commandSpellings[sub.Name()]
	}
	root.SetGlobalNormalizationFunc(func(_ *pflag.FlagSet, name string) pflag.NormalizedName {
		return pflag.NormalizedName(cmp.Or(flagSpellings[name], name))
	})
	return root
}

// withStore opens the store for the length of fn. It does no I/O on it.
func (t *tool) withStore(cmd *cobra.Command, fn func(*connect.Store) error) error {
	err := cli.FromEnvironment(cmd.Flags(), "url", "strategy", "schema")
	if err != nil {
		return err
	}
	t.strategy, err = connect.Strategy(t.strategy)
	switch {
	case err != nil:
		return err
	case t.local:
		if _, err := os.UserHomeDir(); err != nil && !filepath.IsAbs(os.Getenv("XDG_STATE_HOME")) {
			return cli.Usage("--local cannot find the file that this user's other processes lock: %v; set it, or give --url sqlite:///FILE", err)
		}
		if t.localFile, err = xdg.StateFile("sqllock/locks.db"); err != nil {
			return fmt.Errorf("there is no folder for a local file: %w", err)
		}
		t.url = "sqlite://" + t.localFile
	case !cmd.Flags().Changed("url"):
		return cli.Usage("give the store with --url or SQLLOCK_URL, which cron and sudo drop; or give --local to lock on this host only")
	}
	store, err := connect.Open(t.url)
	if err != nil {
		return err
	}
	defer func() { _ = store.Close() }() // the work is done
	if t.schema != "" && store.DB == nil {
		return cli.Usage("a schema applies to SQL databases only")
	}
	if store.Address != "" {
		t.place = digest(store.Address, t.schema, strconv.FormatBool(t.strategy == "advisory"))
	}
	return fn(store)
}

// withLocker is withStore for the subcommands that use locks.
func (t *tool) withLocker(cmd *cobra.Command, fn func(*connect.Store, *sqllock.Locker) error) error {
	return t.withStore(cmd, func(store *connect.Store) error {
		if err := t.prepare(cmd.Context(), store); err != nil {
			return err
		}
		return t.withStrategy(cmd, store, t.strategy, func(l *sqllock.Locker) error { return fn(store, l) })
	})
}

// prepare migrates the local file.
func (t *tool) prepare(ctx context.Context, store *connect.Store) error {
	if !t.local {
		return nil
	}
	return migrations.InSchema(t.schema).Up(ctx, store.DB)
}

func (t *tool) withStrategy(cmd *cobra.Command, store *connect.Store, strategy string, fn func(*sqllock.Locker) error) error {
	d, err := store.Locks(strategy)
	if err != nil {
		return err
	}
	opts := []sqllock.Option{sqllock.WithLogger(slog.New(slog.NewTextHandler(cmd.ErrOrStderr(), nil)))}
	if t.schema != "" {
		opts = append(opts, sqllock.WithSchema(t.schema))
	}
	locker := sqllock.New(d, opts...)
	defer func() {
		ctx, cancel := context.WithTimeout(context.Background(), 2*time.Second)
		defer cancel()
		_ = locker.Close(ctx) // whatever is left expires
	}()
	return fn(locker)
}
