-- For wrk: a proxy's checks about callers with consecutive addresses.
-- The arguments are the first caller's number and how many callers take turns.

local first, callers, template
local sent = 0
local ready = {}

function init(arguments)
  first, callers = tonumber(arguments[1]), tonumber(arguments[2])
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
  ready[n] = ready[n] or template:format(math.floor(n / 65536), math.floor(n / 256) % 256, n % 256)
  return ready[n]
end

function done(summary, latency)
  local errors = summary.errors
  local failed = errors.connect + errors.read + errors.write + errors.status + errors.timeout
  print(summary.requests, failed, summary.duration, latency:percentile(99))
end
