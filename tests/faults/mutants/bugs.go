package main

import (
	"slices"
	"strings"

	"github.com/locks/locks/tests/faults/internal/history"
)

var bugs = slices.Concat(lockerBugs, tableBugs, backendBugs)

// harness is a scene, or the storm, of one site and backend, which must see one
// of the rules broken.
func harness(backend, part string, rules ...history.Rule) check {
	c := check{pkg: "./faults", test: "TestHistories/" + backend + "/" + strings.ReplaceAll(part, " ", "_")}
	for _, rule := range rules {
		c.says = append(c.says, "broken: "+string(rule))
	}
	return c
}

const (
	postgres = "postgres/postgres"
	mariadb  = "mariadb/mariadb"
	sqlite   = "sqlite/sqlite"
	redis    = "redis/redis" // the quickest to start
)

// lockerBugs are in the policy that all backends share, and in the command.
var lockerBugs = []bug{
	{"lease-from-reply", "sqllock/acquire.go",
		swap("admit(ctx, c.cfg, grant, sent, c.start)", "admit(ctx, c.cfg, grant, time.Now(), c.start)"),
		harness(redis, "slow grant", history.OneHolder)},
	{"renewal-from-reply", "sqllock/*.go",
		swap("h.sent = sent", "h.sent = time.Now()"),
		harness(redis, "slow renewal", history.OneHolder, history.ToldFirst)},
	{"deadline-after-lease", "sqllock/*.go",
		swap("{ return h.rest(9) }", "{ return h.rest(12) }"),
		harness(redis, "slow grant", history.OneHolder)},
	{"stale-grant-handed-out", "sqllock/acquire.go",
		swap("case err == nil && fresh(grant, sent):", "case err == nil && (true || fresh(grant, sent)):"),
		check{"./backends", "TestHeldUpAcquireIsNeverStale/redis", []string{"a stale grant was handed out"}}},
	{"context-never-ends", "sqllock/*.go",
		swap("k.cancel(cause)", "_ = cause"),
		harness(redis, "cut off", history.ContextEnds)},
	{"callback-context-never-ends", "sqllock/*.go",
		swap("return inside, k.notify(cancel)", "return inside, cancel"),
		harness(redis, "cut off", history.ContextEnds)},
	{"every-renewal-fails", "sqllock/*.go",
		swap("c.record(h, sent, errs[i])", "c.record(h, sent, errors.Join(errs[i], ErrUnavailable))"),
		harness(redis, "left alone", history.KeepsLock)},
	{"refused-renewal-counts", "sqllock/renew.go",
		swap("case err == nil:", "case err == nil || errors.Is(err, ErrLost):"),
		harness(redis, "forced out", history.ToldInTime)},
	{"callback-without-lock", "sqllock/*.go",
		swap("if err := k.lost(); err != nil {", "if err := k.lost(); false {"),
		harness(redis, "paused caller", history.NeedsLock)},
	{"inner-release-frees", "sqllock/*.go",
		swap("if len(h.locks) > 0 || h.gone {", "if h.gone {"),
		harness(redis, "left alone", history.OneHolder)},
	{"abandoned-grant-stays", "sqllock/*.go",
		swap("if err != nil && c.traces {", "if false {"),
		harness(postgres, "abandoned acquire", history.NeverSticks)},
	{"release-never-repeated", "sqllock/*.go",
		swap("l.chores.Go(func() { l.keepReleasing(ctx, p, err) })", ""),
		harness(postgres, "failed release", history.NeverSticks)},
	{"tick-runs-again", "sqllock/*.go",
		swap("case !tick.After(last):", "case tick.Before(last):"),
		harness(redis, "stale tick", history.TicksOnce)},
	{"leader-gives-up", "sqllock/*.go",
		swap("err := lock.term(ctx, fn); !lost {", "err := lock.term(ctx, fn); !lost || err == nil {"),
		harness(redis, "deposed leader", history.GoesOn)},
	{"set-in-any-order", "sqllock/*.go",
		swap("slices.Compact(slices.Sorted(slices.Values(names)))", "slices.Compact(names)"),
		harness(postgres, "crossed sets", history.GoesOn)},
	{"set-outlives-a-lock", "sqllock/*.go",
		swap("lock.notify(s.cancel)", "_ = lock"),
		harness(redis, "broken set", history.ContextEnds)},
	{"set-guards-one-name", "sqllock/*.go",
		swap("guardAll(ctx, s.locks, tx)", "guardAll(ctx, s.locks[:1], tx)"),
		harness(postgres, "stale set", history.StaysGone)},
	{"intx-unguarded", "sqllock/*.go",
		swap("guardAll(ctx, locks, sqlTx{tx})", "guardAll(ctx, nil, sqlTx{tx})"),
		harness(postgres, "stale guard", history.StaysGone)},
	{"minimum-hold-ignored", "sqllock/*.go",
		swap("if h.minHold > 0 {", "if false {"),
		harness(redis, "minimum hold", history.OneHolder)},
	{"extension-not-sent", "sqllock/*.go",
		swap("extender.Extend(attempt, h.grant, longer.length)", "extender.Extend(attempt, h.grant, time.Millisecond)"),
		harness(redis, "extended lease", history.KeepsLock)},
	{"run-never-kills", "cmd/internal/job/*.go",
		swap("Kill: lost + instant(margin/2),", "Kill: lost + instant(margin*50),"),
		harness(redis, "run stopped", history.NeedsLock)},
}

// backendBugs are in the backends other than the lock table.
var backendBugs = []bug{
	{"redis-release-ignores-holder", "redis/lua/release.lua",
		swap("if not is(v, id) then", "if not v then"),
		harness(redis, "stale release", history.OneHolder)},
	{"redis-tick-ignores-holder", "redis/lua/record_tick.lua",
		swap("if not stands(grant(lock), id, token) then", "if false then"),
		harness(redis, "stale tick", history.TickHolder)},
	{"redis-resume-ignores-handle", "redis/lua/resume.lua",
		swap("elseif not stands(v, from, from_token) then", "elseif not v then"),
		harness(redis, "stale handle", history.StaysGone)},
	{"redlock-without-majority", "redis/internal/transport/*.go",
		swap("len(as)/2 + 1", "len(as) / 2"),
		harness("redlock/redlock", "split servers", history.OneHolder)},
	{"zookeeper-second-in-line", "zk/*.go",
		swap("case ahead > 0:", "case ahead > 1:"),
		harness("zookeeper/zookeeper", "full house", history.OneHolder)},
	{"row-lock-never-expires", "dialect/internal/postgres/rows.go",
		swap("lease: stmt.RoundUp(lease, time.Millisecond)}", "lease: 1000 * lease}", "{ return r.lease }", "{ return r.lease / 1000 }"),
		harness("postgres/postgres-row", "cut off", history.NeverSticks)},
	{"locktx-locks-nothing", "dialect/internal/postgres/*.go",
		swap(`"pg_advisory_xact_lock($1::bigint)::text = ''"`, `"$1::bigint IS NOT NULL"`),
		harness("postgres/postgres-advisory", "open LockTx", history.OneHolder)},
}
