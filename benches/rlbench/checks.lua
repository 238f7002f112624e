-- For wrk: a proxy's checks about callers with consecutive addresses.
-- The arguments are the first caller's number and how many callers take turns. A third names a file
-- with a token for each caller.

local first, callers, template
local sent = 0
local ready = {}
local tokens = {}

function init(arguments)
  first, callers = tonumber(arguments[1]), tonumber(arguments[2])
  if arguments[3] then
    for token in io.lines(arguments[3]) do
      tokens[#tokens + 1] = token
    end
  end
  template = wrk.format(nil, nil, {
    ["X-Forwarded-For"] = "10.%d.%d.%d",
    ["X-Forwarded-Host"] = "app.example",
    ["X-Forwarded-Method"] = "GET",
    ["X-Forwarded-Uri"] = "/api/orders?page=2",
  })
end

function request()
  local n = first + sent % callers
  sent = sent + 1
  if not ready[n] then
    ready[n] = template:format(math.floor(n / 65536), math.floor(n / 256) % 256, n % 256)
    if tokens[n + 1] then
      ready[n] = ready[n]:sub(1, -3) .. "Authorization: Bearer " .. tokens[n + 1] .. "\r\n\r\n"
    end
  end
  return ready[n]
end

function done(summary, latency)
  local errors = summary.errors
  local failed = errors.connect + errors.read + errors.write + errors.status + errors.timeout
  print(summary.requests, failed, summary.duration, latency:percentile(99))
end
