package faults_test

import (
	"context"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/locks/locks/tests/faults/internal/history"
	"github.com/locks/locks/tests/internal/check"
	"github.com/locks/locks/tests/internal/servers"
)

// clock is the wall clock of a server that runs under libfaketime.
type clock struct {
	server *servers.Server
	ahead  time.Duration
}

// withClock gives a site of one server a clock, and the faults that step it.
func withClock(start func(*testing.T) *site) func(*testing.T) *site {
	return func(t *testing.T) *site {
		library, err := servers.Find("libfaketimeMT.so.1", "/usr/lib/*/faketime")
		servers.Need(t, err)
		s := start(t)
		c := &clock{server: s.servers[0]}
		c.step(t, 0)
		c.server.Stop()
		c.server.Command = append([]string{
			"env", "LD_PRELOAD=" + library, "FAKETIME_TIMESTAMP_FILE=" + filepath.Join(c.server.Dir, "clock"),
			"FAKETIME_NO_CACHE=1", "FAKETIME_DONT_FAKE_MONOTONIC=1", "NO_FAKE_STAT=1",
		}, c.server.Command...)
		check.OK(t, c.server.Start())
		s.faults = append(s.faults,
			fault{"the clock steps forward", everyone, always, c.forward},
			// Where the token is the clock alone, it falls with it.
			fault{"the clock steps back", everyone, leased, func(r *run, _ *seat, _ *rand.Rand) { c.step(r.t, -2*lease) }})
		return s
	}
}

func (c *clock) step(t *testing.T, d time.Duration) {
	c.ahead += d
	draft, err := c.server.Write("next-clock", fmt.Sprintf("%+d\n", c.ahead/time.Second))
	check.OK(t, err)
	check.OK(t, os.Rename(draft, filepath.Join(c.server.Dir, "clock")))
}

// forward steps past every lease and the reaper's retention, so that all rows are
// deleted under the clients' hands. One name is watched: its tokens must go on
// rising, and its tick must outlive the sweep.
func (c *clock) forward(r *run, _ *seat, _ *rand.Rand) {
	ctx := check.Context(r.t)
	bystander := r.client(r.t, r.store, int(r.clients.Add(1)), r.Add, lease)
	name, tick := fmt.Sprint("reaped", bystander.ID), time.Now()
	visit := func() {
		check.Eventually(r.t, "a visit to an idle name", func() bool {
			ctx, cancel := context.WithTimeout(ctx, lease)
			defer cancel()
			h, err := bystander.Call(history.Exclusive).Acquire(ctx, name)
			if err == nil {
				err = h.Release(ctx)
			}
			if err == nil && leased(r.backend) {
				_, err = bystander.Once(ctx, name+"-job", tick, nothing)
			}
			return bystander.Judge(err) == nil
		})
	}
	visit()
	from := history.Now()
	c.step(r.t, 2*time.Minute)
	r.Add(history.Event{Kind: history.Forced, From: from, At: history.Now()})
	db := r.store.DB(r.t)
	check.Eventually(r.t, "the reaper to delete an idle name", func() bool {
		return check.Number(r.t, db, "SELECT count(*) FROM sqllock_rows WHERE name = '"+name+"'") == 0
	})
	visit()
	check.OK(r.t, db.Close())
}
