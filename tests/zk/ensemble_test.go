package zk_test

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"net"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/locks/locks/internal/doctor"
	"github.com/locks/locks/sqllock"
	"github.com/locks/locks/sqllock/driver"
	"github.com/locks/locks/tests/internal/proxy"
	"github.com/locks/locks/tests/internal/servers"
	"github.com/locks/locks/zk"
)

// ensemble is three servers. The last joins as a follower, and reaches the
// others through proxies.
type ensemble struct {
	members [3]*servers.Server
	uplinks []*proxy.Proxy
}

func startEnsemble(s *site) *ensemble {
	e := new(ensemble)
	var quorumPorts, electionPorts [3]string
	for i := range e.members {
		var err1, err2 error
		quorumPorts[i], err1 = servers.FreePort()
		electionPorts[i], err2 = servers.FreePort()
		s.must(errors.Join(err1, err2))
	}
	for i := range e.members {
		// A follower that is cut off goes on serving for syncLimit ticks.
		lines := []string{"minSessionTimeout=500", "initLimit=80", "syncLimit=80"}
		for peer := range e.members {
			addr := "127.0.0.1:" + quorumPorts[peer]
			if i == 2 && peer != 2 {
				e.uplinks = append(e.uplinks, s.proxyTo(addr))
				addr = e.uplinks[peer].Addr()
			}
			lines = append(lines, fmt.Sprintf("server.%d=%s:%s", peer+1, addr, electionPorts[peer]))
		}
		server, err := servers.Prepare(func(server *servers.Server) error {
			_, err := server.Write("myid", fmt.Sprint(i+1))
			return errors.Join(err, servers.ZooKeeperRecipe(lines...)(server))
		})
		servers.Need(s, err)
		s.Cleanup(server.Close)
		e.members[i] = server
	}
	var founders errgroup.Group
	founders.Go(e.members[0].Start)
	founders.Go(e.members[1].Start)
	s.must(founders.Wait())
	s.must(e.members[2].Start())
	return e
}

func (e *ensemble) addrs(members ...int) string {
	var addrs []string
	for _, i := range members {
		addrs = append(addrs, e.members[i].Addr)
	}
	return strings.Join(addrs, ",")
}

func (e *ensemble) cutOff(on bool) {
	for _, p := range e.uplinks {
		p.BlackHole(on)
	}
}

// expireProbe ends the short session by which the driver learns the tick, at its
// first request: it closes the connection, and spoils the password for the next.
func expireProbe(ctx context.Context, network, address string) (net.Conn, error) {
	conn, err := new(net.Dialer).DialContext(ctx, network, address)
	greeted, probe := false, false
	return tripwire{conn, func(request []byte) {
		if probe {
			_ = conn.Close()
		} else if !greeted && binary.BigEndian.Uint32(request[16:]) < 1000 {
			probe, request[32] = true, ^request[32]
		}
		greeted = true
	}}, err
}

// The parts share the servers, and so run in turn.
func TestEnsemble(t *testing.T) {
	t.Parallel()
	e := startEnsemble(siteAt(t, ""))
	all := e.addrs(0, 1, 2)
	t.Run("Doctor", func(t *testing.T) {
		s := siteAt(t, all)
		s.doctor("zk://"+all+s.root, map[string]doctor.Level{"ensemble": doctor.OK})
	})
	t.Run("ShortLeaseIsRaised", func(t *testing.T) {
		s := siteAt(t, all)
		if got, want := s.take(s.locker(), "job", sqllock.WithLease(time.Second)).Lease(), 15*250*time.Millisecond; got != want {
			t.Errorf("the lease is %v, want %v", got, want)
		}
	})
	t.Run("ProbeMayExpire", func(t *testing.T) {
		s := siteAt(t, all)
		l := s.locker(zk.WithDialer(expireProbe))
		if got, want := s.take(l, "job", sqllock.WithLease(time.Second)).Lease(), 15*250*time.Millisecond; got != want {
			t.Errorf("the lease is %v, want %v", got, want)
		}
	})
	t.Run("ShortLimitIsRefused", func(t *testing.T) {
		s := siteAt(t, e.addrs(0))
		d := zk.New([]string{s.addr}, s.root, zk.WithDialer(func(ctx context.Context, network, address string) (net.Conn, error) {
			conn, err := new(net.Dialer).DialContext(ctx, network, address)
			return tripwire{conn, func(request []byte) {
				// A handshake has no request id. This one gets what maxSessionTimeout=2000 would grant.
				if len(request) > 20 && binary.BigEndian.Uint32(request[4:]) == 0 {
					binary.BigEndian.PutUint32(request[16:], min(binary.BigEndian.Uint32(request[16:]), 2000))
				}
			}}, err
		}))
		_, err := s.lockerOn(d).Acquire(s.ctx, "job")
		s.broken(err, "raise maxSessionTimeout to 3.75s")
		report := d.(diagnoser).Diagnose(s.ctx)
		if last := report[len(report)-1]; last.Topic != "lease" || last.Level != doctor.Fail {
			t.Errorf("the doctor says %v", report)
		}
	})
	t.Run("CutOffFollower", func(t *testing.T) { cutOffFollower(siteAt(t, e.addrs(0, 1)), e) })
	t.Run("LeaderLost", func(t *testing.T) { leaderLost(siteAt(t, all), e) })
}

func cutOffFollower(s *site, e *ensemble) {
	const lease = 5 * time.Second
	short := sqllock.WithLease(lease)
	defer e.cutOff(false)
	follower := e.addrs(2)

	// One client can move to another server, and the others cannot.
	elsewhere := s.proxyTo(e.addrs(0))
	elsewhere.Refuse(true)
	mobile := s.take(s.lockerVia(follower+","+elsewhere.Addr()), "mobile", short)
	elsewhere.Refuse(false)
	reader := siteAt(s.T, follower).raw()
	s.children(reader, "/locks")

	bare := zk.New([]string{follower}, s.root)
	s.lockerOn(bare) // closes it
	req := driver.Request{Name: "bare", ID: strings.Repeat("a", 32), Owner: "test", Lease: longLease}
	grant, err := bare.Acquire(s.ctx, req)
	s.must(err)

	// The worst moment for a grant: the session has been idle, the client's own
	// ping is not yet due, and the cut follows at once.
	stuck := s.lockerVia(follower)
	s.must(stuck.Do(s.ctx, "job", nothing, short))
	time.Sleep(lease / 4)
	lock := s.take(stuck, "job", short)
	e.cutOff(true)
	next := s.wait(s.ctx, s.locker(), "job")

	// The follower would tell this client that its node is first.
	ctx, cancel := context.WithTimeout(s.ctx, time.Second)
	defer cancel()
	_, err = bare.Acquire(ctx, req)
	s.is(err, context.DeadlineExceeded)

	s.succeeds(lock, s.granted(next))

	// A renewal by a read would have been answered all along.
	if nodes := s.children(reader, "/locks/job"); len(nodes) != 1 {
		s.Errorf("the follower shows %q, and not just the old holder", nodes)
	}
	s.keeps(mobile)
	e.cutOff(false)
	s.must(bare.Release(s.ctx, grant))
}

// believers checks that no two clients believe at once that they hold a name.
type believers struct {
	mu     sync.Mutex
	last   *sqllock.Lock
	grants int
}

func (b *believers) admit(lock *sqllock.Lock) error {
	b.mu.Lock()
	defer b.mu.Unlock()
	if lock.Err() != nil {
		return nil
	}
	before := b.last
	b.last = lock
	b.grants++
	if before != nil && (before.Err() == nil || before.Token() >= lock.Token()) {
		return fmt.Errorf("token %d was granted after token %d, which is held: %v", lock.Token(), before.Token(), before.Err() == nil)
	}
	return nil
}

func (b *believers) count() int {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.grants
}

func leaderLost(s *site, e *ensemble) {
	held := s.take(s.locker(), "held")
	waiting := s.wait(s.ctx, s.locker(), "held", sqllock.WithOwner("waiter"))
	s.queued(s.locker(), "held", "waiter")

	// Meanwhile others pass a lock around, on leases that may not outlast the election.
	ctx, stop := context.WithCancel(s.ctx)
	var wg sync.WaitGroup
	defer wg.Wait()
	defer stop()
	var b believers
	for i := range 4 {
		l := s.locker()
		wg.Go(func() {
			for ctx.Err() == nil {
				lock, err := l.Acquire(ctx, "churn", sqllock.WithLease(time.Duration(i+1)*time.Second))
				if err == nil {
					err = b.admit(lock)
					time.Sleep(5 * time.Millisecond) // the work
					_ = lock.Release(ctx)            // it may have been lost
				}
				if err != nil && !errors.Is(err, sqllock.ErrUnavailable) && !errors.Is(err, context.Canceled) {
					s.Error(err)
					return
				}
			}
		})
	}
	s.poll("grants under the old leader", func() bool { return b.count() >= 20 })
	leader := slices.IndexFunc(e.members[:], func(m *servers.Server) bool { return m.Ask(s.ctx, "srvr", "Mode: leader") == nil })
	if leader < 0 {
		s.Fatal("there is no leader")
	}
	e.members[leader].Crash()
	before := b.count()
	s.poll("grants under the new leader", func() bool { return b.count() >= before+20 })

	if len(waiting) > 0 {
		s.Fatalf("the wait ended while the lock was held: %+v", <-waiting)
	}
	s.must(held.Release(s.ctx))
	if next := s.granted(waiting); next.Token() <= held.Token() {
		s.Errorf("token %d came after token %d", next.Token(), held.Token())
	}
}
