-- KEYS: lock, tick. ARGV: id, tick. Returns 1, or 0 if the grant is gone.
if not ours(grant()) then
  return 0
end
local tick = number()
if not tick then
  return redis.error_reply('FOREIGN 2')
end
-- It writes even when nothing changes, so that a repeat waits for replicas too.
redis.call('SET', KEYS[2], string.format('%.0f', math.max(tick, tonumber(ARGV[2]))))
return 1
