-- Returns {tick or 0, clock}.
return each(function(k)
  local tick = number(KEYS[k + 1])
  return tick and {tick, now} or {err = 'FOREIGN 2'}
end)
