-- Makes a grant last at least ms. With 0 ms it only verifies.
-- Returns 1, -1 if the grant is revoked, or what gone says.
return each(function(k, a)
  local lock, id, token, ms = KEYS[k], ARGV[a], ARGV[a + 1], ARGV[a + 2]
  local v = grant(lock)
  if not stands(v, id, token) then
    return gone(lock, id)
  elseif revoked(v) then
    return -1
  elseif not held(v, id) then -- it is kept, and its end is settled
    return redis.call('PTTL', lock) >= tonumber(ms) and 1 or 0
  elseif ms ~= '0' then
    redis.call('PEXPIRE', lock, at_least(lock, ms))
  end
  return 1
end)
