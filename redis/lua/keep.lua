-- Leaves a grant standing for ms.
-- Returns 1, -1 if the grant is revoked, or what gone says.
return each(function(k, a)
  local lock, id, token, ms = KEYS[k], ARGV[a], ARGV[a + 1], ARGV[a + 2]
  local v = grant(lock)
  if not stands(v, id, token) then
    return gone(lock, id)
  elseif revoked(v) then
    return -1
  end
  -- In this order, since a full server refuses SETRANGE as a script's first write.
  redis.call('PEXPIRE', lock, ms)
  if redis.call('EXISTS', lock) == 1 then -- a short time may be over already, and SETRANGE would make a key with no end
    redis.call('SETRANGE', lock, 0, kept(id))
  end
  wake(lock, v) -- they may be counting on a later end
  return 1
end)
