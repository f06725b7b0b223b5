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

// slow marks, among the needs of a test, one that the short suite leaves out.
const slow Features = 1 << 31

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
		{"Excludes", 0, twoClients(excludes)},
		{"NamesAreExact", 0, namesAreExact},
		{"Contention", slow, contention},
		{"Renews", slow, twoClients(renews)},
		{"FixedLeaseEnds", slow, twoClients(fixedLeaseEnds)},
		{"ShortLeaseNeverDisplaces", slow, shortLeaseNeverDisplaces},
		{"ReleasesAfterCancelAndPanic", 0, twoClients(releasesAfterCancelAndPanic)},
		{"WaitEnds", 0, twoClients(waitEnds)},
		{"TimeoutsLeaveNothing", slow, timeoutsLeaveNothing},
		{"Reenters", 0, twoClients(reenters)},
		{"AcquireAll", 0, acquireAll},
		{"LeaderOutlastsClose", slow, twoClients(leaderOutlastsClose)},
		{"CallsAreIdempotent", 0, callsAreIdempotent},
		{"RefusesWhatItLacks", 0, refusesWhatItLacks},
		{"Expires", Expiry | slow, expires},
		{"ArrivalOrder", Queue | List, arrivalOrder},
		{"CancelledWaiterLeaves", Queue | List, cancelledWaiterLeaves},
		{"ReadersOverlap", Shared | Queue | List, readersOverlap},
		{"PermitsKeepTheirLimit", Permits, permitsKeepTheirLimit},
		{"CrashFreesOnePermit", Permits | Expiry | slow, crashFreesOnePermit},
		{"OncePerTick", Once | slow, oncePerTick},
		{"OnceAfterFailure", Once, twoClients(onceAfterFailure)},
		{"Lists", List, twoClients(lists)},
		{"Revokes", Revoke | slow, twoClients(revokes)},
		{"ForceReleases", Revoke, twoClients(forceReleases)},
		{"LeadsAgain", Revoke, twoClients(leadsAgain)},
		{"GuardHoldsOffSuccessor", Guard | slow, twoClients(guardHoldsOffSuccessor)},
		{"GuardFailsAfterTakeover", Guard | Revoke, guardFailsAfterTakeover},
		{"SetGuardsEveryName", Guard | Revoke, setGuardsEveryName},
		{"RefusalChangesNothing", 0, twoClients(refusalChangesNothing)},
		{"BusyNamesTheHolder", 0, busyNamesTheHolder},
		{"AcquireAny", 0, twoClients(acquireAny)},
		{"Holders", List, holders},
		{"Watches", List, twoClients(watches)},
		{"Extends", Extend | slow, twoClients(extends)},
		{"ExtendRevivesNothing", Extend | Revoke, extendRevivesNothing},
		{"MinHoldOutlastsItsLocker", MinHold, minHoldOutlastsItsLocker},
		{"MinHoldEnds", MinHold | slow, twoClients(minHoldEnds)},
		{"HandsOver", Detach, twoClients(handsOver)},
		{"HandleResumesOnce", Detach | slow, handleResumesOnce},
		{"ResumeIsIdempotent", Detach, resumeIsIdempotent},
		{"UnresumedHandleEnds", Detach | slow, twoClients(unresumedHandleEnds)},
		{"RevokeReachesDetached", Detach | Revoke, twoClients(revokeReachesDetached)},
		{"HandsOverInEveryMode", Detach | Shared | Permits, handsOverInEveryMode},
		{"ResumeWaitsForGuard", Detach | Guard, resumeWaitsForGuard},
		{"MaxHoldFreesTheName", slow, twoClients(maxHoldFreesTheName)},
		{"ReleaseFindsTheLoss", Revoke, twoClients(releaseFindsTheLoss)},
		{"LossHasItsReason", Reasons | Revoke | slow, twoClients(lossHasItsReason)},
		{"IfTokenSparesTheNextHolder", IfToken | Revoke | List, twoClients(ifTokenSparesTheNextHolder)},
		{"EachPermitCountsByItsOwnLimit", Permits, twoClients(eachPermitCountsByItsOwnLimit)},
		{"Wanted", Wanted, twoClients(wanted)},
		{"Balances", Balance | slow, balances},
		{"DoTxLosesNoUpdate", DoTx, doTxLosesNoUpdate},
		{"DoTxCommitsAllOrNothing", DoTx | Revoke | MinHold, doTxCommitsAllOrNothing},
		{"LostCommitIsSettled", DoTx, lostCommitIsSettled},
		{"OnceTxCommitsOnce", DoTx | Once, onceTxCommitsOnce},
		{"CycleOfTwoEndsOneWait", Deadlock, cycleOfTwoEndsOneWait},
		{"CycleOfThreeEndsOneWait", Deadlock | slow, cycleOfThreeEndsOneWait},
		{"CycleInOneLockerEndsOneWait", Deadlock | slow, cycleInOneLockerEndsOneWait},
		{"ChainEndsNoWait", Deadlock | slow, chainEndsNoWait},
	} {
		if (b.Features|slow)&c.needs == c.needs {
			t.Run(c.name, func(t *testing.T) {
				if c.needs&slow != 0 && (b.Short || testing.Short()) {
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

// twoClients gives a test the Lockers of two new clients.
func twoClients(test func(s *suite, a, b *sqllock.Locker)) func(*suite) {
	return func(s *suite) { test(s, s.locker(), s.locker()) }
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

// got returns the lock of a call that must have succeeded.
func (s *suite) got(lock *sqllock.Lock, err error) *sqllock.Lock {
	s.Helper()
	s.must(err)
	return lock
}

// acquire waits for s.name.
func (s *suite) acquire(l *sqllock.Locker, opts ...sqllock.Option) *sqllock.Lock {
	s.Helper()
	return s.got(l.Acquire(s.ctx, s.name, opts...))
}

// free takes s.name, which must not be busy.
func (s *suite) free(l *sqllock.Locker, opts ...sqllock.Option) *sqllock.Lock {
	s.Helper()
	return s.got(l.TryAcquire(s.ctx, s.name, opts...))
}

// busy checks that s.name cannot be taken.
func (s *suite) busy(l *sqllock.Locker, opts ...sqllock.Option) {
	s.Helper()
	_, err := l.TryAcquire(s.ctx, s.name, opts...)
	s.is(err, sqllock.ErrLocked)
}

// staysBusy checks that a wait of d for s.name is in vain.
func (s *suite) staysBusy(l *sqllock.Locker, d time.Duration, opts ...sqllock.Option) {
	s.Helper()
	_, err := l.Acquire(s.ctx, s.name, append(opts, sqllock.WithMaxWait(d))...)
	s.is(err, sqllock.ErrLocked)
}

// lasted checks that something which began at start has not ended before d was over.
func (s *suite) lasted(what string, d time.Duration, start time.Time) {
	s.Helper()
	if took := time.Since(start); took < d {
		s.Errorf("%s of %v ended after %v", what, d, took)
	}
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
