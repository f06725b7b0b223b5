-- KEYS: lock. ARGV: id. Returns 1, or 0 if the grant was gone.
local v = grant()
if not ours(v) then
  return 0
end
redis.call('DEL', KEYS[1])
if string.sub(v, 35, 35) == 'w' then
  -- A user who may not publish still releases. The waiters poll.
  redis.pcall('PUBLISH', KEYS[1], '')
end
return 1
