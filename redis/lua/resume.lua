-- Puts an id in the place of the grant from. SINCE stays, by which an operator's
-- request that is under way still finds the lock.
-- Returns {token, since}, -1 if from is revoked, or what gone says.
return each(function(k, a)
  local lock, record, void = KEYS[k], KEYS[k + 1], KEYS[k + 2]
  local id, ms, owner, from, from_token = ARGV[a], ARGV[a + 1], ARGV[a + 2], ARGV[a + 3], ARGV[a + 4]
  local v, last = grant(lock), number(record)
  if held(v, id) then
    return revoked(v) and -1 or regrant(lock, v, id, ms, since_of(v), owner)
  elseif not stands(v, from, from_token) then
    return gone(lock, from)
  elseif revoked(v) then
    return -1
  elseif read(void) then
    return given_up
  elseif not last then
    return {err = 'FOREIGN 2'}
  end
  local token, text = draw(math.max(last, tonumber(token_of(v))))
  redis.call('SET', lock, id .. string.sub(v, 33, 36) .. text .. ' ' .. since_of(v) .. ' ' .. owner, 'PX', ms)
  remember(record, token, text)
  return {token, tonumber(since_of(v))}
end)
