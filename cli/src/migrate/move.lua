-- Adds what keys of the 0.1 clients hold to a caller's key. old_key.rs builds the call. A script
-- that fails is not undone, so use is added by one command, and only SET and DEL follow it.
--
-- KEYS: the caller's key, a key that doesn't exist, the note, then the old keys of one count or ban.
-- ARGV: the algorithm or "ban", the window in ms, the period in the keys' names, the way, the
--       number of rules that receive it, the text and the limit of each, then any snapshot.
-- It replies with the number of keys that it took, or with the reason why it left them.
--
-- The way "move" deletes the old keys. "copy" leaves them, and keeps in the note what it has taken.
-- "import" does the same for keys in another slot: it works on the reply of snapshot.lua, which it
-- stores for the moment under the names given as old keys.

local MAX_COUNT, MAX_MS, MAX_RULES = 2 ^ 53 - 1, 366 * 86400000, 1024
local target, absent, note = KEYS[1], KEYS[2], KEYS[3]
local kind, window, period, way = ARGV[1], tonumber(ARGV[2]), tonumber(ARGV[3]), ARGV[4]
local rules = tonumber(ARGV[5])
local snapshot = { unpack(ARGV, 6 + 2 * rules) }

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

-- The hits from that millisecond on.
local function hits_since(key, start)
  return peek('RL.FIXED', key, seconds(window), 'NOW', seconds(start - 1 + window))
end

function read.log(key)
  return hits_since(key, now + 1 - window)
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

local function usage()
  return redis.call('RL.USAGE', target, 'NOW', seconds(now))
end

local function force(policy)
  redis.call('RL.HIT', target, policy, 'NOW', seconds(now), 'FORCE')
end

-- Only a reset ends a rule's ban. This returns the rule that charges again what the reset forgot.
local function lift_ban(rule)
  local before = usage()[2]
  redis.call('RL.RESET', target, rule)
  local in_use = {}
  for _, row in ipairs(usage()[2]) do
    in_use[row[1]] = row[3] > 0
  end
  for _, row in ipairs(before) do
    local text, limit, used, reset_after = unpack(row)
    if used > 0 and not in_use[text] then
      local ends = (text .. ' '):gsub(' on %S+', ''):find(' quota ') and reset_after > 0
      return text .. ' limit ' .. whole(math.max(limit, 1)) .. ' cost ' .. whole(used)
        .. (ends and ' until ' .. seconds(now + reset_after) or '')
    end
  end
end

-- A denial starts a ban, so this makes one. Repeating it changes nothing.
local function ban_rule(rule, left)
  local function hit(settings, cost, ...)
    return redis.call('RL.HIT', target, rule .. settings, 'COST', whole(cost), 'NOW', seconds(now), ...)
  end
  local function wait()
    return hit(' limit ' .. whole(MAX_COUNT), 0, 'PEEK')[3]
  end
  -- An override takes the place of the limit, so the cost has to be out of reach too.
  local function deny()
    local settings = ' limit 0 ban ' .. whole(left) .. 'ms'
    if hit(settings, MAX_COUNT, 'PEEK')[1] == 0 then
      hit(settings, MAX_COUNT)
    end
  end
  deny()
  if wait() > 0 and wait() < left then
    local forgotten = lift_ban(rule)
    deny()
    if forgotten then
      force(forgotten)
    end
  end
  return wait() >= left
end

-- No rule starts a ban while an operator's stands, so that one is set aside meanwhile.
local function ban(rule, left)
  local of_key = usage()[1]
  if of_key == 0 then
    return ban_rule(rule, left)
  end
  redis.call('RL.BAN', target, 0, 'NOW', seconds(now))
  local has_run, result = pcall(ban_rule, rule, left)
  redis.call('RL.BAN', target, seconds(math.min(of_key, MAX_MS)), 'NOW', seconds(now))
  if not has_run then
    error(result)
  end
  return result
end

local function set(key, value, lifetime)
  if lifetime == -1 then
    redis.call('SET', key, value)
  else
    redis.call('SET', key, value, 'PX', whole(math.max(lifetime, 1)))
  end
end

-- The note has the time of the last copy, and the amount that it took. For a log, whose older hits
-- leave it, that is only the hits from that time on.
local function untaken(key, limit, noted_at, taken)
  if kind == 'log' then
    local is_recent = noted_at and noted_at + window > now
    return is_recent and hits_since(key, noted_at) - taken or read.log(key)
  end
  local amount = read[kind](key, limit)
  if kind == 'ban' then
    return amount > taken and amount or 0
  end
  return amount - taken
end

local function write_note(old, amount)
  local read_at, lifetime = tonumber(snapshot[1]) or now, 0
  if kind == 'log' then
    amount = 0
  end
  for _, key in ipairs(old) do
    local left = redis.call('PTTL', key)
    lifetime = (left == -1 or lifetime == -1) and -1 or math.max(lifetime, left)
    if kind == 'log' then
      amount = math.max(amount, hits_since(key, read_at))
    end
  end
  set(note, whole(read_at) .. ' ' .. whole(amount), lifetime)
end

local function take(old)
  -- FORCE would pass over a rule that has no room in the key, and say nothing.
  if #usage()[2] + rules > MAX_RULES then
    return "the caller's key has no room for more rules"
  end
  local noted_at, taken = (redis.call('GET', note) or ''):match('(%d+) (%d+)')
  noted_at, taken = tonumber(noted_at), tonumber(taken) or 0

  local charges, most = {}, 0
  for index = 6, 4 + 2 * rules, 2 do
    local rule, amount = ARGV[index], 0
    -- The old keys counted the same requests, so their amounts don't add up.
    for _, key in ipairs(old) do
      amount = math.max(amount, untaken(key, tonumber(ARGV[index + 1]), noted_at, taken))
    end
    most = math.max(most, amount)
    if amount > 0 and kind ~= 'ban' then
      charges[#charges + 1] = rule .. ' cost ' .. whole(amount)
    elseif amount > 0 and not ban(rule, amount) then
      return 'a queue or an unlimited override is in the way of the ban, until it ends'
    end
  end
  if #charges > 0 then
    force(table.concat(charges, '; '))
  end
  if way ~= 'move' then
    if noted_at and most == 0 then
      return 0
    end
    write_note(old, kind == 'ban' and most or taken + most)
  end
  return #old
end

-- If the ACL forbids one of these, fail now. Later on, use would be lost, or added again by each
-- new attempt.
redis.call('DEL', absent)
redis.call('PTTL', absent)
redis.call('SET', absent, '', 'XX')
if kind == 'ban' then
  redis.call('RL.RESET', absent)
end

local old = {}
for index = 1, #KEYS - 3 do
  local key, lifetime = KEYS[index + 3], tonumber(snapshot[2 * index])
  if lifetime == -2 then
    redis.call('DEL', key)
  elseif lifetime then
    set(key, snapshot[2 * index + 1], lifetime)
  end
  if redis.call('EXISTS', key) == 1 then
    old[#old + 1] = key
  end
end
if #old == 0 then
  return 0
end

local reply = take(old)
if way == 'import' then
  redis.call('DEL', unpack(old))
elseif way == 'move' and type(reply) == 'number' then
  redis.call('DEL', note, unpack(old))
end
return reply
