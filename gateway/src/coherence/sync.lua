#!lua flags=allow-oom
-- One exchange between a node and the purge log: append, acknowledge, renew, read the tail.
-- It may write to a full Redis, as its memory is bounded and no node caches without it.

local state, log, outbox, checkpoint, purge_bell, ack_bell = unpack(KEYS)
local node, beat, known_epoch, spare_epoch = unpack(ARGV, 1, 4)
local known_birth, applied = tonumber(ARGV[5]), tonumber(ARGV[6])
local log_length, page_length, outbox_page_length = unpack(ARGV, 7, 9)
local order_bytes = tonumber(ARGV[10])

local cursor = 11
local function next_list()
  local list = {}
  for index = 1, tonumber(ARGV[cursor]) do
    list[index] = ARGV[cursor + index]
  end
  cursor = cursor + #list + 1
  return list
end
local dead_leases = next_list()
local records = next_list()
local order_ids = next_list()
local order_records = next_list()

local function integer(number)
  return string.format('%d', number)
end

-- Keys that someone overwrote are lost state like any other.
local function is_a(kind, key)
  return redis.call('TYPE', key).ok == kind
end

local function log_ends_at(head)
  local last = is_a('stream', log) and redis.call('XREVRANGE', log, '+', '-', 'COUNT', 1)[1]
  return last and last[1] == integer(head) .. '-0'
end

-- This exceeds what the nodes took if the outbox was trimmed, and is 0 if it was made anew.
local function orders_gone()
  local info, stream = {}, is_a('stream', outbox) and redis.call('XINFO', 'STREAM', outbox) or {}
  for index = 1, #stream, 2 do
    info[stream[index]] = stream[index + 1]
  end
  return info.length and info['entries-added'] - info.length
end

-- A restart changes run_id, and a promotion master_replid. Either may have rewound the log.
local info = redis.call('INFO', 'server', 'replication')
local server = string.match(info, '\nrun_id:(%x+)') .. string.match(info, '\nmaster_replid:(%x+)')

local stored = is_a('hash', state) and redis.call('HMGET', state, 'epoch', 'birth', 'head', 'server', 'taken') or {}
local epoch, birth, head = stored[1], tonumber(stored[2] or ''), tonumber(stored[3] or '')
local orders_taken = tonumber(stored[5] or '')
local whole = epoch and birth and head and orders_taken and stored[4] == server
  and log_ends_at(head) and orders_taken == orders_gone()
local rewound = whole and (birth < known_birth or (epoch == known_epoch and head < applied))

if rewound or not whole then
  local now = redis.call('TIME')
  epoch, head, orders_taken = spare_epoch, 1, 1
  birth = math.max(now[1] * 1000 + math.floor(now[2] / 1000), known_birth + 1)
  -- No entry outlives its epoch, so the orders in the outbox are carried out by this.
  redis.call('UNLINK', state, log, outbox, checkpoint)
  redis.call('XADD', log, '1-0', 'purges', '')
  redis.call('XADD', outbox, 'MAXLEN', 0, '0-1', 'purge', '')
  -- This lease stands for those that were lost. Nobody renews it, so writes wait one lease.
  redis.call('HSET', state, 'epoch', epoch, 'birth', integer(birth), 'head', 1, 'server', server, 'taken', 1,
    'lease:earlier', '0 ' .. epoch)
  redis.call('SET', purge_bell, epoch)
end
if epoch ~= known_epoch then
  applied, order_ids = 0, {}
end

local head_before = head
local function append(list)
  for _, record in ipairs(list) do
    head = head + 1
    redis.call('XADD', log, 'MAXLEN', '~', log_length, integer(head) .. '-0', 'purges', record)
  end
end

append(records)
-- Every node reads the outbox, and the first to come back with the purges appends them.
local taken = #order_ids > 0 and redis.call('XDEL', outbox, unpack(order_ids)) or 0
if taken > 0 then
  append(order_records)
  redis.call('HSET', state, 'taken', integer(orders_taken + taken))
end
if head > head_before then
  redis.call('HSET', state, 'head', integer(head))
  redis.call('SET', purge_bell, integer(head))
end

local progressed = false
for index = 1, #dead_leases, 2 do
  if redis.call('HGET', state, dead_leases[index]) == dead_leases[index + 1] then
    redis.call('HDEL', state, dead_leases[index])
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

local orders, orders_waiting, room = {}, redis.call('XLEN', outbox), order_bytes
if orders_waiting > 0 then
  for index, order in ipairs(redis.call('XRANGE', outbox, '-', '+', 'COUNT', outbox_page_length)) do
    local fields = order[2]
    local json = #fields == 2 and fields[1] == 'purge' and #fields[2] <= order_bytes and fields[2]
    orders[index] = { order[1], json }
    room = room - #(json or '')
    if room <= 0 then
      break
    end
  end
end

return { epoch, birth, head_before, head, redis.call('HGETALL', state), tail, orders, orders_waiting }
