-- Returns {clock, ms left, value}, with no value if the lock is free.
return each(function(k)
  local v = grant(KEYS[k])
  if v == nil then
    return {err = 'FOREIGN 1'}
  end
  return {now, redis.call('PTTL', KEYS[k]), v or nil}
end)
