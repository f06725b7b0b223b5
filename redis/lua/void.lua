-- Makes acquire refuse an id.
-- KEYS: void mark. ARGV: id, for how many ms. Returns 1.
redis.call('SET', KEYS[1], '', 'PX', ARGV[2])
return 1
