-- Replies with the time in Unix milliseconds, then with the PTTL and the value of each key.

local time = redis.call('TIME')
local reply = { string.format('%.0f', time[1] * 1000 + math.floor(time[2] / 1000)) }
for _, key in ipairs(KEYS) do
  reply[#reply + 1] = string.format('%.0f', redis.call('PTTL', key))
  reply[#reply + 1] = redis.call('GET', key) or ''
end
return reply
