-- Makes acquire refuse an id for a time. Returns 1.
return each(function(k, a)
  local void, ms = KEYS[k], ARGV[a + 1]
  redis.call('SET', void, '', 'PX', ms)
  return 1
end)
