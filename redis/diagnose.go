package redis

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"

	"github.com/locks/locks/internal/doctor"
	"github.com/locks/locks/redis/internal/transport"
	"github.com/locks/locks/sqllock/driver"
)

// Diagnose is the report of "sqllock doctor". A finding fails if it stops a grant.
func (d single) Diagnose(ctx context.Context) []doctor.Finding { return d.server.diagnose(ctx) }

// Diagnose fails for want of a majority, never for one server.
func (d *redlock) Diagnose(ctx context.Context) []doctor.Finding {
	found := make([][]doctor.Finding, len(d.members))
	var wg sync.WaitGroup
	for i, m := range d.members {
		wg.Go(func() { found[i] = onHost(m.Identity(), d.at(i).diagnose(ctx)) })
	}
	wg.Wait()

	usable, needed := 0, len(found)/2+1
	for _, server := range found {
		works := true
		for i, f := range server {
			if f.Level == doctor.Fail {
				server[i].Level, works = doctor.Warn, false
			}
		}
		if works {
			usable++
		}
	}
	level := doctor.OK
	if usable < needed {
		level = doctor.Fail
	} else if usable == needed {
		level = doctor.Warn
	}
	return append(slices.Concat(found...), doctor.New(level, "majority", "%d of %d servers are usable, and a lock needs %d", usable, len(found), needed))
}

func onHost(host string, found []doctor.Finding) []doctor.Finding {
	for i := range found {
		if host != "" {
			found[i].Text = host + ": " + found[i].Text
		}
	}
	return found
}

func (s server) diagnose(ctx context.Context) (found []doctor.Finding) {
	refusal := doctor.Fail
	if !s.Checked() {
		refusal = doctor.Warn
	}
	masters, err := s.Examine(ctx)
	if errors.Is(err, driver.ErrUnavailable) {
		refusal = doctor.Fail
	}
	if err != nil {
		return []doctor.Finding{doctor.New(refusal, "connection", "%v", err)}
	}
	for _, addr := range slices.Sorted(maps.Keys(masters)) {
		c := masters[addr]
		role := doctor.New(doctor.OK, "read-only", "no")
		if !c.Master {
			role = doctor.New(doctor.Fail, "read-only", "this is a replica; connect to the master")
		}
		if c.Partial {
			found = append(found, doctor.New(doctor.Warn, "connection", "this is one node of a Cluster, and names on the others fail; add mode=cluster"))
		}
		found = append(found, onHost(addr, []doctor.Finding{
			doctor.New(doctor.OK, "version", "Redis %s", c.Version), role, durability(c, refusal), evicting(c, refusal), s.replication(c),
		})...)
	}
	return found
}

func durability(c *transport.Condition, refusal doctor.Level) doctor.Finding {
	if !forgets(c) {
		return doctor.New(doctor.OK, "durability", "a grant is flushed before it is returned")
	}
	if refusal != doctor.Fail {
		return doctor.New(doctor.Warn, "durability", "a restart can forget held locks, and with best effort nothing waits for them")
	}
	if busy := new(driver.Busy); errors.As(restarted(c), &busy) {
		return doctor.New(doctor.Fail, "durability", "%v", busy.Stuck)
	}
	text := fmt.Sprintf("a restart can forget held locks, so leases are at most %v, and after a start grants wait that long", restartWait)
	if mayRecord(c) != nil {
		text += "; Once is refused"
	}
	return doctor.New(doctor.Warn, "durability", "%s; %s", text, makeDurable)
}

func evicting(c *transport.Condition, refusal doctor.Level) doctor.Finding {
	if err := eviction(c); err != nil {
		return doctor.New(refusal, "eviction", "%v", err)
	}
	if c.Policy != "noeviction" {
		return doctor.New(doctor.Warn, "eviction", "%s can evict held locks once maxmemory is set; set maxmemory-policy noeviction", c.Policy)
	}
	return doctor.New(doctor.OK, "eviction", "noeviction")
}

func (s server) replication(c *transport.Condition) doctor.Finding {
	switch need := s.Replicas(c); {
	case c.Master && c.Online < need:
		return doctor.New(doctor.Fail, "replicas", "a grant would fail: %v", s.Shortfall(c, c.Online))
	case c.Online > need:
		return doctor.New(doctor.Warn, "replicas", "%d in step, and with best effort a grant waits for %d, so a failover can lose a lock", c.Online, need)
	case c.Online == 0:
		return doctor.New(doctor.OK, "replicas", "none")
	}
	return doctor.New(doctor.OK, "replicas", "%d in step, and a grant waits for all", c.Online)
}
