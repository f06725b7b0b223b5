// Package zk is the ZooKeeper driver of sqllock: exclusive locks, granted in
// the order of arrival, with Once, List, Revoke and ForceRelease.
//
//	locker := sqllock.New(zk.New([]string{"zk1", "zk2", "zk3"}, "/shop/sqllock"))
//	defer locker.Close(ctx)
//
// The lease is the session timeout, which the server may raise or lower, and
// which on an ensemble is at least 15 ticks. Lock.Lease returns what was granted.
//
// # Why it excludes
//
// Each contender creates an ephemeral sequential node under the name's
// container, and the lowest node holds the lock. The server orders the
// creations, so a contender that sees its own node sees every earlier one that
// still exists: a stale read can delay a grant, and cannot cause one. The token
// is the id of the transaction that created the node, so it rises along the
// queue and survives the container.
//
// A holder's node goes when the holder deletes it, when its session expires, or
// by ForceRelease. Every grant and renewal is a write that names the node. It
// passes through the quorum, where a read could be answered by a follower that
// is cut off, and it is sent only once the leader has had time to hear that the
// session is alive. The Locker counts its deadline from before that write, so
// the holder gives up before the session can expire.
//
// Nothing outlasts its session, so a lock here cannot be detached, or kept
// for a minimum hold.
package zk
