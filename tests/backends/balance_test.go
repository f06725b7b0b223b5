//go:build unix

package backends_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"syscall"
	"testing"
	"time"

	"github.com/locks/locks/sqllock"
	"github.com/locks/locks/tests/internal/check"
	"github.com/locks/locks/tests/internal/child"
	"github.com/locks/locks/tests/internal/kit"
	"github.com/locks/locks/tests/internal/targets"
)

type balancing struct {
	Store             targets.Store
	Group, Dir, Label string
	Names             []string
}

// consumer runs its share of names until it may proceed. The witness of a run is
// the lock of a file, which ends with its process. The file says who has it.
var consumer = child.Define("consumer", func(b balancing) error {
	l, _, err := connect(b.Store)
	if err != nil {
		return err
	}
	ctx, stop := context.WithCancel(context.Background())
	go func() {
		child.Await()
		stop()
	}()
	err = l.Balance(ctx, b.Group, b.Names, func(ctx context.Context, lock *sqllock.Lock) error {
		file, err := os.OpenFile(filepath.Join(b.Dir, lock.Name()), os.O_CREATE|os.O_WRONLY, 0o600)
		if err != nil {
			return err
		}
		defer func() { _ = file.Close() }()
		if err := syscall.Flock(int(file.Fd()), syscall.LOCK_EX|syscall.LOCK_NB); err != nil {
			fmt.Println(lock.Name(), "is run twice:", err)
		}
		if _, err := file.WriteString(b.Label); err != nil {
			return err
		}
		<-ctx.Done()
		time.Sleep(100 * time.Millisecond) // its last work, which the next must wait for
		return nil
	}, sqllock.WithLease(2*kit.Short))
	if errors.Is(err, context.Canceled) {
		return l.Close(context.Background())
	}
	return err
})

func TestBalanceNeverRunsANameTwice(t *testing.T) {
	kit.Slow(t)
	var listing []targets.Target
	for _, target := range targets.Backends {
		if target.Strategy == "" {
			listing = append(listing, target)
		}
	}
	each(t, listing, func(t *testing.T, _ context.Context, s targets.Store, group string) {
		b, workers := balancing{Store: s, Group: group, Dir: t.TempDir()}, map[string]*child.Process{}
		for i := range 12 {
			b.Names = append(b.Names, fmt.Sprint(group, i))
		}
		even := func() bool {
			shares := map[string]int{}
			for _, name := range b.Names {
				label, _ := os.ReadFile(filepath.Join(b.Dir, name)) // it may not have been run yet
				shares[string(label)]++
			}
			for label := range workers {
				if shares[label] != len(b.Names)/len(workers) {
					return false
				}
			}
			return true
		}
		join := func(labels ...string) {
			for _, b.Label = range labels {
				workers[b.Label] = consumer.Start(t, b)
			}
			check.Eventually(t, "even shares", even)
		}
		end := func(label string, killed bool) {
			if killed {
				workers[label].Signal(syscall.SIGKILL)
			} else {
				workers[label].Proceed()
			}
			if output, code := workers[label].Rest(t); output != "" || code != 0 && !killed {
				t.Errorf("worker %s said %q, and exited with %d", label, output, code)
			}
			delete(workers, label)
		}
		join("a")
		join("b", "c", "d")
		end("a", false)
		join()
		end("b", true)
		join("e", "f")
		for label := range workers {
			end(label, false)
		}
	})
}
