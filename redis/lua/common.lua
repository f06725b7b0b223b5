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

-- read is GET, but gives a table for a key of another type.
local function read(key)
  local v = redis.pcall('GET', key)
  if type(v) == 'table' and not string.find(v.err, 'WRONGTYPE') then
    return redis.call('GET', key) -- raises the error
  end
  return v
end

-- grant returns a lock's value, false if it is free, and nil if it is foreign.
local function grant(lock)
  local v = read(lock)
  if v == false or type(v) == 'string' and string.find(v, '^ [hr][-w] %d+ %d+ ', 33) then
    return v
  end
end

local function revoked(v) return string.sub(v, 34, 34) == 'r' end
local function awaited(v) return string.sub(v, 35, 35) == 'w' end
local function token_of(v) return string.match(v, '^%d+', 37) end
local function since_of(v) return string.match(v, '^ [hr][-w] %d+ (%d+) ', 33) end

-- A grant that its holder has left standing is stored under kept(id), so that a
-- late renewal does not move its end.
local function kept(id)
  return string.sub(redis.sha1hex(id), 1, 32)
end

local function held(v, id)
  return v and string.sub(v, 1, 32) == id
end

local function is(v, id)
  return v and (held(v, id) or held(v, kept(id)))
end

-- stands also compares the token, unless that is 0. An acquire that arrives
-- after its grant was lost makes a key with the same id, and another token.
local function stands(v, id, token)
  return is(v, id) and (token == '0' or token_of(v) == token)
end

-- forced is the key that says that an id was forced out. It is in the lock's
-- slot, and is not among KEYS since so few calls need it.
local function forced(lock, id)
  return string.sub(lock, 1, 13) .. 'forced:' .. id
end

-- gone is the reply for a grant that is not there: -2 if it was forced out, or
-- else 0, unless this server is a replica, which may not have heard of it. A
-- master refuses the write for its argument.
local function gone(lock, id)
  if string.find(redis.pcall('PEXPIRE', lock, 'never').err, 'READONLY') then
    return {err = 'READONLY only the master can say that a lock is gone'}
  end
  return (redis.pcall('GET', forced(lock, id)) == '' or redis.pcall('GET', forced(lock, kept(id))) == '') and -2 or 0
end

-- at_least returns ms, or what the lock has left if that is more.
local function at_least(lock, ms)
  local left = redis.call('PTTL', lock)
  return left > tonumber(ms) and left + 1 or ms
end

-- wake tells the waiters. If the user may not publish, they find out by polling.
local function wake(lock, v)
  if awaited(v) then
    redis.pcall('PUBLISH', lock, '')
  end
end

