-- KEYS: lock. ARGV: id. Returns 1, or 0 if the grant is gone.
if not ours(grant()) then
  return 0
end
redis.call('SETRANGE', KEYS[1], 33, 'r')
return 1
