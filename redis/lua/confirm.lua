-- Gives a Redlock vote the token that its majority agreed on.
-- Returns 1, or 0 if the vote is gone.
return each(function(k, a)
  local lock, record, id, text = KEYS[k], KEYS[k + 1], ARGV[a], ARGV[a + 1]
  local v, last, token = grant(lock), number(record), tonumber(text)
  if not is(v, id) then
    return 0
  end
  if not last then
    return {err = 'FOREIGN 2'}
  end
  if token > last then
    remember(record, token, text)
  end
  local ms = math.max(redis.call('PTTL', lock), 0) + 1
  redis.call('SET', lock, string.sub(v, 1, 36) .. text .. string.match(v, '^%d+(.*)', 37), 'PX', ms)
  return 1
end)
