package drivertest

import (
	"context"
	"fmt"
	"slices"
	"sync"

	"github.com/locks/locks/sqllock"
)

func balances(s *suite) {
	names := make([]string, 7)
	for i := range names {
		names[i] = fmt.Sprint(s.name, i)
	}
	var mu sync.Mutex
	runs := map[string]int{} // the worker of each name
	join := func(worker int) (leave func()) {
		l := s.locker()
		ctx, cancel := context.WithCancel(s.ctx)
		result := make(chan error, 1)
		go func() {
			result <- l.Balance(ctx, s.name, names, func(ctx context.Context, lock *sqllock.Lock) error {
				mu.Lock()
				if other, twice := runs[lock.Name()]; twice {
					s.Errorf("workers %d and %d both run %q", other, worker, lock.Name())
				}
				runs[lock.Name()] = worker
				mu.Unlock()
				<-ctx.Done()
				mu.Lock()
				defer mu.Unlock()
				delete(runs, lock.Name())
				return ctx.Err()
			})
		}()
		leave = sync.OnceFunc(func() {
			cancel()
			s.is(<-result, context.Canceled)
		})
		s.Cleanup(leave)
		return leave
	}
	shares := func(want ...int) {
		s.Helper()
		s.poll(fmt.Sprint("shares of ", want), func() bool {
			mu.Lock()
			defer mu.Unlock()
			got := make([]int, len(want))
			for _, worker := range runs {
				got[worker]++
			}
			slices.Sort(got)
			return slices.Equal(got, want)
		})
	}
	leave := join(0)
	shares(7)
	join(1)
	join(2)
	shares(2, 2, 3)
	leave()
	shares(0, 3, 4)
}
