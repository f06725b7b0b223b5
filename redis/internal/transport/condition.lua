-- Returns what INFO says of the server, and then how many replicas it has had
-- and the key that records that. A master that is cut off shows no replicas, so
-- the number is kept where a client that arrives later finds it.
local replication = redis.call('INFO', 'replication')
local function field(name) return string.match(replication, name .. ':([^\r]*)') or '' end
local id, promoted = field('master_replid'), field('second_repl_offset') ~= '-1'
local _, online = string.gsub(replication, 'state=online', '')

-- A master of a Cluster uses the first such key that it serves.
local key, record
for group = 0, 255 do
  key = KEYS[1] or string.format('sqllock:{%02x}:replicas', group)
  record = redis.pcall('GET', key)
  if KEYS[1] or type(record) ~= 'table' then
    break
  end
end

local had, by = string.match(type(record) == 'string' and record or '', '^%s*(%d+) ?(%x*)')
-- A master that restarts from a snapshot looks promoted too, but has followed nobody.
if had and promoted and by ~= '' and by ~= id and not string.find(redis.call('INFO', 'stats'), 'total_net_repl_input_bytes:0') then
  had = 0 -- they were the replicas of the master before
elseif not had and not promoted and field('connected_slaves') == '0' and field('repl_backlog_active') == '1' then
  -- Somebody came and went unrecorded. A replica sends PSYNC, and a backup SYNC.
  had = string.find(redis.call('INFO', 'commandstats'), 'cmdstat_psync:') and 1
end
had = math.max(tonumber(had or 0), online)
if (had > 0 or by) and record ~= had .. ' ' .. id then
  redis.pcall('SET', key, had .. ' ' .. id) -- a replica refuses, and so does a full server
end

return redis.call('INFO', 'server') .. redis.call('INFO', 'memory') .. redis.call('INFO', 'persistence') .. replication ..
  'replicas_online:' .. online .. '\nreplicas_had:' .. had .. '\nreplicas_key:' .. key
