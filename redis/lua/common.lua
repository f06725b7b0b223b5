-- Every script starts with this.
--
-- A lock holds "ID STATE TOKEN SINCE OWNER". ID has 32 characters and STATE
-- two: h(eld) or r(evoked), then w if someone waits and - if not. Numbers are
-- printed with %.0f, since Lua's own conversion gives them an exponent.

-- each runs ARGV[1] operations, which share KEYS and the rest of ARGV evenly.
-- step gets the index of an operation's first key and first argument.
local function each(step)
  local n, replies = tonumber(ARGV[1]), {}
  local keys, args = #KEYS / n, (#ARGV - 1) / n
  for i = 0, n - 1 do
    replies[i + 1] = step(1 + i * keys, 2 + i * args)
  end
  return replies
end

-- grant returns a lock's value, false if it is free, and nil if it is foreign.
local function grant(lock)
  local v = redis.pcall('GET', lock)
  if v == false or type(v) == 'string' and string.find(v, '^ [hr][-w] %d+ %d+ ', 33) then
    return v
  end
end

local function is(v, id)
  return v and string.sub(v, 1, 32) == id
end

