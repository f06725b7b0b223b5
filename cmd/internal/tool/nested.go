package tool

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"syscall"

	"github.com/locks/locks/cmd/internal/cli"
	"github.com/locks/locks/sqllock"
)

// heldVariable tells a command which runs it is inside, one word for each.
const heldVariable = "SQLLOCK_HELD"

func digest(parts ...string) string {
	return fmt.Sprintf("%.8x", sha256.Sum256(fmt.Appendf(nil, "%q", parts)))
}

// heldValue adds a lock to those that this process is under.
func heldValue(lock *sqllock.Lock, place string) string {
	return strings.TrimSpace(fmt.Sprintf("%s %d:%d:%s:%s", os.Getenv(heldVariable), os.Getpid(), lock.Token(), digest(lock.Name()), cmp.Or(place, "none")))
}

// refuseNested fails if a run that encloses this one holds the name. The token
// shows that however the store's URL is spelt. Where the store lists no holders,
// the place must do, which is empty for the others.
func refuseNested(ctx context.Context, l *sqllock.Locker, name, place string) error {
	for word := range strings.FieldsSeq(os.Getenv(heldVariable)) {
		var pid, token int64
		var outerName, outerPlace string // digests
		_, err := fmt.Sscan(strings.ReplaceAll(word, ":", " "), &pid, &token, &outerName, &outerPlace)
		if err != nil || outerName != digest(name) {
			continue
		}
		// A daemon keeps the variable after the run has ended.
		held := outerPlace == place && !errors.Is(syscall.Kill(int(pid), 0), syscall.ESRCH)
		if !held {
			holders, _ := l.Holders(ctx, name) // the acquire reports what is wrong with the store
			held = slices.ContainsFunc(holders, func(h sqllock.Info) bool { return h.Token == token })
		}
		if held {
			return cli.Usage("%q is already held by the sqllock run that this one is inside (process %d), so it would wait for itself", name, pid)
		}
	}
	return nil
}
