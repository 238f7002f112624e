-- Adds what keys of the 0.1 clients hold to a caller's key, and deletes them. old_key.rs builds the
-- call. A script that fails is not undone, so use is added by one command, and only DEL follows it.
--
-- KEYS: the caller's key, a key that doesn't exist, then the old keys of one count or ban.
-- ARGV: the algorithm or "ban", the window in ms, the period in the keys' names, then the text and
--       the limit of each rule that receives it.
-- It replies with the number of keys that it moved, or with the reason why it left them.

local MAX_COUNT, MAX_MS, MAX_RULES = 2 ^ 53 - 1, 366 * 86400000, 1024
local target, absent = KEYS[1], KEYS[2]
local kind, window, period = ARGV[1], tonumber(ARGV[2]), tonumber(ARGV[3])

local function whole(number)
  return string.format('%.0f', number)
end

local function seconds(ms)
  return string.format('%.3f', ms / 1000)
end

local time = redis.call('TIME')
local now = time[1] * 1000 + math.floor(time[2] / 1000)

-- The primitives wrote the old keys, so they read them: what doesn't remain of a limit is in use.
local function peek(...)
  local call = { ... }
  for _, word in ipairs({ 'LIMIT', whole(MAX_COUNT), 'PEEK' }) do
    call[#call + 1] = word
  end
  return MAX_COUNT - redis.call(unpack(call))[2]
end

local read = {}

function read.log(key)
  return peek('RL.FIXED', key, seconds(window))
end

function read.slide(key)
  local index = math.floor(now / window)
  if period < index - 1 then
    return 0
  end
  local current, previous = key, absent
  if period < index then
    current, previous = absent, key
  end
  return peek('RL.SLIDE', current, previous, seconds(window), whole(index), seconds(now))
end

function read.quota(key)
  return period > now and peek('RL.QUOTA', key, 1) or 0
end

-- A bucket's limit is also the rate at which it drains, so a huge one can't be used to read it. A
-- huge burst is used instead.
function read.bucket(key, limit)
  local burst = math.min(math.floor(MAX_MS / window) * limit, MAX_COUNT)
  local reply = redis.call('RL.BUCKET', key, seconds(window), 'LIMIT', whole(limit),
    'BURST', whole(burst), 'PEEK')
  return reply[2] > 0 and burst - reply[2] or math.ceil(reply[4] / window * limit)
end

-- A ban that was set by hand may have no end.
function read.ban(key)
  local left = redis.call('PTTL', key)
  return left == -1 and MAX_MS or math.min(left, MAX_MS)
end

-- A denial starts a ban, so this makes one. Repeating it changes nothing.
local function ban(rule, left)
  local denied = rule .. ' limit 0 ban ' .. whole(left) .. 'ms'
  -- An override takes the place of the limit, so the cost has to be out of reach too.
  if redis.call('RL.HIT', target, denied, 'COST', whole(MAX_COUNT), 'PEEK')[1] == 0 then
    redis.call('RL.HIT', target, denied, 'COST', whole(MAX_COUNT), 'NOW', seconds(now))
  end
  local free = rule .. ' limit ' .. whole(MAX_COUNT)
  local wait = redis.call('RL.HIT', target, free, 'COST', 0, 'NOW', seconds(now), 'PEEK')[3]
  return wait >= left
end

local old = {}
for index = 3, #KEYS do
  if redis.call('EXISTS', KEYS[index]) == 1 then
    old[#old + 1] = KEYS[index]
  end
end
if #old == 0 then
  return 0
end

-- If the ACL forbids DEL, fail now. Later on, each new attempt would add the use again.
redis.call('DEL', absent)

-- FORCE would pass over a rule that has no room in the key, and say nothing.
if #redis.call('RL.USAGE', target)[2] + (#ARGV - 3) / 2 > MAX_RULES then
  return "the caller's key has no room for more rules"
end

local charges = {}
for index = 4, #ARGV, 2 do
  local rule, amount = ARGV[index], 0
  -- The old keys counted the same requests, so their amounts don't add up.
  for _, key in ipairs(old) do
    amount = math.max(amount, read[kind](key, tonumber(ARGV[index + 1])))
  end
  if amount > 0 and kind ~= 'ban' then
    charges[#charges + 1] = rule .. ' cost ' .. whole(amount)
  elseif amount > 0 and not ban(rule, amount) then
    return 'a shorter ban or an override is in the way of the ban, until it ends'
  end
end
if #charges > 0 then
  redis.call('RL.HIT', target, table.concat(charges, '; '), 'NOW', seconds(now), 'FORCE')
end
return redis.call('DEL', unpack(old))
