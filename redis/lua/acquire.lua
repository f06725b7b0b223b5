local since = string.format('%.0f', now)
-- Read once, so names that share a record may get the same token. No name goes
-- to two ids in one call.
local values = redis.call('MGET', unpack(KEYS))

-- Returns {0, ms left, the holder's value}, or {token, since}, or the token
-- alone if the two are equal.
return each(function(k, a)
  local lock, record, voided = KEYS[k], KEYS[k + 1], values[k + 2]
  local id, ms, owner, waits = ARGV[a], ARGV[a + 1], ARGV[a + 2], ARGV[a + 3]
  if voided then
    return {err = 'ERR this attempt was given up before it arrived'}
  end
  local last = number(record, values[k + 1])
  if not last then
    return {err = 'FOREIGN 2'}
  end
  local token, text = now, since
  if last >= now then
    token, text = last + 1, string.format('%.0f', last + 1)
  end

  -- The write comes first, so that a replica refuses rather than answers "busy".
  local value = id .. ' h- ' .. text .. ' ' .. since .. ' ' .. owner
  if not redis.call('SET', lock, value, 'NX', 'PX', ms) then
    local v = grant(lock)
    if not v then
      return {err = 'FOREIGN 1'}
    end
    if not is(v, id) then
      if waits == '1' and string.sub(v, 35, 35) ~= 'w' then
        redis.call('SETRANGE', lock, 34, 'w')
      end
      return {0, redis.call('PTTL', lock), v}
    end
    redis.call('SET', lock, string.sub(v, 1, 35) .. string.sub(value, 36), 'PX', ms)
  end
  remember(record, token, text)
  return token == now and token or {token, now}
end)
