-- For wrk: sends the requests of a file in turn, and prints the totals as JSON.
-- There is no response(), as handing each body to Lua would make wrk slower than the servers.

local requests, sent = {}, 0

function init(arguments)
  local file = assert(io.open(arguments[1], "rb"))
  for head in file:read("*a"):gmatch(".-\r\n\r\n") do
    requests[#requests + 1] = head
  end
  file:close()
end

function request()
  sent = sent % #requests + 1
  return requests[sent]
end

function done(summary, latency)
  local errors = summary.errors
  print(string.format(
    'totals: {"responses":%d,"bytes":%d,"micros":%d,"median_micros":%d,"p99_micros":%d,'
      .. '"refusals":%d,"socket_errors":%d}',
    summary.requests, summary.bytes, summary.duration, latency:percentile(50), latency:percentile(99),
    errors.status, errors.connect + errors.read + errors.write + errors.timeout
  ))
end
