package tool

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/locks/locks/cmd/internal/cli"
	"github.com/locks/locks/cmd/internal/survey"
	"github.com/locks/locks/internal/store"
	"github.com/locks/locks/sqllock"
)

const (
	noLimit   = "forever"
	lookPause = 200 * time.Millisecond
	// writeLimit ends the wait for a name's row, which a transaction may have locked for good.
	writeLimit = 15 * time.Second
)

// waitFlag is --wait with or without a limit. pflag takes such a flag's value
// only after "=", so it notes where "--wait 30s" leaves one among the arguments.
type waitFlag struct {
	flags          *pflag.FlagSet
	given, bounded bool
	limit          time.Duration
	position       int
}

func (*waitFlag) Type() string   { return "duration" }
func (*waitFlag) String() string { return "" }

func (w *waitFlag) Set(typed string) error {
	w.given, w.bounded, w.position = true, typed != noLimit, w.flags.NArg()
	if !w.bounded {
		return nil
	}
	return cli.Duration(&w.limit, 0).Set(typed)
}

// claim takes the limit out of the arguments, if it is among them.
func (w *waitFlag) claim(args []string) ([]string, error) {
	at := w.position
	if !w.given || w.bounded || len(args) != 2 || at > 1 {
		return args, nil
	}
	if err := w.Set(args[at]); err != nil {
		return nil, cli.Usage("--wait: %w", err)
	}
	return args[1-at : 2-at], nil
}

func (t *tool) revokeCommand() *cobra.Command {
	var (
		force bool
		wait  waitFlag
		token int64
	)
	cmd := &cobra.Command{
		Use:   "revoke NAME",
		Short: "Ask the holders of a lock to stop",
		Long: `Ask the holders of a lock to stop. Each finds out within a third of its lease,
and the lock is free once it has released or expired.

With --force or --wait, the exit code is 75 if the name is still not free.`,
		Example: "  sqllock revoke nightly-report --wait 1m",
		RunE: cli.Run(func(cmd *cobra.Command, args []string) error {
			args, err := wait.claim(args)
			if err == nil {
				err = oneName(cmd, args)
			}
			if err != nil {
				return err
			}
			return t.withView(cmd, func(l *sqllock.Locker, v view) error {
				r := revocation{locker: l, view: v, name: args[0], out: cmd.OutOrStdout()}
				if cmd.Flags().Changed("token") {
					r.token, r.only = token, []sqllock.Option{sqllock.IfToken(token)}
				}
				defer func() {
					if len(r.before.Holders) == 0 {
						noPatterns(cmd, r.name)
					}
				}()
				return r.run(cmd.Context(), force, wait)
			})
		}),
	}
	wait.flags = cmd.Flags()
	cmd.Flags().BoolVar(&force, "force", false, "free the lock at once, though its holder may still be at work")
	cmd.Flags().Int64Var(&token, "token", 0, "only the holder with this `token`; exit 70 if it no longer holds the name")
	cmd.Flags().VarPF(&wait, "wait", "w", "return once those holders have gone and nothing blocks the name, or after this long").NoOptDefVal = noLimit
	return cmd
}

type revocation struct {
	locker *sqllock.Locker
	view   view
	name   string
	out    io.Writer
	token  int64 // or 0 for every holder
	only   []sqllock.Option
	before survey.Name // with only the holders that are meant
}

func (r *revocation) run(ctx context.Context, force bool, wait waitFlag) (err error) {
	takeAway, did := r.locker.Revoke, "asked %s (token %d) to stop\n"
	if force {
		takeAway, did = r.locker.ForceRelease, "took the lock from %s (token %d), which may still be at work\n"
	}
	r.before, err = r.view.Read(ctx, r.name)
	if err != nil {
		return err
	}
	r.before.Holders = slices.DeleteFunc(r.before.Holders, func(h sqllock.Info) bool { return r.token != 0 && h.Token != r.token })
	write, cancel := context.WithTimeout(ctx, writeLimit)
	defer cancel()
	if err := takeAway(write, r.name, r.only...); errors.Is(err, sqllock.ErrLost) {
		return cli.Exit{Code: cli.ExitLost, Err: fmt.Errorf("token %d does not hold %q, so nothing was done; see sqllock show", r.token, r.name)}
	} else if err != nil {
		n, _ := r.view.Look(ctx, r.name) // the first error is the news
		blocker := inTheWay(n, func(s session) bool { return s.Blocks || s.Kind == store.ByGuard })
		if blocker != nil && (write.Err() != nil || errors.Is(err, store.ErrConflict)) {
			return cli.Exit{Code: cli.ExitBusy, Err: blocker}
		}
		return errors.Join(err, blocker)
	}
	var report strings.Builder
	for _, h := range r.before.Holders {
		fmt.Fprintf(&report, did, printable(h.Owner), h.Token)
	}
	if len(r.before.Holders) == 0 {
		fmt.Fprintf(&report, "%q had no holder to revoke\n", r.name)
	}
	if _, err := io.WriteString(r.out, report.String()); err != nil {
		return err
	}

	if !force && !wait.given && len(r.before.Holders) > 0 {
		return nil
	}
	for start := time.Now(); ; time.Sleep(lookPause) {
		n, err := r.view.Look(ctx, r.name)
		if err != nil {
			return err
		}
		if r.obstacle(n) == nil || !wait.given || wait.bounded && time.Since(start) >= wait.limit {
			return r.conclude(n, force || wait.given)
		}
	}
}

// remains reports whether a holder is one of those that were revoked, which it may
// have become after they were read. A later one shows that the name has been free.
func (r *revocation) remains(h sqllock.Info) bool {
	return h.Revoked && r.token == 0 || slices.ContainsFunc(r.before.Holders, func(old sqllock.Info) bool { return old.Token == h.Token })
}

// obstacle says why the name is not yet free, or is nil.
func (r *revocation) obstacle(n survey.Name) error {
	if at := slices.IndexFunc(n.Holders, r.remains); at >= 0 {
		return fmt.Errorf("%q is still held by %s", r.name, printable(n.Holders[at].Owner))
	}
	// A row or advisory lock counts only if there was nothing else for the operator to mean.
	return inTheWay(n, func(s session) bool { return s.Blocks && (s.Kind == store.ByGuard || len(r.before.Holders) == 0) })
}

// conclude says what is left. If the name had to be free, that is an error.
func (r *revocation) conclude(n survey.Name, mustBeFree bool) error {
	err := r.obstacle(n)
	switch {
	case err != nil && mustBeFree:
		return cli.Exit{Code: cli.ExitBusy, Err: err}
	case err != nil:
		_, err = fmt.Fprintln(r.out, err)
	case len(n.Holders) > 0:
		_, err = fmt.Fprintf(r.out, "%q is now held by %s\n", r.name, printable(n.Holders[0].Owner))
	default:
		_, err = fmt.Fprintf(r.out, "%q is free\n", r.name)
	}
	return err
}

// inTheWay names the sessions that count, each with the way to end it. It is nil if none does.
func inTheWay(n survey.Name, counts func(session) bool) error {
	var lines []string
	for _, s := range sessionsOf(n) {
		remedy := cmp.Or(s.Unknown, "see sqllock show")
		if s.End != "" {
			remedy = "to end it: " + printable(s.End) + ";"
		}
		if counts(s) && !s.Waiting {
			lines = append(lines, fmt.Sprintf("the %s of %s; %s", s.Kind, s.who(), remedy))
		}
	}
	if len(lines) == 0 {
		return nil
	}
	return fmt.Errorf("%q is still blocked by %s", n.Name, strings.Join(lines, "\nand by "))
}
