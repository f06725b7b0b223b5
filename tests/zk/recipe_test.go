package zk_test

import (
	"context"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/locks/locks/sqllock"
	"github.com/locks/locks/sqllock/driver"
	"github.com/locks/locks/zk"
)

func nothing(context.Context, *sqllock.Lock) error { return nil }

func TestStoredFormat(t *testing.T) {
	s := shared(t)
	const name, key = "a/é b", "/a%2F%C3%A9%20b"
	l, conn := s.locker(), s.raw()
	_, err := l.Once(s.ctx, name, time.UnixMicro(1700000000123456), nothing)
	s.must(err)
	lock := s.take(l, name, sqllock.WithOwner("ann"))

	nodes := s.children(conn, "/locks"+key)
	if len(nodes) != 1 || !regexp.MustCompile(`^[0-9a-f]{32}-\d{10}$`).MatchString(nodes[0]) {
		t.Fatalf("the contenders are %q", nodes)
	}
	node := "/locks" + key + "/" + nodes[0]
	for path, want := range map[string]string{"/locks" + key: "sqllock", node: `{"owner":"ann"}`, "/ticks" + key: "1700000000123456"} {
		data, stat, err := conn.Get(s.root + path)
		s.must(err)
		if string(data) != want {
			t.Errorf("%s has %q, want %q", path, data, want)
		}
		if path == node && (stat.Czxid != lock.Token() || stat.EphemeralOwner == 0 || stat.Version != 0) {
			t.Errorf("the node of token %d is %+v", lock.Token(), stat)
		}
	}

	s.must(l.Revoke(s.ctx, name))
	_, stat, err := conn.Get(s.root + node)
	s.must(err)
	infos, err := l.List(s.ctx, "")
	s.must(err)
	if stat.Version == 0 || len(infos) != 1 || !infos[0].Revoked || infos[0].Owner != "ann" {
		t.Errorf("after Revoke the version is %d, and List gives %+v", stat.Version, infos)
	}
}

func TestLeaseIsTheGrantedTimeout(t *testing.T) {
	s := shared(t)
	l, conn := s.locker(), s.raw()
	session := func(name string, asked, want time.Duration) int64 {
		if got := s.take(l, name, sqllock.WithLease(asked)).Lease(); got != want {
			t.Errorf("asked for %v and got %v, want %v", asked, got, want)
		}
		_, stat, err := conn.Get(s.root + "/locks/" + name + "/" + s.children(conn, "/locks/"+name)[0])
		s.must(err)
		return stat.EphemeralOwner
	}
	session("raised", 100*time.Millisecond, time.Second)
	session("lowered", 24*time.Hour, 2*time.Minute)
	a, b, c := session("a", time.Minute, time.Minute), session("b", time.Minute, time.Minute), session("c", 5*time.Second, 5*time.Second)
	if a != b || a == c {
		t.Errorf("equal leases have sessions %x and %x, and another has %x", a, b, c)
	}
}

func TestNoNodesLeftBehind(t *testing.T) {
	s := shared(t)
	a, b, conn := s.locker(), s.locker(), s.raw()
	use := func() {
		var wg sync.WaitGroup
		for i := range 40 {
			wg.Go(func() {
				for n := range 10 {
					// Some give up at any point of the recipe, and some contend.
					ctx, cancel := context.WithTimeout(s.ctx, time.Duration(1+n*n)*time.Millisecond)
					_ = []*sqllock.Locker{a, b}[i%2].Do(ctx, fmt.Sprint(i/2, ":", n), nothing)
					cancel()
				}
			})
		}
		wg.Wait()
		s.take(a, "held")
		s.busy(b, "held")
		s.must(b.ForceRelease(s.ctx, "held"))
		s.must(s.take(b, "held").Release(s.ctx))
	}
	s.must(a.Do(s.ctx, "warm", nothing))
	s.must(b.Do(s.ctx, "warm", nothing))
	use()
	s.poll("the containers to be swept", func() bool { return len(s.children(conn, "/locks")) == 0 })

	use()
	s.must(a.Close(s.ctx))
	s.must(b.Close(s.ctx))
	if left := s.children(conn, "/locks"); len(left) > 0 {
		t.Errorf("Close left %q", left)
	}
}

func TestServerRemovesTheContainerOfACrashedHolder(t *testing.T) {
	t.Parallel()
	s := siteAt(t, private(t).Addr)
	p, conn := s.proxyTo(s.addr), s.raw()
	s.take(s.lockerVia(p.Addr()), "job", sqllock.WithLease(2*time.Second))
	p.Refuse(true)
	p.Reset()
	s.poll("the container to go", func() bool { return len(s.children(conn, "/locks")) == 0 })
}

func TestLockersShareADriver(t *testing.T) {
	s := shared(t)
	d := zk.New([]string{s.addr}, s.root)
	first := s.lockerOn(d)
	kept := s.take(first, "kept")

	// Their requests for one name meet in one batch, and must not share a token.
	var wg sync.WaitGroup
	var last atomic.Int64
	for range 8 {
		l := s.lockerOn(d)
		wg.Go(func() {
			for range 10 {
				err := l.Do(s.ctx, "job", func(_ context.Context, lock *sqllock.Lock) error {
					if before := last.Swap(lock.Token()); before >= lock.Token() {
						return fmt.Errorf("token %d came after token %d", lock.Token(), before)
					}
					return nil
				})
				if err != nil {
					t.Error(err)
				}
			}
			if err := l.Close(s.ctx); err != nil {
				t.Error(err)
			}
		})
	}
	wg.Wait()
	s.busy(s.locker(), "kept")
	s.must(kept.Release(s.ctx))
	s.must(first.Close(s.ctx))
	s.take(s.lockerOn(d), "kept")
}

func TestFullBatchesOfTheLongestNames(t *testing.T) {
	s := shared(t)
	s.root += "/" + strings.Repeat("r", 511-len(s.root))
	d := zk.New([]string{s.addr}, s.root)
	s.lockerOn(d) // closes it
	grants := make([]driver.Grant, 400)
	var group errgroup.Group
	for i := range grants {
		group.Go(func() (err error) {
			grants[i], err = d.Acquire(s.ctx, driver.Request{
				Name: fmt.Sprintf("%s%03d", strings.Repeat("/", 509), i), ID: fmt.Sprintf("%032x", i), Owner: strings.Repeat("<", 255), Lease: longLease,
			})
			return err
		})
	}
	s.must(group.Wait())

	// One lost grant does not fail those that are renewed with it.
	s.must(s.locker().ForceRelease(s.ctx, grants[7].Name))
	for i, err := range d.Renew(s.ctx, grants) {
		if i == 7 {
			s.is(err, driver.ErrLost)
			s.is(d.Release(s.ctx, grants[i]), driver.ErrLost)
		} else {
			s.must(err)
			group.Go(func() error { return d.Release(s.ctx, grants[i]) })
		}
	}
	s.must(group.Wait())
}

func TestEachWaiterWatchesTheNodeBeforeIt(t *testing.T) {
	t.Parallel()
	server := private(t)
	s := siteAt(t, server.Addr)
	d, conn := zk.New([]string{s.addr}, s.root), s.raw()
	s.lockerOn(d) // closes it
	var grants []driver.Grant
	var woken [4]chan struct{}
	for i := range woken {
		woken[i] = make(chan struct{}, 10)
		req := driver.Request{Name: "job", ID: fmt.Sprintf("%032x", i), Owner: "test", Lease: longLease, Wake: func() { woken[i] <- struct{}{} }}
		if _, err := d.Acquire(s.ctx, req); i > 0 {
			s.is(err, driver.ErrLocked)
		}
		grants = append(grants, req.Grant(0))
	}
	for _, node := range s.children(conn, "/locks/job") {
		if err := server.Ask(s.ctx, "wchp", node); (err == nil) == strings.HasPrefix(node, grants[3].ID) {
			t.Errorf("only the last node goes unwatched; of %s: %v", node, err)
		}
	}
	for i, g := range grants {
		s.must(d.Release(s.ctx, g))
		if i < 3 {
			s.await(woken[i+1], "the next waiter to be woken")
		}
	}
	for i := range woken {
		if len(woken[i]) > 0 {
			t.Errorf("waiter %d was woken by a release that was not its turn", i)
		}
	}
}

func TestWaiterWhoseNodeWasDeletedQueuesAgain(t *testing.T) {
	s := shared(t)
	a, conn := s.locker(), s.raw()
	lock := s.take(a, "job")
	holder := s.children(conn, "/locks/job")[0]
	first := s.wait(s.ctx, s.locker(), "job", sqllock.WithOwner("first"))
	s.queued(a, "job", "first")
	node := slices.DeleteFunc(s.children(conn, "/locks/job"), func(n string) bool { return n == holder })[0]
	second := s.wait(s.ctx, s.locker(), "job", sqllock.WithOwner("second"))
	s.queued(a, "job", "first", "second")

	s.must(conn.Delete(s.root+"/locks/job/"+node, -1))
	s.queued(a, "job", "second", "first")
	s.must(lock.Release(s.ctx))
	s.must(s.granted(second).Release(s.ctx))
	s.granted(first)
}

func TestLossHasItsReason(t *testing.T) {
	s := shared(t)
	d := zk.New([]string{s.addr}, s.root)
	l, operator := s.lockerOn(d), d.(driver.Revoker)
	for i, c := range []struct {
		act  func(context.Context, string, int64) error
		want error
	}{{operator.ForceRelease, driver.ErrForcedOut}, {operator.Revoke, driver.ErrRevoked}} {
		g, err := d.Acquire(s.ctx, driver.Request{Name: "job", ID: fmt.Sprintf("%032x", i), Owner: "test", Lease: longLease})
		s.must(err)
		s.is(c.act(s.ctx, "job", g.Token+1), driver.ErrLost)
		s.must(d.Renew(s.ctx, []driver.Grant{g})[0])
		s.must(c.act(s.ctx, "job", g.Token))
		s.is(d.Renew(s.ctx, []driver.Grant{g})[0], c.want)
		s.is(d.Release(s.ctx, g), c.want)
		s.is(c.act(s.ctx, "job", g.Token), driver.ErrLost)
		s.must(s.take(l, "job").Release(s.ctx))
	}
}
