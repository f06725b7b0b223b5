package backends_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/locks/locks/sqllock"
	"github.com/locks/locks/tests/internal/check"
	"github.com/locks/locks/tests/internal/child"
	"github.com/locks/locks/tests/internal/kit"
	"github.com/locks/locks/tests/internal/targets"
)

type nesting struct {
	Store        targets.Store
	Outer, Inner string
}

// nester takes one name and says "held". When it may proceed it waits for the
// other under that, and says "both" or the deadlock.
var nester = child.Define("nester", func(n nesting) error {
	l, _, err := connect(n.Store)
	if err != nil {
		return err
	}
	err = l.Do(context.Background(), n.Outer, func(ctx context.Context, _ *sqllock.Lock) error {
		fmt.Println("held")
		child.Await()
		return l.Do(ctx, n.Inner, func(context.Context, *sqllock.Lock) error {
			fmt.Println("both")
			return nil
		})
	})
	if errors.Is(err, sqllock.ErrDeadlock) {
		fmt.Println(err)
		return nil
	}
	return err
})

// nest starts a process for each name but the last, which holds it and waits for the next.
func nest(t *testing.T, s targets.Store, names ...string) (chain []*child.Process) {
	for i, name := range names[1:] {
		chain = append(chain, nester.Start(t, nesting{s, names[i], name}))
	}
	for _, p := range chain {
		p.Expect(t, "held")
	}
	for _, p := range chain {
		p.Proceed()
	}
	return chain
}

// deadlocks returns what the processes said that did not get both names.
func deadlocks(t *testing.T, chain []*child.Process) (said []string) {
	for _, p := range chain {
		output, code := p.Rest(t)
		check.Equal(t, "an exit code", code, 0)
		if output != "both\n" {
			said = append(said, output)
		}
	}
	return said
}

func TestCycleOfThreeEndsOneWait(t *testing.T) {
	kit.Each(t, append(kit.Engines, targets.PgBouncer), func(t *testing.T, _ context.Context, s targets.Store) {
		said := deadlocks(t, nest(t, s, "apples", "pears", "plums", "apples"))
		check.Equal(t, "waits that were ended", len(said), 1)
		check.Contains(t, strings.Join(said, ""), "apples", "pears", "plums")
	})
}

func TestLongChainEndsNoWait(t *testing.T) {
	kit.Slow(t)
	kit.Each(t, kit.Networked, func(t *testing.T, ctx context.Context, s targets.Store) {
		names, db := strings.Split("a b c d e f g h i j k", " "), s.DB(t)
		last := kit.Free(ctx, t, s.Locker(t), "k")
		chain := nest(t, s, names...)
		check.Eventually(t, "each wait to look for a cycle", func() bool {
			return check.Number(t, db, "SELECT count(under) FROM sqllock_locks") == int64(len(chain))
		})
		time.Sleep(3 * time.Second) // in which each looks again, and sees the whole chain
		check.OK(t, last.Release(ctx))
		if said := deadlocks(t, chain); len(said) > 0 {
			t.Errorf("waits were ended: %q", said)
		}
	})
}
