package main

import (
	"slices"

	"github.com/locks/locks/tests/faults/internal/history"
)

var bugs = slices.Concat(modelBugs, promiseBugs, tableBugs, lockerBugs, backendBugs)

var locker = in("sqllock/*.go")

const (
	postgres = "postgres/postgres"
	mariadb  = "mariadb/mariadb"
	sqlite   = "sqlite/sqlite"
	redis    = "redis/redis" // the quickest to start
)

// lockerBugs are in the policy that all backends share, and in the command.
var lockerBugs = []bug{
	{"lease-from-reply", locker,
		swap("sent: sent.Add(-g.Age)", "sent: now"),
		harness(redis, "slow grant", history.OneHolder)},
	{"renewal-from-reply", locker,
		swap("h.sent = sent", "h.sent = time.Now()"),
		harness(redis, "slow renewal", history.OneHolder, history.ToldFirst)},
	{"deadline-after-lease", locker,
		swap("{ return h.rest(9) }", "{ return h.rest(12) }"),
		harness(redis, "slow grant", history.OneHolder)},
	{"stale-grant-handed-out", locker,
		swap("tooSlow(grants, sent)", "tooSlow(nil, sent)"),
		harness(redis, "stale grant", history.KeepsLock)},
	{"context-never-ends", locker,
		swap("k.cancel(cause)", "_ = cause"),
		harness(redis, "cut off", history.ContextEnds)},
	{"callback-context-never-ends", locker,
		swap("stops[i] = k.notify(cancel)", "stops[i], _ = cancel, k"),
		harness(redis, "cut off", history.ContextEnds)},
	{"every-renewal-fails", locker,
		swap("c.record(h, sent, errs[i])", "c.record(h, sent, errors.Join(errs[i], ErrUnavailable))"),
		harness(redis, "left alone", history.KeepsLock)},
	{"refused-renewal-counts", locker,
		swap("c.record(h, sent, errs[i])", "if errors.Is(errs[i], ErrLost) { errs[i] = nil }; c.record(h, sent, errs[i])"),
		harness(redis, "forced out", history.ToldInTime)},
	{"callback-without-lock", locker,
		swap("if err := k.lost(); err != nil {", "if err := k.lost(); false {"),
		harness(redis, "paused caller", history.NeedsLock)},
	{"inner-release-frees", locker,
		swap("if len(h.claims) > 0 || h.gone {", "if h.gone {"),
		harness(redis, "left alone", history.OneHolder)},
	{"abandoned-grant-stays", locker,
		swap("if err != nil && c.traces {", "if false {"),
		harness(redis, "abandoned acquire", history.NeverSticks)},
	{"release-never-repeated", locker,
		swap("l.chores.Go(func() { l.keepReleasing(ctx, p, err) })", ""),
		harness(redis, "failed release", history.NeverSticks)},
	{"tick-runs-again", locker,
		swap("tick.After(last)", "!tick.Before(last)"),
		harness(redis, "stale tick", history.TicksOnce)},
	{"leader-gives-up", locker,
		swap("lock.term(ctx, fn); !again", "lock.term(ctx, fn); !again || true"),
		harness(redis, "deposed leader", history.GoesOn)},
	{"set-in-any-order", locker,
		swap("slices.Compact(slices.Sorted(slices.Values(names)))", "slices.Compact(names)"),
		harness(redis, "crossed sets", history.GoesOn)},
	{"set-outlives-a-lock", locker,
		swap("s.ctx, _ = held.within(", "s.ctx, _ = held[:1].within("),
		harness(redis, "broken set", history.ContextEnds)},
	{"set-guards-one-name", locker,
		swap("guarder.Guard(ctx, grants, tx)", "guarder.Guard(ctx, grants[:1], tx)"),
		harness(sqlite, "stale set", history.StaysGone)},
	{"intx-unguarded", locker,
		swap("err := ks.guard(ctx, tx)", "err := error(nil)"),
		harness(sqlite, "stale guard", history.StaysGone)},
	{"minimum-hold-ignored", locker,
		swap("if h.minHold > 0 {", "if false {"),
		harness(redis, "minimum hold", history.OneHolder)},
	{"extension-not-sent", locker,
		swap("extender.Extend(attempt, h.grant, longer.length)", "extender.Extend(attempt, h.grant, time.Millisecond)"),
		harness(redis, "extended lease", history.KeepsLock, history.OneHolder)},
	{"run-never-kills", in("cmd/internal/job/*.go"),
		swap("Kill: lost + instant(margin/2),", "Kill: lost + instant(margin*50),"),
		harness(redis, "run stopped", history.NeedsLock)},
}

// backendBugs are in the backends other than the lock table.
var backendBugs = []bug{
	{"redis-release-ignores-holder", in("redis/lua/release.lua"),
		swap("if not is(v, id) then", "if not v then"),
		harness(redis, "stale release", history.OneHolder)},
	{"redis-tick-ignores-holder", in("redis/lua/record_tick.lua"),
		swap("if not stands(grant(lock), id, token) then", "if false then"),
		harness(redis, "stale tick", history.TickHolder)},
	{"redis-resume-ignores-handle", in("redis/lua/resume.lua"),
		swap("elseif not stands(v, from, from_token) then", "elseif not v then"),
		harness(redis, "stale handle", history.StaysGone)},
	{"redlock-without-majority", in("redis/internal/transport/*.go"),
		swap("len(as)/2 + 1", "len(as) / 2"),
		harness("redlock/redlock", "split servers", history.OneHolder)},
	{"zookeeper-second-in-line", in("zk/*.go"),
		swap("case ahead > 0:", "case ahead > 1:"),
		harness("zookeeper/zookeeper", "full house", history.OneHolder)},
	{"row-lock-never-expires", in("dialect/internal/postgres/rows.go"),
		swap("lease: stmt.RoundUp(lease, time.Millisecond)}", "lease: 1000 * lease}", "{ return r.lease }", "{ return r.lease / 1000 }"),
		harness("postgres/postgres-row", "cut off", history.NeverSticks)},
	{"locktx-locks-nothing", in("dialect/internal/postgres/*.go"),
		swap(`"pg_advisory_xact_lock($1::bigint)::text = ''"`, `"$1::bigint IS NOT NULL"`),
		harness("postgres/postgres-advisory", "open LockTx", history.OneHolder)},
}
