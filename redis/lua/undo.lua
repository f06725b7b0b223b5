-- Takes back the Redlock vote of one attempt. The id will be used again, so a
-- copy that arrives late must not match the vote of a later attempt. It wakes
-- nobody, or waiters would keep waking each other on a holder's spare servers.
-- KEYS: lock. ARGV: id, since. Returns 1, or 0 if the vote was gone.
local v = grant()
if ours(v) and string.match(v, '^%d+ (%d+)', 37) == ARGV[2] then
  return redis.call('DEL', KEYS[1])
end
return 0
