-- KEYS: lock, tick. Returns {tick or 0, clock}.
local tick = number()
if not tick then
  return redis.error_reply('FOREIGN 2')
end
return {tick, clock()}
