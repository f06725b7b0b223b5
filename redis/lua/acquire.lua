-- KEYS: lock, last token, void mark. ARGV: id, lease in ms, owner, 1 if waiting.
-- Returns {token, since}, or {0, ms left, the holder's value}.
if redis.call('EXISTS', KEYS[3]) == 1 then
  return redis.error_reply('ERR this attempt was given up before it arrived')
end
local now, last = clock(), number()
if not last then
  return redis.error_reply('FOREIGN 2')
end
local since = string.format('%.0f', now)
local token, text = now, since
if last >= now then
  token, text = last + 1, string.format('%.0f', last + 1)
end
local rest = ' ' .. text .. ' ' .. since .. ' ' .. ARGV[3]

-- The write comes first, so that a replica refuses rather than answers "busy".
if not redis.call('SET', KEYS[1], ARGV[1] .. ' h-' .. rest, 'NX', 'PX', ARGV[2]) then
  local v = grant()
  if not v then
    return redis.error_reply('FOREIGN 1')
  end
  if not ours(v) then
    if ARGV[4] == '1' and string.sub(v, 35, 35) ~= 'w' then
      redis.call('SETRANGE', KEYS[1], 34, 'w')
    end
    return {0, redis.call('PTTL', KEYS[1]), v}
  end
  redis.call('SET', KEYS[1], string.sub(v, 1, 35) .. rest, 'PX', ARGV[2])
end
remember(token, text, now)
return {token, now}
