package tool

import (
	"cmp"
	"context"
	"errors"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"golang.org/x/term"

	"github.com/locks/locks/cmd/internal/cli"
	"github.com/locks/locks/cmd/internal/connect"
	"github.com/locks/locks/cmd/internal/job"
	"github.com/locks/locks/sqllock"
)

type runFlags struct {
	noWait, shared, verbose                bool
	wait, lease, oncePer, minHold, maxHold time.Duration
	limit                                  int
	busyCode                               uint8
	owner, line                            string
	command                                job.Command
}

func (t *tool) runCommand() *cobra.Command {
	f := new(runFlags)
	cmd := &cobra.Command{
		Use:   "run [flags] NAME -- COMMAND...",
		Short: "Run a command while holding a lock",
		Long: `Run a command while holding a lock, as flock does. The command gets the fencing
token as SQLLOCK_TOKEN. The lock is held until every process that the command
started is gone. If the lock is lost, or sqllock is killed or stopped, they are
ended before the lease is.

The exit code is the command's, or else 64 for bad usage, 69 if the store cannot
be used, 70 if the lock was lost, and 75 if it is busy.`,
		Example: `  sqllock run backup -- ./backup.sh
  sqllock run --wait 10s --limit 3 exports -c 'export.sh | gzip > out.gz'
  sqllock run --once-per 1h report -- ./report.sh`,
		DisableFlagsInUseLine: true,
		Args:                  f.parse,
		RunE:                  cli.Run(func(cmd *cobra.Command, _ []string) error { return t.run(cmd, f) }),
	}
	flags := cmd.Flags()
	flags.SetInterspersed(false)
	flags.StringVarP(&f.line, "command", "c", "", "run this `line` with $SHELL, or /bin/sh")
	flags.BoolVarP(&f.noWait, "no-wait", "n", false, "exit 75 at once if the lock is busy")
	flags.VarP(cli.Duration(&f.wait, 0), "wait", "w", "exit 75 if the lock is still busy after this long (default no limit)")
	flags.Uint8VarP(&f.busyCode, "conflict-exit-code", "E", cli.ExitBusy, "the exit `code` for a busy lock")
	flags.Var(cli.Duration(&f.lease, 30*time.Second), "lease", "how long the lock outlives a crash, from 100ms to 24h")
	flags.BoolP("exclusive", "x", false, "hold the name alone, which is the default")
	flags.BoolVarP(&f.shared, "shared", "s", false, "hold the read side of a read/write lock")
	flags.IntVar(&f.limit, "limit", 0, "hold one of this many permits")
	flags.Var(cli.Duration(&f.oncePer, 0), "once-per", "exit 0 if a run has succeeded in this period, counted from the Unix epoch")
	flags.Var(cli.Duration(&f.minHold, 0), "min-hold", "leave the name taken until this long after the grant, if the command ends sooner")
	flags.Var(cli.Duration(&f.maxHold, 0), "max-hold", "end the command, and exit 70, if it still runs this long after the grant (default no limit)")
	flags.Var(cli.Duration(&f.command.KillAfter, 0), "kill-after", "send KILL this long after a signal to stop, a lost lock or the command's exit")
	flags.BoolVarP(&f.command.LeaveDaemons, "leave-daemons", "o", false, "release when the command exits, and let what it started run on")
	flags.StringVar(&f.owner, "owner", "", "the `label` that list and show give for this holder (default HOST:PID)")
	flags.BoolVar(&f.verbose, "verbose", false, "say for whom it waits, also without a terminal")
	cmd.MarkFlagsMutuallyExclusive("no-wait", "wait")
	cmd.MarkFlagsMutuallyExclusive("shared", "limit", "once-per")
	cmd.MarkFlagsMutuallyExclusive("shared", "limit", "exclusive")
	return cmd
}

// parse reads what follows the name: more flags, and then the command, whose own
// flags are none of ours.
func (f *runFlags) parse(cmd *cobra.Command, args []string) error {
	flags, usage := cmd.Flags(), cli.Usage("give one name, and then the command: sqllock run NAME -- COMMAND... or sqllock run NAME -c 'LINE'")
	// After "--" comes the command, unless the name had to be set off from the flags.
	if len(args) == 0 || flags.ArgsLenAtDash() == 0 && !strings.HasPrefix(args[0], "-") {
		return usage
	}
	if err := flags.Parse(args[1:]); err != nil {
		return err
	}
	c := &f.command
	c.Lock, c.Argv = args[0], flags.Args()
	switch {
	case flags.Changed("help"):
		return pflag.ErrHelp
	case flags.Changed("command") == (len(c.Argv) > 0):
		return usage
	case flags.Changed("once-per") && f.oncePer < time.Millisecond:
		return cli.Usage("--once-per is %v, and must be at least 1ms", f.oncePer)
	case flags.Changed("command"):
		c.Argv = []string{cmp.Or(os.Getenv("SHELL"), "/bin/sh"), "-c", f.line}
	}
	if !flags.Changed("kill-after") {
		c.KillAfter = -1
	}
	return c.Check()
}

func (f *runFlags) options(cmd *cobra.Command) []sqllock.Option {
	opts := []sqllock.Option{sqllock.WithLease(f.lease)}
	if f.noWait || cmd.Flags().Changed("wait") {
		opts = append(opts, sqllock.WithMaxWait(f.wait))
	}
	if f.shared {
		opts = append(opts, sqllock.Shared())
	}
	if cmd.Flags().Changed("limit") {
		opts = append(opts, sqllock.WithLimit(f.limit))
	}
	if cmd.Flags().Changed("min-hold") {
		opts = append(opts, sqllock.WithMinHold(f.minHold))
	}
	if cmd.Flags().Changed("max-hold") {
		opts = append(opts, sqllock.WithMaxHold(f.maxHold))
	}
	if cmd.Flags().Changed("owner") {
		opts = append(opts, sqllock.WithOwner(f.owner))
	}
	if f.verbose || term.IsTerminal(int(os.Stderr.Fd())) {
		opts = append(opts, sqllock.WithObserver(func(_ context.Context, e sqllock.Event) {
			if e.Kind == sqllock.EventBusy && e.Holder != "" {
				cmd.PrintErrf("sqllock: waiting for %q, held by %q\n", e.Name, e.Holder)
			} else if e.Kind == sqllock.EventBusy {
				cmd.PrintErrf("sqllock: waiting for %q\n", e.Name)
			}
		}))
	}
	return opts
}

func (t *tool) run(cmd *cobra.Command, f *runFlags) error {
	started, name, j := time.Now(), f.command.Lock, job.New()
	defer j.Close()
	cmd.SetContext(j.Waiting())
	err := t.withLocker(cmd, func(_ *connect.Store, l *sqllock.Locker) error {
		if err := refuseNested(cmd.Context(), l, name, t.place); err != nil {
			return err
		}
		work := func(_ context.Context, lock *sqllock.Lock) error {
			f.command.Env = environment("SQLLOCK_TOKEN="+strconv.FormatInt(lock.Token(), 10), heldVariable+"="+heldValue(lock, t.place))
			err := j.Run(lock, f.command)
			if lock.Err() != nil {
				return nil // the loss is the news, and not how the command took it
			}
			return err
		}
		if f.oncePer == 0 {
			return l.Do(cmd.Context(), name, work, f.options(cmd)...)
		}
		tick := time.Unix(0, started.UnixNano()-started.UnixNano()%int64(f.oncePer))
		ran, err := l.Once(cmd.Context(), name, tick, work, f.options(cmd)...)
		if err == nil && !ran {
			cmd.PrintErrf("sqllock: skipped: %q has already run for the period from %s to %s, or a later one; see sqllock tick\n", name, tickText(tick), tickText(tick.Add(f.oncePer)))
		}
		return err
	})
	switch {
	case errors.Is(err, sqllock.ErrLost):
	case errors.Is(err, context.Canceled):
		return context.Cause(j.Waiting())
	case errors.Is(err, sqllock.ErrLocked):
		return cli.Exit{Code: int(f.busyCode), Err: err}
	}
	return err
}

// environment is this process's, with the given variables in place of any it has.
func environment(variables ...string) []string {
	return (&exec.Cmd{Env: append(os.Environ(), variables...)}).Environ()
}
