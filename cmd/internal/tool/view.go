package tool

import (
	"context"
	"errors"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/locks/locks/cmd/internal/cli"
	"github.com/locks/locks/cmd/internal/connect"
	"github.com/locks/locks/cmd/internal/survey"
	"github.com/locks/locks/sqllock"
	"github.com/locks/locks/sqllock/memlock"
)

// view is what a store shows an operator.
type view interface {
	Walk(ctx context.Context, prefix string, visit func(survey.Name) error) error
	Read(ctx context.Context, name string) (survey.Name, error)
	Look(ctx context.Context, name string) (survey.Name, error)
	ResetTick(ctx context.Context, name string) error
}

// withView is withLocker for the subcommands that look at names.
func (t *tool) withView(cmd *cobra.Command, fn func(*sqllock.Locker, view) error) error {
	return t.withLocker(cmd, func(store *connect.Store, l *sqllock.Locker) error {
		if store.DB == nil {
			return fn(l, listed{l, store.Driver.(tickKeeper)})
		}
		return fn(l, survey.Site{DB: store.DB, Schema: t.schema, Lenient: t.strategy == "advisory", Unseen: func(err error) {
			cmd.PrintErrln("sqllock: names that are blocked by a guard are left out:", cli.Clean(err.Error()))
		}})
	})
}

// usesTable is false for row and advisory locks, which only show can see.
func (t *tool) usesTable() bool { return t.strategy == "" || t.strategy == "table" }

// checkPrefix lets the library judge, on a store that needs no I/O.
func checkPrefix(ctx context.Context, prefix string) error {
	l := sqllock.New(memlock.New())
	_, err := l.List(ctx, prefix)
	return errors.Join(errors.Unwrap(err), l.Close(ctx))
}

// oneName is the check of a subcommand's only argument.
func oneName(cmd *cobra.Command, args []string) error {
	if len(args) != 1 || args[0] == "" {
		return cli.Usage("give one name: %s NAME", cmd.CommandPath())
	}
	if err := checkPrefix(cmd.Context(), args[0]); err != nil {
		return cli.Usage("%w", err)
	}
	return nil
}

// noPatterns tells a person why a pattern has found nothing.
func noPatterns(cmd *cobra.Command, typed string) {
	at := strings.IndexByte(typed, '*')
	if at < 0 && strings.HasSuffix(typed, "%") {
		at = len(typed) - 1
	}
	if at >= 0 && !cmd.Flags().Changed("json") {
		spelling := "sqllock list"
		if at > 0 {
			spelling += " " + strconv.Quote(typed[:at])
		}
		cmd.PrintErrf("sqllock: %q is plain text here, and no pattern; for the names that start alike, write: %s\n", typed[at:at+1], cli.Clean(spelling))
	}
}

// tickKeeper is a driver that gives the commands its records of Once.
type tickKeeper interface {
	Tick(ctx context.Context, name string) (time.Time, error)
	ResetTick(ctx context.Context, name string) error
}

// listed is the view of a store that has no guards, and shows only held names.
type listed struct {
	locker *sqllock.Locker
	tickKeeper
}

func (v listed) Walk(ctx context.Context, prefix string, visit func(survey.Name) error) error {
	infos, err := v.locker.List(ctx, prefix)
	for err == nil && len(infos) > 0 {
		var n survey.Name
		n, infos = firstName(infos)
		err = visit(n)
	}
	return err
}

// firstName gathers the holders of the first name in a list, and returns the rest.
func firstName(infos []sqllock.Info) (n survey.Name, rest []sqllock.Info) {
	n.Name, n.Now, n.Waiters = infos[0].Name, infos[0].ListedAt, infos[0].Waiters
	for len(infos) > 0 && infos[0].Name == n.Name {
		n.Holders, infos = append(n.Holders, infos[0]), infos[1:]
	}
	return n, infos
}

func (v listed) Read(ctx context.Context, name string) (n survey.Name, err error) {
	n.Name = name
	infos, err := v.locker.Holders(ctx, name)
	if len(infos) > 0 {
		n, _ = firstName(infos)
	}
	if err == nil {
		n.LastTick, err = v.Tick(ctx, name)
	}
	return n, err
}

func (v listed) Look(ctx context.Context, name string) (survey.Name, error) { return v.Read(ctx, name) }
