-- Does what `Usage::debit` in src/fleet/usage.rs does, which also explains it. A test holds the two equal.
-- ARGV: the usage last seen, then calls, period, burst, slice, least, most, wait, lease, slack and pause,
-- then the changes as pairs. `now` is the server's time in microseconds.
local numbers = {}
for place = 2, #ARGV do numbers[place - 1] = tonumber(ARGV[place]) end
local calls, period, burst, slice, least, most, wait, lease, slack, pause = unpack(numbers, 1, 10)
local per_micro = calls / period

local function read(bytes)
  local usage = { created = 0, keep_until = 0, paused_until = 0, owed = 0, entries = {} }
  if bytes then
    local owed, owed_at
    usage.created, usage.keep_until, usage.paused_until, owed, owed_at = struct.unpack('<ddddd', bytes)
    usage.owed = math.max(owed - math.max(now - owed_at, 0) * per_micro, 0)
    for place = 41, #bytes, 16 do
      usage.entries[#usage.entries + 1] = { struct.unpack('<dd', bytes, place) }
    end
  end
  return usage
end

local usage = read(redis.call('GET', KEYS[1]))
local entries = usage.entries

-- From the end, where nearly all changes are.
local function entry(back_at)
  local place = #entries
  while place > 0 and entries[place][1] > back_at do place = place - 1 end
  if place == 0 or entries[place][1] < back_at then
    place = place + 1
    table.insert(entries, place, { back_at, 0 })
  end
  return entries[place]
end

local function change(back_at, units)
  if back_at == 0 then
    usage.owed = math.max(usage.owed + units, 0)
  else
    local found = entry(back_at)
    found[2] = math.max(found[2] + units, 0)
  end
end

if usage.created ~= struct.unpack('<d', ARGV[1]) then
  local seen = read(ARGV[1])
  usage.paused_until = math.max(usage.paused_until, seen.paused_until)
  usage.owed = math.max(usage.owed, seen.owed)
  for _, restored in ipairs(seen.entries) do
    local found = entry(restored[1])
    found[2] = math.max(found[2], restored[2])
  end
end
for place = 11, #numbers, 2 do
  if numbers[place] ~= 1 then
    change(numbers[place], numbers[place + 1])
  elseif usage.owed <= burst then
    change(0, numbers[place + 1])
  end
end

local live, used = {}, 0
for _, each in ipairs(entries) do
  if each[1] > now and each[2] > 0 then live[#live + 1], used = each, used + each[2] end
end
entries = live
if pause > 0 then usage.paused_until = math.max(usage.paused_until, now + pause) end

local from = math.max(now, usage.paused_until)
if burst > 0 then
  from = math.max(from, now + math.ceil((usage.owed + least - burst) / per_micro))
else
  for _, each in ipairs(entries) do
    if used + least <= calls and each[1] > from then break end
    used, from = used - each[2], math.max(from, each[1])
  end
end

local units = 0
if most > 0 and from <= now + wait then
  local last = math.max(from + slack, now + lease)
  if burst > 0 then
    local owed = math.max(usage.owed, (last - now) * per_micro)
    units = math.max(math.min(math.floor(burst + (from - now) * per_micro - owed), most), least)
    usage.owed = owed + units
  else
    units = math.min(math.max(calls - used, 0), most)
    local back_at = last + period + slice - 1
    change(back_at - math.fmod(back_at, slice), units)
  end
end

while #entries > 256 do
  local first = table.remove(entries, 1)
  entries[1][2] = entries[1][2] + first[2]
end
local earned_at = now + math.floor(usage.owed / per_micro) + 1
local keep_until = math.max(usage.keep_until, usage.paused_until, earned_at, #entries > 0 and entries[#entries][1] or 0)
local created = usage.created > 0 and usage.created or now

local parts = { struct.pack('<ddddd', created, keep_until, usage.paused_until, usage.owed, now) }
for place, each in ipairs(entries) do parts[place + 1] = struct.pack('<dd', each[1], each[2]) end
local bytes = table.concat(parts)
if keep_until > now + 1 then redis.call('SET', KEYS[1], bytes, 'PX', math.ceil((keep_until - now) / 1000)) end
return { now, units, from, bytes }
