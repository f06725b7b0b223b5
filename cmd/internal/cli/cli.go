// Package cli is what the two commands share: exit codes, errors and variables.
package cli

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"fmt"
	"os"
	"regexp"
	"strconv"
	"strings"
	"time"
	_ "time/tzdata" // an empty container has no zones for CRON_TZ and TZ
	"unicode"
	"unicode/utf8"
	"unsafe"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/locks/locks/cmd/internal/connect"
	"github.com/locks/locks/dialect"
	"github.com/locks/locks/sqllock"
)

// Version is what --version prints.
const Version = "0.3.0"

// The exit codes, which are those of sysexits.h.
const (
	ExitUsage       = 64
	ExitUnavailable = 69
	ExitLost        = 70
	ExitBusy        = 75
)

// Exit ends the program with a code of its own, and prints Err if there is one.
type Exit struct {
	Code int
	Err  error
	// Then, if set, is the last thing that the program does.
	Then func()
}

func (e Exit) Error() string {
	if e.Err == nil {
		return "exit status " + strconv.Itoa(e.Code)
	}
	return e.Err.Error()
}

// Usage is an error in how the command was called.
func Usage(format string, args ...any) error {
	return Exit{Code: ExitUsage, Err: fmt.Errorf(format, args...)}
}

// Run makes a cobra handler whose errors have exit codes. Any error that
// reaches Execute without one is cobra's own, and so about usage.
func Run(fn func(*cobra.Command, []string) error) func(*cobra.Command, []string) error {
	return func(cmd *cobra.Command, args []string) error {
		err := fn(cmd, args)
		var exit Exit
		switch {
		case err == nil:
			return nil
		case errors.Is(err, sqllock.ErrLost):
			return Exit{Code: ExitLost, Err: err}
		case errors.As(err, &exit):
			return exit
		case errors.Is(err, sqllock.ErrLocked):
			return Exit{Code: ExitBusy, Err: err}
		}
		for _, usage := range []error{
			connect.ErrBadURL, sqllock.ErrInvalidName, sqllock.ErrInvalidArgument, errors.ErrUnsupported,
		} {
			if errors.Is(err, usage) {
				return Exit{Code: ExitUsage, Err: err}
			}
		}
		return Exit{Code: ExitUnavailable, Err: connect.BlameOption(err)}
	}
}

// Execute runs a command, reports its error, and returns the exit code.
func Execute(root *cobra.Command) int {
	root.SilenceErrors, root.SilenceUsage, root.Version = true, true, Version
	hidePasswords()
	cmd, err := root.ExecuteC()
	if err == nil {
		return 0
	}
	exit := Exit{Code: ExitUsage, Err: fmt.Errorf("%w\nSee '%s --help'.", err, cmd.CommandPath())} //nolint:staticcheck // it is printed as it is
	errors.As(err, &exit)
	if exit.Err != nil {
		fmt.Fprintf(os.Stderr, "%s: %s\n", root.Name(), Clean(strings.TrimPrefix(exit.Err.Error(), "sqllock: ")))
	}
	if exit.Then != nil {
		exit.Then()
	}
	return exit.Code
}

// login matches an argument that may have a password: a URL or a DSN with a
// login, or any text with that option.
var login = regexp.MustCompile(`(?is)://.*:.*@|:.*@(tcp[46]?\(|unix\(|/)|password\s*=`)

// hidePasswords takes each argument that may have a password out of the process
// list. That shows the very memory that the strings of os.Args start out in.
func hidePasswords() {
	for i, arg := range os.Args {
		if login.MatchString(arg) {
			os.Args[i] = strings.Clone(arg)
			copy(unsafe.Slice(unsafe.StringData(arg), len(arg)), strings.Repeat("*", len(arg)))
		}
	}
}

// Clean hides the characters that would control a terminal, and each argument
// that may have a password. A message can quote one that was typed where a
// name, a subcommand or another flag's value belongs.
func Clean(message string) string {
	for _, arg := range os.Args[1:] {
		_, value, _ := strings.Cut(arg, "=")
		for _, secret := range []string{arg, value} {
			if login.MatchString(secret) {
				message = strings.NewReplacer(strconv.Quote(secret), `"[a URL]"`, secret, "[a URL]").Replace(message)
			}
		}
	}
	return strings.Map(func(r rune) rune {
		if r == '\n' || r == '\t' || unicode.IsGraphic(r) {
			return r
		}
		return utf8.RuneError
	}, message)
}

var booleans = map[string]string{"yes": "true", "y": "true", "on": "true", "no": "false", "n": "false", "off": "false"}

// FromEnvironment gives each named flag that was not typed the value of
// SQLLOCK_NAME, if that is set.
func FromEnvironment(flags *pflag.FlagSet, names ...string) error {
	for _, name := range names {
		variable := "SQLLOCK_" + strings.ToUpper(strings.ReplaceAll(name, "-", "_"))
		value, set := os.LookupEnv(variable)
		value = strings.TrimSpace(value)
		// An empty URL is likely a secret that failed to load, and must not
		// send the locks somewhere else.
		if !set || flags.Changed(name) || value == "" && name != "url" {
			continue
		}
		if flags.Lookup(name).Value.Type() == "bool" {
			value = strings.ToLower(value)
			value = cmp.Or(booleans[value], value)
		}
		if err := flags.Set(name, value); err != nil {
			return Usage("%s: %w", variable, err)
		}
	}
	return nil
}

// Reach fails, in bounded time, unless db answers.
func Reach(ctx context.Context, db *sql.DB) error {
	ctx, cancel := context.WithTimeout(ctx, 10*time.Second)
	defer cancel()
	if err := db.PingContext(ctx); err != nil {
		return fmt.Errorf("cannot connect: %w", connect.BlameOption(dialect.Explain(err)))
	}
	return nil
}
