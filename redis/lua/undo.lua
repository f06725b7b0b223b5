-- Takes back the key or Redlock vote of one attempt. The id will be used again, so a
-- copy that arrives late must not match the vote of a later attempt. It wakes
-- nobody, or waiters would keep waking each other on a holder's spare servers.
-- Returns 1, or 0 if the vote was gone.
return each(function(k, a)
  local lock, id, since = KEYS[k], ARGV[a], ARGV[a + 1]
  local v = grant(lock)
  if held(v, id) and since_of(v) == since then
    return redis.call('DEL', lock)
  end
  return 0
end)
