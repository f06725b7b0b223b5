-- Gives a Redlock vote the token that its majority agreed on.
-- KEYS: lock, last token. ARGV: id, token. Returns 1, or 0 if the grant is gone.
local v, last = grant(), number()
if not ours(v) then
  return 0
end
if not last then
  return redis.error_reply('FOREIGN 2')
end
local token = tonumber(ARGV[2])
if token > last then
  remember(token, ARGV[2], clock())
end
local ms = math.max(redis.call('PTTL', KEYS[1]), 0) + 1
redis.call('SET', KEYS[1], string.sub(v, 1, 36) .. ARGV[2] .. string.match(v, '^%d+(.*)', 37), 'PX', ms)
return 1
