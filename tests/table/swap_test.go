package table_test

import (
	"sync"
	"testing"

	"golang.org/x/sync/errgroup"

	"github.com/locks/locks/dialect"
	"github.com/locks/locks/internal/store"
	"github.com/locks/locks/tests/internal/check"
	"github.com/locks/locks/tests/internal/kit"
	"github.com/locks/locks/tests/internal/targets"
)

// Every rule of the table rests on this.
func TestOnlyOneSwapOfAVersionIsMade(t *testing.T) {
	targets.Each(t, kit.Networked, func(t *testing.T, s targets.Store) {
		ctx, db := check.Context(t), s.DB(t)
		check.OK(t, kit.Acquire(ctx, t, s.Locker(t), "n").Release(ctx))
		var (
			group    errgroup.Group
			replaced sync.Map
		)
		for range 8 {
			group.Go(func() error {
				conn, err := db.Conn(ctx)
				if err != nil {
					return err
				}
				defer func() { _ = conn.Close() }()
				d, err := dialect.Open(ctx, db, conn, "")
				for i := 0; i < 100 && err == nil; i++ {
					var rows []store.Row
					if rows, _, err = d.Read(ctx, conn, []string{"n"}); err != nil {
						break
					}
					change := store.Change{Row: rows[0], Old: rows[0].Version}
					if change.Row.Version = store.NewVersion(); i%3 == 0 {
						change.Fence = &store.Fence{Holder: "h"}
					}
					var made []bool
					if made, err = d.Swap(ctx, conn, []store.Change{change}); err == nil && made[0] {
						if _, twice := replaced.LoadOrStore(change.Old, true); twice {
							t.Errorf("version %d was replaced twice", change.Old)
						}
					}
				}
				return err
			})
		}
		check.OK(t, group.Wait())
	})
}
