-- Returns 1, or 0 if the grant was gone.
local values, freed = redis.call('MGET', unpack(KEYS)), {}
local replies = each(function(k, a)
  if not is(values[k], ARGV[a]) then
    return 0
  end
  freed[#freed + 1] = KEYS[k]
  if string.sub(values[k], 35, 35) == 'w' then
    -- A user who may not publish still releases. The waiters poll.
    redis.pcall('PUBLISH', KEYS[k], '')
  end
  return 1
end)
if #freed > 0 then
  redis.call('DEL', unpack(freed))
end
return replies
