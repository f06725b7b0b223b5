//go:build linux

package faults_test

import (
	"context"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"net/http"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/locks/locks/tests/faults/internal/history"
	"github.com/locks/locks/tests/internal/check"
	"github.com/locks/locks/tests/internal/proxy"
	"github.com/locks/locks/tests/internal/servers"
	"github.com/locks/locks/tests/internal/targets"
)

const patroniConfig = `
scope: locks
name: member{port}
restapi: {listen: "{inside}:{api}", connect_address: "127.0.0.1:{api}"}
etcd: {hosts: ["{etcd}"], use_proxies: true}
watchdog: {mode: "off"}
bootstrap:
  initdb: [{encoding: UTF8}, {auth: trust}, no-locale, no-sync]
  dcs:
    ttl: 20
    loop_wait: 2
    retry_timeout: 5
    synchronous_mode: true
    synchronous_mode_strict: true
    postgresql:
      use_pg_rewind: true
      parameters: {max_connections: 400, wal_keep_size: 256MB}
postgresql:
  listen: "{inside}:{port}"
  connect_address: "127.0.0.1:{port}"
  bin_dir: "{bin}"
  data_dir: "{dir}/data"
  pgpass: "{dir}/pgpass"
  basebackup: {checkpoint: fast}
  parameters: {unix_socket_directories: "{dir}"}
  use_unix_socket: true
  authentication: {superuser: {username: postgres}, replication: {username: replicator, password: replicator}}
`

// patroni is three Postgres servers under Patroni, and one etcd.
func patroni(t *testing.T) *cluster {
	program, err := servers.Find("patroni")
	servers.Need(t, err)
	initdb, err := servers.Find("initdb", "/usr/lib/postgresql/*/bin")
	servers.Need(t, err)
	initdb, err = filepath.EvalSymlinks(initdb)
	check.OK(t, err)

	c := &cluster{wiring: newWiring(t), lease: time.Minute}
	store := etcd(c.wiring)
	for range 3 {
		api := freePort(t)
		s := prepare(t, func(s *servers.Server) error {
			config, err := s.Write("patroni.yml", strings.NewReplacer(
				"{inside}", inside, "{port}", s.Port, "{api}", api, "{etcd}", store.Addr, "{bin}", filepath.Dir(initdb), "{dir}", s.Dir,
			).Replace(patroniConfig))
			s.Command, s.URL = []string{program, config}, "postgres://postgres@"+s.Addr+"/postgres?sslmode=disable"
			s.Ready = func(ctx context.Context) error { return askPostgres(ctx, s, "true") }
			return err
		})
		c.members = append(c.members, c.plug(s, s.Port, api))
		check.OK(t, s.Start())
		t.Cleanup(s.Stop) // a Postgres that is killed leaves its shared memory behind
	}
	c.leads = func(ctx context.Context, m machine) bool {
		return askPostgres(ctx, m.Server, "NOT pg_is_in_recovery()") == nil
	}
	var seen string
	t.Cleanup(func() { t.Logf("the leader last had %s", seen) })
	c.whole = func(ctx context.Context, m machine) bool {
		// Patroni promotes only a standby that etcd has as synchronous.
		states, err := standbys(ctx, m)
		named := namesSyncStandby(ctx, store, m)
		seen = fmt.Sprintf("the standbys %q (%v), and a synchronous one in etcd: %t", states, err, named)
		return named && len(states) == 2 && strings.HasPrefix(states[0], "streaming ") && states[1] == "streaming sync"
	}
	c.entries, c.recovery = c.addrs(), 5*time.Second
	c.url = "postgres://postgres@" + strings.Join(c.entries, ",") + "/postgres?sslmode=disable&target_session_attrs=read-write&connect_timeout=2"
	return c
}

// etcd serves its API v2. Under v3 Patroni caches the keys, and a leader whose
// cache has gone stale never names a synchronous standby.
func etcd(w *wiring) machine {
	peers := "http://" + inside + ":" + freePort(w.t)
	s := prepare(w.t, func(s *servers.Server) error {
		program, err := servers.Find("etcd")
		s.Command = []string{
			program, "--enable-v2", "--data-dir", "data", "--listen-client-urls", "http://" + inside + ":" + s.Port, "--advertise-client-urls", "http://" + s.Addr,
			"--listen-peer-urls", peers, "--initial-advertise-peer-urls", peers, "--initial-cluster", "default=" + peers,
		}
		s.Ready = func(ctx context.Context) error { return s.Ask(ctx, "GET /health HTTP/1.0\r\n\r\n", `"health":"true"`) }
		return err
	})
	m := w.plug(s, s.Port)
	check.OK(w.t, m.Start())
	return m
}

// standbys returns the state of each standby of a leader, in the order of the alphabet.
func standbys(ctx context.Context, leader machine) (states []string, err error) {
	conn, err := pgx.Connect(ctx, leader.URL)
	if err != nil {
		return nil, err
	}
	defer func() { _ = conn.Close(ctx) }()
	err = conn.QueryRow(ctx, "SELECT ARRAY(SELECT state || ' ' || sync_state FROM pg_stat_replication ORDER BY 1)").Scan(&states)
	return states, err
}

// namesSyncStandby reports whether etcd has a synchronous standby for a leader.
func namesSyncStandby(ctx context.Context, store, leader machine) bool {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, "http://"+store.Addr+"/v2/keys/service/locks/sync", nil)
	if err != nil {
		return false
	}
	request.Close = true
	reply, err := http.DefaultClient.Do(request)
	if err != nil {
		return false
	}
	defer func() { _ = reply.Body.Close() }()
	var found struct{ Node struct{ Value string } }
	var state struct {
		Leader  string
		Standby string `json:"sync_standby"`
	}
	return json.NewDecoder(reply.Body).Decode(&found) == nil && json.Unmarshal([]byte(found.Node.Value), &state) == nil &&
		state.Leader == "member"+leader.Port && state.Standby != ""
}

// askPostgres fails unless a condition is true on a server.
func askPostgres(ctx context.Context, s *servers.Server, condition string) error {
	conn, err := pgx.Connect(ctx, s.URL)
	if err != nil {
		return err
	}
	defer func() { _ = conn.Close(ctx) }()
	return conn.QueryRow(ctx, "SELECT WHERE "+condition).Scan()
}

// pair is a Postgres primary and a standby, behind one address.
type pair struct {
	t                *testing.T
	primary, standby *servers.Server
	door             *proxy.Proxy // for clients
	stream           *proxy.Proxy // for the standby
}

func newPair(t *testing.T) *pair {
	p := &pair{t: t, primary: servers.Private(t, servers.Postgres)}
	p.door = proxyTo(t, p.primary.Addr)
	p.follow()
	return p
}

func proxyTo(t *testing.T, addr string) *proxy.Proxy {
	p, err := proxy.New(addr)
	check.OK(t, err)
	t.Cleanup(p.Close)
	return p
}

func (p *pair) via(front *proxy.Proxy) string {
	return strings.Replace(p.primary.URL, p.primary.Addr, front.Addr(), 1)
}

func (p *pair) site() *site { return &site{entries: []string{p.door.Addr()}, url: p.via(p.door)} }

func (p *pair) follow() {
	p.stream = proxyTo(p.t, p.primary.Addr)
	p.standby = launch(p.t, servers.Standby(&servers.Server{URL: p.via(p.stream)}))
}

// lag waits until the standby has all that is committed, and lets it have no more.
func (p *pair) lag() {
	db := targets.Store{Target: targets.Postgres, URL: p.primary.URL}.DB(p.t)
	var written string
	check.OK(p.t, db.QueryRow("SELECT pg_current_wal_flush_lsn()").Scan(&written))
	check.OK(p.t, db.Close())
	check.Eventually(p.t, "the standby to catch up", func() bool {
		return askPostgres(p.t.Context(), p.standby, "pg_last_wal_receive_lsn() >= '"+written+"'") == nil
	})
	p.stream.Refuse(true)
	p.stream.Reset()
}

func (p *pair) promote(outage time.Duration) {
	p.primary.Close()
	time.Sleep(outage)
	check.OK(p.t, targets.Store{Target: targets.Postgres, URL: p.standby.URL}.Exec("SELECT pg_promote()"))
	p.primary = p.standby
	p.door.Redirect(p.primary.Addr)
}

// lagging is a pair whose asynchronous standby is promoted when it is behind.
// That excuses a second holder and a repeated tick, but no guard and no token.
func lagging(t *testing.T) *site {
	p := newPair(t)
	s := p.site()
	s.faults = []fault{{"promotion with lag", everyone, always, func(r *run, _ *seat, random *rand.Rand) {
		from := history.Now()
		p.lag()
		r.progress(*between)
		time.Sleep(upTo(random, lease/2))
		p.promote(3 * time.Second) // as the manual asks, for tokens to rise
		r.Add(history.Event{Kind: history.Forgot, From: from, At: history.Now()})
		p.follow()
	}}}
	return s
}
