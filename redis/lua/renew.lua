-- With 0 ms it only verifies. Returns 1, 0 if the grant is gone, or -1 if it is revoked.
return each(function(k, a)
  local lock, id, ms = KEYS[k], ARGV[a], ARGV[a + 1]
  local v = grant(lock)
  if not is(v, id) then
    return 0
  end
  if string.sub(v, 34, 34) == 'r' then
    return -1
  end
  if ms ~= '0' then
    redis.call('PEXPIRE', lock, ms)
  end
  return 1
end)
