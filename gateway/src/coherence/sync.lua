#!lua flags=allow-oom
-- One exchange between a node and the purge log: append, acknowledge, renew, read the tail.
-- It may write to a full Redis, as its memory is bounded and no node caches without it.

local state, log, purge_bell, ack_bell = KEYS[1], KEYS[2], KEYS[3], KEYS[4]
local node, beat, known_epoch, spare_epoch = ARGV[1], ARGV[2], ARGV[3], ARGV[4]
local known_birth, applied = tonumber(ARGV[5]), tonumber(ARGV[6])
local log_length, page_length, dead_count = ARGV[7], ARGV[8], tonumber(ARGV[9])
local first_record = 10 + 2 * dead_count

local function integer(number)
  return string.format('%d', number)
end

-- A restart changes run_id, and a promotion master_replid. Either may have rewound the log.
local info = redis.call('INFO', 'server', 'replication')
local server = string.match(info, '\nrun_id:(%x+)') .. string.match(info, '\nmaster_replid:(%x+)')

-- pcall, as keys that someone overwrote are lost state like any other.
local stored = redis.pcall('HMGET', state, 'epoch', 'birth', 'server', 'head')
local epoch, birth, head = stored[1], tonumber(stored[2] or ''), tonumber(stored[4] or '')
local last = redis.pcall('XREVRANGE', log, '+', '-', 'COUNT', 1)[1]
local whole = epoch and birth and head and stored[3] == server and last and last[1] == integer(head) .. '-0'
local rewound = whole and (birth < known_birth or (epoch == known_epoch and head < applied))

if rewound or not whole then
  local now = redis.call('TIME')
  epoch, head = spare_epoch, 1
  birth = math.max(now[1] * 1000 + math.floor(now[2] / 1000), known_birth + 1)
  redis.call('UNLINK', state, log)
  redis.call('XADD', log, '1-0', 'purges', '')
  -- This lease stands for those that were lost. Nobody renews it, so writes wait one lease.
  redis.call('HSET', state, 'epoch', epoch, 'birth', integer(birth), 'server', server, 'head', 1,
    'lease:earlier', '0 ' .. epoch)
  redis.call('SET', purge_bell, epoch)
end
if epoch ~= known_epoch then
  applied = 0
end

if first_record <= #ARGV then
  for index = first_record, #ARGV do
    head = head + 1
    redis.call('XADD', log, 'MAXLEN', '~', log_length, integer(head) .. '-0', 'purges', ARGV[index])
  end
  redis.call('HSET', state, 'head', integer(head))
  redis.call('SET', purge_bell, integer(head))
end

local progressed = false
for index = 10, first_record - 1, 2 do
  if redis.call('HGET', state, ARGV[index]) == ARGV[index + 1] then
    redis.call('HDEL', state, ARGV[index])
    progressed = true
  end
end

local acknowledged = integer(applied) .. ' '
if beat == 'leave' then
  redis.call('HDEL', state, node)
  progressed = true
else
  local before = redis.call('HGET', state, node) or ''
  progressed = progressed or string.sub(before, 1, #acknowledged) ~= acknowledged
  redis.call('HSET', state, node, acknowledged .. beat)
end
if progressed then
  redis.call('SET', ack_bell, beat)
end

-- Tracking is one-shot, and covers only what was read.
redis.call('EXISTS', purge_bell, ack_bell)

local tail = {}
if applied < head then
  for index, record in ipairs(redis.call('XRANGE', log, integer(applied + 1), '+', 'COUNT', page_length)) do
    tail[index] = { tonumber(string.match(record[1], '%d+')), record[2][2] }
  end
end
return { epoch, birth, head, redis.call('HGETALL', state), tail }
