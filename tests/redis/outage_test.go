package redis_test

import (
	"context"
	"errors"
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

func TestLeadOutlivesWhatPasses(t *testing.T) {
	for reply, c := range map[string]struct{ start, end []any }{
		"OOM":        {[]any{"config", "set", "maxmemory", "1"}, []any{"config", "set", "maxmemory", "0"}},
		"NOREPLICAS": {[]any{"config", "set", "min-replicas-to-write", "1"}, []any{"config", "set", "min-replicas-to-write", "0"}},
		"READONLY":   {nil, []any{"replicaof", "no", "one"}},
	} {
		t.Run(reply, func(t *testing.T) {
			ctx, name := begin(t)
			s := private(t)
			admin := dial(t, s.Addr)
			if c.start == nil {
				demote(ctx, t, s)
			} else {
				must(t, admin.Do(ctx, c.start...).Err())
			}
			refused := false
			l := open(t, s.URL, sqllock.WithObserver(func(_ context.Context, e sqllock.Event) {
				if e.Err != nil && strings.Contains(e.Err.Error(), reply) {
					refused = true
					must(t, admin.Do(ctx, c.end...).Err())
				}
			}))
			must(t, l.Lead(ctx, name, succeed))
			if !refused {
				t.Errorf("the server never said %s", reply)
			}
		})
	}
}

// demote makes s the replica of a master that it never hears from.
func demote(ctx context.Context, t *testing.T, s *servers.Server) {
	nowhere := proxied(t, s)
	nowhere.Refuse(true)
	host, port, _ := net.SplitHostPort(nowhere.Addr())
	must(t, dial(t, s.Addr).Do(ctx, "replicaof", host, port).Err())
}

func TestOnlyAnAnswerOfTheMasterIsALoss(t *testing.T) {
	ctx, name := begin(t)
	master, behind := private(t), private(t)
	demote(ctx, t, behind)
	d := store(t, master.URL).Driver
	g, err := d.Acquire(ctx, request(name))
	must(t, err)

	astray := store(t, behind.URL).Driver
	for _, err := range []error{
		astray.Renew(ctx, []driver.Grant{g})[0], astray.(driver.TickRecorder).RecordTick(ctx, g, time.Now()), astray.Release(ctx, g),
	} {
		broken(t, err, true, "replica")
	}

	must(t, dial(t, master.Addr).ACLSetUser(ctx, "default", "-get").Err())
	err = d.Renew(ctx, []driver.Grant{g})[0]
	broken(t, err, false, "permission")
	if errors.Is(err, driver.ErrLost) {
		t.Errorf("a key that may not be read is reported as %v", err)
	}
}

func TestSettingsThatCannotWorkEndLead(t *testing.T) {
	ctx, name := begin(t)
	s := private(t, "--databases", "1")
	broken(t, open(t, "redis://"+s.Addr+"/5").Lead(ctx, name, succeed), false, "DB index")
	broken(t, open(t, s.URL+"?mode=cluster").Lead(ctx, name, succeed), false, "cluster support disabled")
	s = private(t, "--rename-command", "evalsha", "")
	broken(t, open(t, s.URL).Lead(ctx, name, succeed), false, "unknown command")
}

// multiDB has the mark of the MultiDBClient, which the oldest go-redis lacks.
type multiDB struct{ goredis.UniversalClient }

func (multiDB) ActiveDatabaseID() int { return 0 }

func TestMultiDBClientIsRefused(t *testing.T) {
	ctx, name := begin(t)
	client := multiDB{dial(t, private(t).Addr)}
	for _, d := range []driver.Driver{redis.New(client), redis.NewRedlock([]goredis.UniversalClient{client})} {
		_, err := locker(t, d).TryAcquire(ctx, name)
		is(t, err, sqllock.ErrInvalidArgument)
		broken(t, err, false, "MultiDBClient")
	}
}
