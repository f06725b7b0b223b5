-- Returns 1, or 0 if the grant is gone.
return each(function(k, a)
  local lock, id = KEYS[k], ARGV[a]
  if not is(grant(lock), id) then
    return 0
  end
  redis.call('SETRANGE', lock, 33, 'r')
  return 1
end)
