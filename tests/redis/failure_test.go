package redis_test

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"net"
	"strings"
	"testing"
	"time"

	goredis "github.com/redis/go-redis/v9"

	"github.com/locks/locks/redis"
	"github.com/locks/locks/sqllock"
	"github.com/locks/locks/sqllock/driver"
	"github.com/locks/locks/tests/internal/servers"
)

func TestUnreachableServer(t *testing.T) {
	ctx, name := begin(t)
	s := private(t)
	s.Crash()
	for _, mode := range []string{"", "mode=cluster", "mode=redlock", "master_name=m"} {
		l := open(t, s.URL+"?max_retries=-1&"+mode)
		_, err := l.Acquire(ctx, name)
		broken(t, err, true, "connection refused")
		is(t, err, driver.ErrNotSent)
		_, err = l.List(ctx, "")
		broken(t, err, true, "connection refused")
		broken(t, l.Revoke(ctx, name), true, "connection refused")
	}
}

func TestWrongPassword(t *testing.T) {
	ctx, name := begin(t)
	s := private(t, "--requirepass", "s3cret/@")
	free(ctx, t, open(t, "redis://:s3cret%2F%40@"+s.Addr), name)
	for _, url := range []string{"redis://:s3cret@" + s.Addr, "redis://nobody:s3cret@" + s.Addr, s.URL, "redis://:s3cret@" + s.Addr + "?mode=redlock"} {
		_, err := open(t, url).Acquire(ctx, name)
		broken(t, err, false, "password")
		if strings.Contains(err.Error(), "s3cret") {
			t.Errorf("the password is in %q", err)
		}
	}
}

func TestClosedClient(t *testing.T) {
	ctx, name := begin(t)
	client := dial(t, private(t).Addr)
	must(t, client.Close())
	_, err := locker(t, redis.New(client)).Acquire(ctx, name)
	broken(t, err, false, "client is closed")
}

func TestForeignKeys(t *testing.T) {
	ctx, name := begin(t)
	s := private(t)
	admin, l := dial(t, s.Addr), open(t, s.URL)
	for _, plant := range [][]any{{"set", "mine"}, {"set", ""}, {"set", "-1"}, {"set", "99999999999999999999"}, {"set", strings.Repeat("long ", 20)}, {"lpush", "x"}, {"hset", "f", "v"}} {
		for _, k := range []string{lockKey(name), key(name, "token"), key(name, "tick:"+name)} {
			must(t, admin.FlushAll(ctx).Err())
			must(t, admin.Do(ctx, append([]any{plant[0], k}, plant[1:]...)...).Err())
			before := admin.Dump(ctx, k).Val()

			_, err := l.Once(ctx, name, time.Now(), succeed)
			broken(t, err, false, k, "did not write")
			if k == lockKey(name) {
				broken(t, l.Revoke(ctx, name), false, k)
				broken(t, l.ForceRelease(ctx, name), false, k)
			}
			if infos, err := l.List(ctx, ""); err != nil || len(infos) > 0 {
				t.Errorf("List: %v, %v", infos, err)
			}
			if admin.Dump(ctx, k).Val() != before || admin.PTTL(ctx, k).Val() != -1 {
				t.Errorf("the foreign key %s, made by %q, was changed", k, plant)
			}
		}
	}
}

func TestForeignKeyFailsNoOtherName(t *testing.T) {
	ctx, name := begin(t)
	s := private(t)
	admin, d := dial(t, s.Addr), store(t, s.URL).Driver
	var grants []driver.Grant
	for _, name := range numbered(name, 20) {
		g, err := d.Acquire(ctx, request(name))
		must(t, err)
		grants = append(grants, g)
	}
	overwritten := lockKey(grants[0].Name)
	must(t, admin.Del(ctx, overwritten).Err())
	must(t, admin.LPush(ctx, overwritten, "x").Err())
	errs := d.Renew(ctx, grants)
	is(t, errs[0], driver.ErrLost)
	for _, err := range errs[1:] {
		must(t, err)
	}
	is(t, d.Release(ctx, grants[0]), driver.ErrLost)
	if infos, err := locker(t, d).List(ctx, ""); err != nil || len(infos) != len(grants)-1 || admin.LLen(ctx, overwritten).Val() != 1 {
		t.Errorf("List: %d holders, %v", len(infos), err)
	}
}

func TestFullServerStillRenewsAndReleases(t *testing.T) {
	ctx, name := begin(t)
	s := private(t)
	d := store(t, s.URL).Driver
	g, err := d.Acquire(ctx, request(name))
	must(t, err)
	must(t, dial(t, s.Addr).ConfigSet(ctx, "maxmemory", "1").Err())
	_, err = d.Acquire(ctx, request(name+"2"))
	broken(t, err, true, "OOM")
	must(t, d.Renew(ctx, []driver.Grant{g})[0])
	must(t, d.Release(ctx, g))
}

func TestTLS(t *testing.T) {
	ctx, name := begin(t)
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	must(t, err)
	template := &x509.Certificate{IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)}, NotAfter: time.Now().Add(time.Hour)}
	certDER, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	must(t, err)
	keyDER, err := x509.MarshalPKCS8PrivateKey(key)
	must(t, err)
	certPEM := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certDER})

	s := private(t)
	file, err := s.Write("server.pem", string(certPEM)+string(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: keyDER})))
	must(t, err)
	port, err := servers.FreePort()
	must(t, err)
	must(t, dial(t, s.Addr).Do(ctx, "config", "set", "tls-cert-file", file, "tls-key-file", file, "tls-auth-clients", "no", "tls-port", port).Err())
	addr := "127.0.0.1:" + port

	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(certPEM)
	lock := free(ctx, t, locker(t, redis.New(closing(t, goredis.NewClient(&goredis.Options{Addr: addr, TLSConfig: &tls.Config{RootCAs: roots}})))), name)
	busy(ctx, t, open(t, "rediss://"+addr+"?skip_verify=true"), name)
	_, err = open(t, "rediss://"+addr).Acquire(ctx, name)
	broken(t, err, false, "certificate")
	_, err = open(t, "redis://"+addr).TryAcquire(ctx, name, sqllock.WithLease(time.Second))
	broken(t, err, true)
	must(t, lock.Release(ctx))
	releaseWakes(ctx, t, "rediss://"+addr+"?skip_verify=true", name)
}
