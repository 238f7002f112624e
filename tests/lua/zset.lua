-- The sorted-set script that bare RL.FIXED replaces.
-- KEYS: key. ARGV: window, and optionally the time, both in seconds.
local window = math.floor(tonumber(ARGV[1]) * 1000 + 0.5)
local now
if ARGV[2] then
  now = math.floor(tonumber(ARGV[2]) * 1000 + 0.5)
else
  local time = redis.call('TIME')
  now = time[1] * 1000 + math.floor(time[2] / 1000)
end

redis.call('ZREMRANGEBYSCORE', KEYS[1], '-inf', now - window)
-- The count only grows within a millisecond, so it makes the member unique.
local count = redis.call('ZCARD', KEYS[1]) + 1
redis.call('ZADD', KEYS[1], now, string.format('%d-%d', now, count))
redis.call('PEXPIRE', KEYS[1], window)
return count
