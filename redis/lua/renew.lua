-- KEYS: lock. ARGV: id, lease in ms or 0 to verify only.
-- Returns 1, 0 if the grant is gone, or -1 if it is revoked.
local v = grant()
if not ours(v) then
  return 0
end
if string.sub(v, 34, 34) == 'r' then
  return -1
end
if ARGV[2] ~= '0' then
  redis.call('PEXPIRE', KEYS[1], ARGV[2])
end
return 1
