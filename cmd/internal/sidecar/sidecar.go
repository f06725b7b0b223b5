// Package sidecar is the sqllock-reaper command.
package sidecar

import (
	"context"
	"database/sql"
	"errors"
	"log/slog"
	"os/signal"
	"sync"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"github.com/locks/locks/cmd/internal/cli"
	"github.com/locks/locks/cmd/internal/connect"
	"github.com/locks/locks/cmd/internal/survey"
	"github.com/locks/locks/migrations"
	"github.com/locks/locks/reaper"
	"github.com/locks/locks/sqllock"
)

type sidecar struct {
	url, schema, schedule, listen string
	retention                     time.Duration
	once, migrate                 bool
	logger                        *slog.Logger
}

// Command returns the root command.
func Command() *cobra.Command {
	s := new(sidecar)
	cmd := &cobra.Command{
		Use:   "sqllock-reaper",
		Short: "Clean up sqllock's tables on a schedule",
		Long: `Clean up sqllock's tables on a schedule: delete dead holders and waiters, and log
each hold that ended without a release. Any number may run at once. Each flag
can also be set as a variable, such as SQLLOCK_SCHEDULE.`,
		Example: `  sqllock-reaper --url postgres://reaper@localhost/shop --listen 127.0.0.1:9464
  SQLLOCK_URL=mysql://reaper@localhost/shop sqllock-reaper --once`,
		Args: cobra.NoArgs,
		RunE: cli.Run(s.run),
	}
	flags := cmd.Flags()
	flags.StringVar(&s.url, "url", "", "the database: postgres://, mysql:// or sqlite://PATH")
	flags.StringVar(&s.schema, "schema", "", "the schema that has the tables; on MySQL, the database")
	flags.StringVar(&s.schedule, "schedule", "@every 1m", "when to sweep, as a cron spec")
	flags.Var(cli.Duration(&s.retention, 10*time.Minute), "retention", "how long to keep the row of a free row lock, from 1m")
	flags.BoolVar(&s.once, "once", false, "sweep once and exit")
	flags.BoolVar(&s.migrate, "migrate", false, "run the migrations first")
	flags.StringVar(&s.listen, "listen", "", "serve /healthz, /readyz and /metrics on this `address`; a bare port is on 127.0.0.1")
	return cmd
}

func (s *sidecar) run(cmd *cobra.Command, _ []string) error {
	if err := cli.FromEnvironment(cmd.Flags(), "url", "schema", "schedule", "retention", "once", "migrate", "listen"); err != nil {
		return err
	}
	if !cmd.Flags().Changed("url") {
		return cli.Usage("give the database with --url or SQLLOCK_URL")
	}
	store, err := connect.Open(s.url)
	if err != nil {
		return err
	}
	defer func() { _ = store.Close() }() // the work is done
	if store.DB == nil {
		return cli.Usage("only a SQL database needs a reaper; Redis and ZooKeeper clean up by themselves")
	}

	s.logger = slog.New(slog.NewTextHandler(cmd.ErrOrStderr(), nil))
	ctx, stop := signal.NotifyContext(cmd.Context(), syscall.SIGTERM, syscall.SIGINT)
	defer stop()
	health, gauges := newHealth(), newGauges()
	observe := func(result reaper.Result, err error) {
		health.record(result, err)
		if err == nil {
			gauges.refresh()
		}
	}
	r := reaper.New(store.DB, reaper.WithSchedule(s.schedule), reaper.WithRetention(s.retention),
		reaper.WithLogger(s.logger), reaper.WithObserver(observe), reaper.WithSchema(s.schema))
	if err := r.Err(); err != nil {
		return err
	}
	if s.listen != "" {
		shutDown, err := health.serve(s.listen, s.logger)
		if err != nil {
			return cli.Usage("--listen: %w", err)
		}
		defer shutDown()
		counting, stopCounting := context.WithCancel(ctx)
		var counter sync.WaitGroup
		counter.Go(func() { gauges.keep(counting, survey.Site{DB: store.DB, Schema: s.schema}, s.logger) })
		defer counter.Wait()
		defer stopCounting()
	}

	if s.migrate {
		err = s.up(ctx, store.DB)
	}
	switch {
	case err != nil:
	case s.once:
		var did reaper.Result
		if did, err = r.Sweep(ctx); err == nil {
			cmd.PrintErrf("sqllock-reaper: swept once: found %d crashed, %d revoked and %d forced-out holders and %d dead waiters, and deleted %d rows\n",
				did.Crashed, did.Revoked, did.Forced, did.DeadWaiters, did.Deleted)
		}
	default:
		s.logger.Info("reaper started", "schedule", s.schedule, "retention", s.retention)
		err = r.Run(ctx)
	}
	if ctx.Err() != nil && !s.once {
		s.logger.Info("reaper stopped")
		return nil
	}
	return err
}

// up migrates. Unless it is to sweep only once, it waits for the database.
func (s *sidecar) up(ctx context.Context, db *sql.DB) error {
	for {
		err := cli.Reach(ctx, db)
		if err == nil {
			err = migrations.InSchema(s.schema).Up(ctx, db)
		}
		if s.once || !errors.Is(err, sqllock.ErrUnavailable) {
			return err
		}
		s.logger.Error("migration failed, and will be tried again", "error", err)
		select {
		case <-time.After(time.Second):
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}
