package zk_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"slices"
	"strings"
	"testing"
	"time"

	client "github.com/go-zookeeper/zk"

	"github.com/locks/locks/internal/doctor"
	"github.com/locks/locks/sqllock"
	"github.com/locks/locks/tests/internal/targets"
	"github.com/locks/locks/zk"
)

const password = "s3:cr/t@"

var ann = zk.WithDigest("ann", password)

// everyCall returns the error of each kind of call on the name "job".
func (s *site) everyCall(l *sqllock.Locker) []error {
	_, try := l.TryAcquire(s.ctx, "job")
	_, wait := l.Acquire(s.ctx, "job")
	_, list := l.List(s.ctx, "")
	return []error{try, wait, list, l.Revoke(s.ctx, "job"), l.ForceRelease(s.ctx, "job")}
}

func TestUnreachableServer(t *testing.T) {
	s := shared(t)
	gone, refusing := s.proxyTo(s.addr), s.proxyTo(s.addr)
	gone.Close()
	refusing.Refuse(true)
	for _, addr := range []string{gone.Addr(), refusing.Addr()} {
		for _, err := range s.everyCall(s.lockerVia(addr)) {
			s.broken(err, "cannot reach ZooKeeper at "+addr)
			s.is(err, sqllock.ErrUnavailable)
		}
	}
	s.take(s.lockerVia(gone.Addr()+" , "+refusing.Addr()+","+s.addr), "job")
}

func TestServerOfAnotherKind(t *testing.T) {
	s := shared(t)
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	s.must(err)
	defer func() { _ = listener.Close() }()
	go func() {
		if conn, err := listener.Accept(); err == nil {
			// The client would take the first four bytes for the size of a buffer.
			_, _ = io.WriteString(conn, "HTTP/1.1 400 Bad Request\r\n\r\n")
			_, _ = io.Copy(io.Discard, conn)
			_ = conn.Close()
		}
	}()
	_, err = s.lockerVia(listener.Addr().String()).TryAcquire(s.ctx, "job")
	s.broken(err, "not ZooKeeper")
}

func TestDigest(t *testing.T) {
	s := shared(t)
	a := s.locker(ann)
	_, err := a.Once(s.ctx, "job", time.Now(), nothing)
	s.must(err)
	lock := s.take(a, "job")

	for cause, l := range map[string]*sqllock.Locker{
		"check the user and password": s.locker(zk.WithDigest("ann", "wr0ng")),
		"give a user and password":    s.locker(),
	} {
		_, free := l.TryAcquire(s.ctx, "free")
		for _, err := range append(s.everyCall(l), free) {
			s.broken(err, cause)
			if errors.Is(err, sqllock.ErrUnavailable) || strings.Contains(fmt.Sprint(err), "wr0ng") {
				t.Errorf("it invites a retry, or shows the password: %v", err)
			}
		}
	}

	conn := s.raw()
	s.must(conn.AddAuth("digest", []byte("ann:"+password)))
	for _, path := range []string{"", "/locks", "/locks/job", "/locks/job/" + s.children(conn, "/locks/job")[0], "/ticks", "/ticks/job"} {
		acl, _, err := conn.GetACL(s.root + path)
		s.must(err)
		if !slices.Equal(acl, client.DigestACL(client.PermAll, "ann", password)) {
			t.Errorf("%q has the ACL %v", path, acl)
		}
	}
	s.busy(s.locker(ann), "job")
	s.must(lock.Release(s.ctx))
}

func TestNodesInheritTheRootsACL(t *testing.T) {
	admin := client.DigestACL(client.PermAll, "admin", "other")
	for name, c := range map[string]struct {
		acl     []client.ACL
		options []zk.Option
	}{
		"by address":         {[]client.ACL{{Perms: client.PermAll, Scheme: "ip", ID: "127.0.0.1"}}, nil},
		"of two users":       {append(client.DigestACL(client.PermAll, "ann", password), admin...), []zk.Option{ann}},
		"that hides digests": {append(client.DigestACL(client.PermAll&^client.PermAdmin, "ann", password), client.WorldACL(client.PermRead)...), []zk.Option{ann}},
	} {
		t.Run(name, func(t *testing.T) {
			s := shared(t)
			conn, l := s.raw(), s.locker(c.options...)
			s.must(conn.AddAuth("digest", []byte("ann:"+password)))
			s.create(conn, "", "", 0)
			_, err := conn.SetACL(s.root, c.acl, -1)
			s.must(err)
			want, _, err := conn.GetACL(s.root)
			s.must(err)
			_, err = l.Once(s.ctx, "job", time.Now(), nothing)
			s.must(err)
			lock := s.take(l, "job")
			for _, path := range []string{"/locks", "/locks/job", "/locks/job/" + s.children(conn, "/locks/job")[0], "/ticks", "/ticks/job"} {
				if acl, _, err := conn.GetACL(s.root + path); err != nil || !slices.Equal(acl, want) {
					t.Errorf("%q has the ACL %v (%v), want %v", path, acl, err, want)
				}
			}
			s.busy(s.locker(c.options...), "job")
			s.must(lock.Release(s.ctx))
		})
	}
}

func TestNewRootIsAsClosedAsItsParent(t *testing.T) {
	s := shared(t)
	conn, want := s.raw(), []client.ACL{{Perms: client.PermAll, Scheme: "ip", ID: "127.0.0.1"}}
	_, err := conn.Create(s.root, nil, 0, want)
	s.must(err)
	s.root += "/app/locks"
	s.take(s.locker(), "job")
	if acl, _, err := conn.GetACL(s.root + "/locks/job"); err != nil || !slices.Equal(acl, want) {
		t.Errorf("the ACL is %v (%v), want %v", acl, err, want)
	}
}

func TestRootUnderAClosedParent(t *testing.T) {
	s := shared(t)
	conn := s.raw()
	s.create(conn, "/app", "", 0)
	_, err := conn.SetACL(s.root, client.DigestACL(client.PermAll, "admin", "other"), -1)
	s.must(err)
	s.root += "/app"
	s.take(s.locker(ann), "job")
}

func TestForeignNode(t *testing.T) {
	lookalike := "/locks/job/" + strings.Repeat("0", 32) + "-"
	for name, c := range map[string]struct {
		path, data string
		flags      int32
		ours       bool // the container is one of ours
	}{
		"in place of the container": {"/locks/job", "theirs", 0, false},
		"among the contenders":      {"/locks/job/lock-0000000000", "theirs", client.FlagEphemeral, true},
		"that would never expire":   {lookalike, `{"owner":"x"}`, client.FlagSequence, true},
		"with other data":           {lookalike, "theirs", client.FlagEphemeralSequential, true},
		"that can have no children": {"/locks", "theirs", client.FlagEphemeral, false},
	} {
		t.Run(name, func(t *testing.T) {
			s := shared(t)
			l, conn := s.locker(), s.raw()
			if c.ours {
				s.create(conn, "/locks/job", "sqllock", 0)
			}
			s.create(conn, c.path, c.data, c.flags)
			before := s.children(conn, "/locks/job")
			_, err := l.TryAcquire(s.ctx, "job")
			s.broken(err, "not written by sqllock")
			_, err = l.Acquire(s.ctx, "job")
			s.broken(err, "not written by sqllock")
			s.must(l.Close(s.ctx))

			if after := s.children(conn, "/locks/job"); !slices.Equal(before, after) {
				t.Errorf("the children were %q, and are %q", before, after)
			}
			if data, _, err := conn.Get(s.root + c.path); !c.ours && string(data) != c.data {
				t.Errorf("the foreign node now has %q (%v)", data, err)
			}
		})
	}
}

func TestForeignTick(t *testing.T) {
	s := shared(t)
	s.create(s.raw(), "/ticks/job", "yesterday", 0)
	ran, err := s.locker().Once(s.ctx, "job", time.Now(), nothing)
	s.broken(err, "not written by sqllock")
	if ran {
		t.Error("the job ran")
	}
}

type diagnoser interface {
	Diagnose(context.Context) []doctor.Finding
}

// doctor opens a URL, and checks the level of some topics.
func (s *site) doctor(url string, want map[string]doctor.Level) *targets.Client {
	s.Helper()
	store, err := targets.Dial(url)
	s.must(err)
	s.Cleanup(func() { s.must(store.Close()) })
	report := store.Driver.(diagnoser).Diagnose(s.ctx)
	for topic, level := range want {
		if !slices.ContainsFunc(report, func(f doctor.Finding) bool { return f.Topic == topic && f.Level == level }) {
			s.Errorf("%s is not %s in %v", topic, level, report)
		}
	}
	return store
}

func TestURLAndDoctor(t *testing.T) {
	s := shared(t)
	type levels = map[string]doctor.Level
	login := "zk://ann:s3%3Acr%2Ft%40@" + s.addr + s.root
	store := s.doctor(login, levels{"version": doctor.OK, "ensemble": doctor.Warn, "privileges": doctor.OK, "lease": doctor.OK})
	if made, _, err := s.raw().Exists(s.root); made || err != nil {
		t.Errorf("the doctor made the root: %v", err)
	}
	s.take(s.lockerOn(store.Driver), "job")
	s.busy(s.locker(ann), "job")
	s.doctor(login, levels{"privileges": doctor.OK})
	s.doctor("zk://ann:wrong@"+s.addr+s.root, levels{"privileges": doctor.Fail})

	s.root += "-open"
	s.take(s.locker(), "job")
	s.doctor("zk://"+s.addr+s.root, levels{"privileges": doctor.Warn})

	gone := s.proxyTo(s.addr)
	gone.Close()
	s.doctor("zk://"+gone.Addr()+s.root, levels{"connection": doctor.Fail})
	s.doctor("zk://"+gone.Addr()+","+s.addr+s.root, levels{"version": doctor.Warn, "lease": doctor.OK})
}
