-- Returns 1, or 0 if the grant was gone.
return each(function(k, a)
  local lock, id = KEYS[k], ARGV[a]
  local v = grant(lock)
  if not is(v, id) then
    return 0
  end
  redis.call('DEL', lock)
  if string.sub(v, 35, 35) == 'w' then
    -- A user who may not publish still releases. The waiters poll.
    redis.pcall('PUBLISH', lock, '')
  end
  return 1
end)
