-- KEYS: lock. Returns {clock, ms left, value}, with no value if the lock is free.
local v = grant()
if v == nil then
  return redis.error_reply('FOREIGN 1')
end
return {clock(), redis.call('PTTL', KEYS[1]), v or nil}
