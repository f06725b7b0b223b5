// Package transport carries Lua scripts to Redis, and knows nothing of locks.
//
// An op is one use of a script. Concurrent ops share a pipeline, called a
// flight, and ops of one script share a command where that is safe. The result
// of an op says whether a copy of it may have run unseen, since go-redis sends
// a command again when its reply is lost. A flight also reads the [Condition] of
// the process that ran it, and waits for that one's replicas. [Poll] asks several servers at once,
// and a [Listener] passes on what the scripts publish.
package transport
