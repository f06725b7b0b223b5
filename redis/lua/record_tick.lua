-- Returns 1, or what gone says.
return each(function(k, a)
  local lock, record, id, token, tick = KEYS[k], KEYS[k + 1], ARGV[a], ARGV[a + 1], tonumber(ARGV[a + 2])
  if not stands(grant(lock), id, token) then
    return gone(lock, id)
  end
  local last = number(record)
  if not last then
    return {err = 'FOREIGN 2'}
  end
  -- It writes even when nothing changes, so that a repeat waits for replicas too.
  redis.call('SET', record, string.format('%.0f', math.max(last, tick)))
  return 1
end)
