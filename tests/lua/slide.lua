-- The sliding-counter script that bare RL.SLIDE replaces.
-- KEYS: key, prevkey. ARGV: window, idx, now.
local window, idx, now = tonumber(ARGV[1]), tonumber(ARGV[2]), tonumber(ARGV[3])

local current = redis.call('INCR', KEYS[1])
if current == 1 then
  redis.call('PEXPIRE', KEYS[1], math.floor(window * 1000 + 0.5))
end
local previous = tonumber(redis.call('GET', KEYS[2]) or 0)

local fraction = math.min(1, math.max(0, (now - idx * window) / window))
return previous * (1 - fraction) + current
