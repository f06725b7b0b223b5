-- clock is the server's time in microseconds.
local function clock()
  local t = redis.call('TIME')
  return t[1] * 1000000 + t[2]
end

-- number returns what KEYS[2] holds, 0 if nothing, and nil if it is foreign.
local function number()
  local v = redis.pcall('GET', KEYS[2])
  if v == false then
    return 0
  end
  local n = type(v) == 'string' and string.find(v, '^%d+$') and tonumber(v)
  return n and n < 9e15 and n or nil
end

-- remember keeps a token in KEYS[2] until the clock is ten minutes past it.
local function remember(token, text, now)
  local ms = token <= now and '600000' or string.format('%.0f', 600001 + (token - now) / 1000)
  redis.call('SET', KEYS[2], text, 'PX', ms)
end

