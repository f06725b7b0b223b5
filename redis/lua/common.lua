-- Every script starts with this. KEYS[1] is the lock, and ARGV[1] a grant id.
--
-- A lock holds "ID STATE TOKEN SINCE OWNER". ID has 32 characters and STATE
-- two: h(eld) or r(evoked), then w if someone waits and - if not. Numbers are
-- printed with %.0f, since Lua's own conversion gives them an exponent.

-- grant returns the lock's value, false if it is free, and nil if it is foreign.
local function grant()
  local v = redis.pcall('GET', KEYS[1])
  if v == false or type(v) == 'string' and string.find(v, '^ [hr][-w] %d+ %d+ ', 33) then
    return v
  end
end

local function ours(v)
  return v and string.sub(v, 1, 32) == ARGV[1]
end

