-- Deletes the key if it has the id.
-- Returns 1, -1 if the grant had been revoked, or what gone says.
local values, freed = redis.call('MGET', unpack(KEYS)), {}
local replies = each(function(k, a)
  local lock, v, id, token = KEYS[k], values[k], ARGV[a], ARGV[a + 1]
  if not is(v, id) then
    return gone(lock, id)
  end
  freed[#freed + 1] = lock
  wake(lock, v)
  if token ~= '0' and token_of(v) ~= token then
    return gone(lock, id)
  end
  return revoked(v) and -1 or 1
end)
if #freed > 0 then
  redis.call('DEL', unpack(freed))
end
return replies
