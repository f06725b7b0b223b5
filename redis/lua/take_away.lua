-- Revokes or forces out the grant that has the id or the given SINCE, and the
-- token unless that is 0. Returns 1, or what gone says.
return each(function(k, a)
  local lock, id, token, since, force, ms = KEYS[k], ARGV[a], ARGV[a + 1], ARGV[a + 2], ARGV[a + 3], ARGV[a + 4]
  local v = grant(lock)
  if not (is(v, id) or v and since_of(v) == since) or token ~= '0' and token_of(v) ~= token then
    return gone(lock, id)
  elseif force == '0' then
    redis.call('SETRANGE', lock, 33, 'r')
    return 1
  end
  -- The holder can learn why until ms after its lease would have ended.
  local left = redis.call('PTTL', lock)
  redis.call('DEL', lock)
  redis.pcall('SET', forced(lock, string.sub(v, 1, 32)), '', 'PX', left + ms)
  wake(lock, v)
  return 1
end)
