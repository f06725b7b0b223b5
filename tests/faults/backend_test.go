package faults_test

import (
	"bytes"
	"context"
	"database/sql"
	"encoding/base64"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/locks/locks/tests/faults/internal/history"
	"github.com/locks/locks/tests/faults/internal/worker"
	"github.com/locks/locks/tests/internal/check"
	"github.com/locks/locks/tests/internal/proxy"
	"github.com/locks/locks/tests/internal/servers"
	"github.com/locks/locks/tests/internal/targets"
)

// backend is a migrated store on a site.
type backend struct {
	site  *site
	store targets.Store
	db    *sql.DB // on the lock table, for the accounts and the ledger
}

func (s *site) backend(t *testing.T, target targets.Target) *backend {
	b := &backend{site: s}
	if target == targets.SQLite {
		b.store = target.Fresh(t)
	} else {
		var err error
		b.store, _, err = target.CreateOn(&servers.Server{URL: s.url})
		check.OK(t, err)
		check.OK(t, b.store.Migrate())
	}
	if b.store.IsTable() {
		check.OK(t, b.store.Exec(worker.Tables...))
		b.db = b.store.DB(t)
		b.db.SetMaxIdleConns(0) // they would not outlast the faults
	}
	return b
}

// What a backend can do or suffer, for scenes and faults to choose by.
func always(*backend) bool        { return true }
func networked(b *backend) bool   { return len(b.site.entries) > 0 }
func oneEntry(b *backend) bool    { return len(b.site.entries) == 1 }
func restartable(b *backend) bool { return len(b.site.servers) > 0 }
func leased(b *backend) bool      { return b.store.Strategy == "" }
func isTable(b *backend) bool     { return b.store.IsTable() }
func isSQL(b *backend) bool       { return b.store.IsSQL() }
func isRedlock(b *backend) bool   { return b.store.Name == "redlock" }
func remoteTable(b *backend) bool { return isTable(b) && networked(b) }
func rigged(b *backend) bool      { return b.site.rigged && b.store.Target == targets.Postgres }
func loneRedis(b *backend) bool   { return b.store.Kind == servers.Redis && len(b.site.servers) == 1 }
func ordered(b *backend) bool     { return isTable(b) || b.store.Kind == servers.ZooKeeper }

// inTx reports whether its holders keep transactions open, by Guard or LockTx.
func inTx(b *backend) bool {
	return isTable(b) || b.store.Strategy == "row" || b.store.IsPostgres()
}

func all(tests ...func(*backend) bool) func(*backend) bool {
	return func(b *backend) bool {
		return !slices.ContainsFunc(tests, func(test func(*backend) bool) bool { return !test(b) })
	}
}

// soon is how long a name that nobody holds may stay out of reach.
func (b *backend) soon() time.Duration { return 15*lease + b.site.recovery }

// network is one client's proxies.
type network []*proxy.Proxy

// proxied returns the store behind proxies of its own.
func (b *backend) proxied(t *testing.T) (targets.Store, network) {
	var (
		proxies network
		addrs   []string
	)
	for _, entry := range b.site.entries {
		p, err := proxy.New(entry)
		check.OK(t, err)
		t.Cleanup(p.Close)
		proxies, addrs = append(proxies, p), append(addrs, p.Addr())
	}
	s := b.store
	s.URL = strings.Replace(s.URL, strings.Join(b.site.entries, ","), strings.Join(addrs, ","), 1)
	return s, proxies
}

func (n network) blackHole(on bool) {
	for _, p := range n {
		p.BlackHole(on)
	}
}

// refuse closes every connection, and new ones at once.
func (n network) refuse(on bool) {
	for _, p := range n {
		if p.Refuse(on); on {
			p.Reset()
		}
	}
}

// carrying picks a request that has text in it, also in the base64 of a MySQL call.
func carrying(text string) proxy.Match {
	forms := [][]byte{[]byte(text)}
	for offset := range 3 {
		// The first and last characters depend on what stands around the text.
		encoded := base64.StdEncoding.AppendEncode(nil, append(make([]byte, offset), text...))
		forms = append(forms, encoded[(offset*8+5)/6:(offset+len(text))*8/6])
	}
	return func(request []byte) bool {
		return slices.ContainsFunc(forms, func(form []byte) bool { return bytes.Contains(request, form) })
	}
}

func (n network) latency(roundTrip time.Duration) {
	for _, p := range n {
		p.Latency(roundTrip)
	}
}

func (b *backend) openAccounts(t *testing.T, names ...string) {
	if b.db != nil {
		check.Exec(t, b.db, "INSERT INTO accounts VALUES ('"+strings.Join(names, "', 0, 0), ('")+"', 0, 0)")
	}
}

// verify checks a history, once it has added the ledger to it.
func (b *backend) verify(t *testing.T, log *history.Log, p history.Promises, names ...string) history.Violations {
	if b.db != nil {
		where := " WHERE name IN ('" + strings.Join(names, "', '") + "')"
		rows, err := b.db.QueryContext(context.Background(), "SELECT 'wrote', name, token, entry, amount, tick FROM ledger"+where+
			" UNION ALL SELECT 'closed', name, 0, entries, balance, 0 FROM accounts"+where)
		check.OK(t, err)
		defer func() { _ = rows.Close() }()
		for rows.Next() {
			e, paid := history.Event{}, history.Event{Kind: history.Ticked}
			check.OK(t, rows.Scan(&e.Kind, &e.Name, &e.Token, &e.Entry, &e.Amount, &paid.Token))
			log.Add(e)
			if paid.Name = e.Name; paid.Token != 0 {
				log.Add(paid)
			}
		}
		check.OK(t, rows.Err())
	}
	p.InSessions, p.Ordered = !leased(b), ordered(b)
	return history.Verify(log.Events(), p)
}
