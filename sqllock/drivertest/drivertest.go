// Package drivertest is the conformance suite for sqllock drivers. It drives a
// real store through sqllock.Locker, as an application would. It is for the authors
// of backends, and may change in any version.
//
//	func TestConformance(t *testing.T) {
//		drivertest.Run(t, drivertest.Backend{
//			Open:     func(t *testing.T) driver.Driver { return mystore.New(connect(t)) },
//			Features: drivertest.Expiry | drivertest.List,
//		})
//	}
package drivertest

import (
	"cmp"
	"context"
	"crypto/rand"
	"database/sql"
	"errors"
	"log/slog"
	"testing"
	"time"

	"github.com/locks/locks/sqllock"
	"github.com/locks/locks/sqllock/driver"
)

// Features is a set of things that a backend can do beyond exclusive locks.
type Features uint

// The suite tests each feature that a backend claims. Of those from Shared to
// Guard that it does not claim, it checks that they are refused. Those from
// Extend on may work unclaimed, since a backend can gain them by embedding.
const (
	Shared   Features = 1 << iota // sqllock.Shared
	Permits                       // sqllock.WithLimit
	Once                          // Locker.Once
	List                          // Locker.List, Locker.Holders and Locker.Watch
	Revoke                        // Locker.Revoke and Locker.ForceRelease
	Guard                         // Lock.Guard
	Queue                         // first come, first served across Lockers
	Expiry                        // a grant that is not renewed lapses, even though its client lives
	Extend                        // Lock.Extend
	MinHold                       // sqllock.WithMinHold
	Detach                        // Lock.Detach and Locker.Resume
	IfToken                       // sqllock.IfToken
	Reasons                       // a loss matches sqllock.ErrRevoked or sqllock.ErrForcedOut
	Wanted                        // Lock.Wanted
	Balance                       // Locker.Balance
	DoTx                          // Locker.DoTx and Locker.OnceTx
	Deadlock                      // sqllock.ErrDeadlock
)

// Backend describes the store under test. The suite uses random names, so the
// store need not be empty.
type Backend struct {
	// Open returns the driver of a new client of the store, with connections
	// of its own. The suite closes its Locker; Open registers any other cleanup.
	Open func(t *testing.T) driver.Driver
	// OpenDB returns a pool on the database of the locks. Guard needs it, and DoTx
	// creates a table there.
	OpenDB func(t *testing.T) *sql.DB
	// Features are those that the backend has.
	Features Features
	// ShortLease is the lease in tests that outwait one. The default is 1 s.
	ShortLease time.Duration
	// Short leaves out the tests that outwait a lease or draw a crowd, as go
	// test -short does.
	Short bool
}

// Run runs the suite, each test as a parallel subtest of t.
func Run(t *testing.T, b Backend) {
	b.ShortLease = cmp.Or(b.ShortLease, time.Second)
	for _, c := range []struct {
		name  string
		needs Features
		test  func(*suite)
	}{
		{"Excludes", 0, excludes},
		{"NamesAreExact", 0, namesAreExact},
		{"Contention", 0, contention},
		{"Renews", 0, renews},
		{"FixedLeaseEnds", 0, fixedLeaseEnds},
		{"ShortLeaseNeverDisplaces", 0, shortLeaseNeverDisplaces},
		{"ReleasesAfterCancelAndPanic", 0, releasesAfterCancelAndPanic},
		{"WaitEnds", 0, waitEnds},
		{"TimeoutsLeaveNothing", 0, timeoutsLeaveNothing},
		{"Reenters", 0, reenters},
		{"AcquireAll", 0, acquireAll},
		{"LeaderOutlastsClose", 0, leaderOutlastsClose},
		{"CallsAreIdempotent", 0, callsAreIdempotent},
		{"RefusesWhatItLacks", 0, refusesWhatItLacks},
		{"Expires", Expiry, expires},
		{"ArrivalOrder", Queue | List, arrivalOrder},
		{"CancelledWaiterLeaves", Queue | List, cancelledWaiterLeaves},
		{"ReadersOverlap", Shared | Queue | List, readersOverlap},
		{"PermitsKeepTheirLimit", Permits, permitsKeepTheirLimit},
		{"CrashFreesOnePermit", Permits | Expiry, crashFreesOnePermit},
		{"OncePerTick", Once, oncePerTick},
		{"OnceAfterFailure", Once, onceAfterFailure},
		{"Lists", List, lists},
		{"Revokes", Revoke, revokes},
		{"ForceReleases", Revoke, forceReleases},
		{"LeadsAgain", Revoke, leadsAgain},
		{"GuardHoldsOffSuccessor", Guard, guardHoldsOffSuccessor},
		{"GuardFailsAfterTakeover", Guard | Revoke, guardFailsAfterTakeover},
		{"SetGuardsEveryName", Guard | Revoke, setGuardsEveryName},
		{"RefusalChangesNothing", 0, refusalChangesNothing},
		{"BusyNamesTheHolder", 0, busyNamesTheHolder},
		{"AcquireAny", 0, acquireAny},
		{"Holders", List, holders},
		{"Watches", List, watches},
		{"Extends", Extend, extends},
		{"ExtendRevivesNothing", Extend | Revoke, extendRevivesNothing},
		{"MinHoldOutlastsItsLocker", MinHold, minHoldOutlastsItsLocker},
		{"MinHoldEnds", MinHold, minHoldEnds},
		{"HandsOver", Detach, handsOver},
		{"HandleResumesOnce", Detach, handleResumesOnce},
		{"ResumeIsIdempotent", Detach, resumeIsIdempotent},
		{"UnresumedHandleEnds", Detach, unresumedHandleEnds},
		{"RevokeReachesDetached", Detach | Revoke, revokeReachesDetached},
		{"HandsOverInEveryMode", Detach | Shared | Permits, handsOverInEveryMode},
		{"ResumeWaitsForGuard", Detach | Guard, resumeWaitsForGuard},
		{"MaxHoldFreesTheName", 0, maxHoldFreesTheName},
		{"ReleaseFindsTheLoss", Revoke, releaseFindsTheLoss},
		{"LossHasItsReason", Reasons | Revoke, lossHasItsReason},
		{"IfTokenSparesTheNextHolder", IfToken | Revoke | List, ifTokenSparesTheNextHolder},
		{"EachPermitCountsByItsOwnLimit", Permits, eachPermitCountsByItsOwnLimit},
		{"Wanted", Wanted, wanted},
		{"Balances", Balance, balances},
		{"DoTxLosesNoUpdate", DoTx, doTxLosesNoUpdate},
		{"DoTxCommitsAllOrNothing", DoTx | Revoke | MinHold, doTxCommitsAllOrNothing},
		{"LostCommitIsSettled", DoTx, lostCommitIsSettled},
		{"OnceTxCommitsOnce", DoTx | Once, onceTxCommitsOnce},
		{"CycleOfTwoEndsOneWait", Deadlock, cycleOfTwoEndsOneWait},
		{"CycleOfThreeEndsOneWait", Deadlock, cycleOfThreeEndsOneWait},
		{"CycleInOneLockerEndsOneWait", Deadlock, cycleInOneLockerEndsOneWait},
		{"ChainEndsNoWait", Deadlock, chainEndsNoWait},
	} {
		if b.Features&c.needs == c.needs {
			t.Run(c.name, func(t *testing.T) {
				if slow[c.name] && (b.Short || testing.Short()) {
					t.Skip("not in the short suite")
				}
				t.Parallel()
				ctx, cancel := context.WithTimeout(t.Context(), patience)
				defer cancel()
				c.test(&suite{T: t, Backend: b, ctx: ctx, name: "drivertest:" + rand.Text()})
			})
		}
	}
}

// slow has the tests that the short suite leaves out.
var slow = map[string]bool{
	"Contention": true, "Renews": true, "FixedLeaseEnds": true, "ShortLeaseNeverDisplaces": true, "TimeoutsLeaveNothing": true,
	"LeaderOutlastsClose": true, "Expires": true, "CrashFreesOnePermit": true, "OncePerTick": true, "Revokes": true,
	"GuardHoldsOffSuccessor": true, "Extends": true, "MinHoldEnds": true, "UnresumedHandleEnds": true, "HandleResumesOnce": true,
	"MaxHoldFreesTheName": true, "LossHasItsReason": true, "Balances": true, "CycleOfThreeEndsOneWait": true,
	"CycleInOneLockerEndsOneWait": true, "ChainEndsNoWait": true,
}

const (
	// patience ends a test that hangs.
	patience = 90 * time.Second
	// longLease outlasts patience, so a test that passes did not wait it out.
	longLease = 2 * time.Minute
)

// suite is one running test.
type suite struct {
	*testing.T
	Backend
	ctx  context.Context
	name string // a name, and a prefix, that no other test uses
}

// locker returns the Locker of a new client.
func (s *suite) locker(opts ...sqllock.Option) *sqllock.Locker {
	return s.lockerOn(s.Open(s.T), opts...)
}

func (s *suite) lockerOn(d driver.Driver, opts ...sqllock.Option) *sqllock.Locker {
	// Every client has the same label, which must never count as ownership.
	defaults := []sqllock.Option{sqllock.WithLease(longLease), sqllock.WithOwner("drivertest"), sqllock.WithLogger(slog.New(slog.DiscardHandler))}
	l := sqllock.New(d, append(defaults, opts...)...)
	s.Cleanup(func() { s.check(l.Close(context.Background())) })
	return l
}

func (s *suite) short() sqllock.Option { return sqllock.WithLease(s.ShortLease) }

// acquire waits for s.name.
func (s *suite) acquire(l *sqllock.Locker, opts ...sqllock.Option) *sqllock.Lock {
	s.Helper()
	lock, err := l.Acquire(s.ctx, s.name, opts...)
	s.must(err)
	return lock
}

// free takes s.name, which must not be busy.
func (s *suite) free(l *sqllock.Locker, opts ...sqllock.Option) *sqllock.Lock {
	s.Helper()
	lock, err := l.TryAcquire(s.ctx, s.name, opts...)
	s.must(err)
	return lock
}

// busy checks that s.name cannot be taken.
func (s *suite) busy(l *sqllock.Locker, opts ...sqllock.Option) {
	s.Helper()
	_, err := l.TryAcquire(s.ctx, s.name, opts...)
	s.is(err, sqllock.ErrLocked)
}

func (s *suite) must(err error) {
	s.Helper()
	if err != nil {
		s.Fatal(err)
	}
}

// check is must for goroutines other than the test's own.
func (s *suite) check(err error) bool {
	s.Helper()
	if err != nil {
		s.Error(err)
	}
	return err == nil
}

func (s *suite) is(err, want error) {
	s.Helper()
	if !errors.Is(err, want) {
		s.Fatalf("got %v, want %v", err, want)
	}
}

func (s *suite) await(done <-chan struct{}, what string) {
	s.Helper()
	select {
	case <-done:
	case <-s.ctx.Done():
		s.Fatalf("gave up waiting for %s", what)
	}
}

// poll waits for a change in the store, which sends no event.
func (s *suite) poll(what string, happened func() bool) {
	s.Helper()
	for !happened() {
		select {
		case <-time.After(10 * time.Millisecond):
		case <-s.ctx.Done():
			s.Fatalf("gave up waiting for %s", what)
		}
	}
}

func (s *suite) rises(earlier, later int64) {
	s.Helper()
	if later <= earlier {
		s.Errorf("token %d came after token %d", later, earlier)
	}
}
