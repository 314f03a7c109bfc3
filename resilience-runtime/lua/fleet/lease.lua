-- Does what `Leases::lease` in src/fleet/leases.rs does. The key is a hash from each holder to its holding.
-- ARGV: the limit and the lease in microseconds, then holder, least, most and wanted for each claim.
local limit, lease = tonumber(ARGV[1]), tonumber(ARGV[2])
local stored, holdings, held, gone = redis.call('HGETALL', KEYS[1]), {}, 0, {}
for place = 1, #stored, 2 do
  local units, wanted, ends = struct.unpack('<ddd', stored[place + 1])
  if ends > now then
    holdings[stored[place]], held = { units, wanted }, held + units
  else
    gone[stored[place]] = true
  end
end

for place = 3, #ARGV, 4 do
  local holder, least, most, wanted = ARGV[place], tonumber(ARGV[place + 1]), tonumber(ARGV[place + 2]), tonumber(ARGV[place + 3])
  local others = held - (holdings[holder] and holdings[holder][1] or 0)
  local units = math.max(math.min(most, limit - others), least)
  held = others + units
  if units + wanted > 0 then
    holdings[holder], gone[holder] = { units, wanted }, nil
    redis.call('HSET', KEYS[1], holder, struct.pack('<ddd', units, wanted, now + lease))
    redis.call('PEXPIRE', KEYS[1], math.ceil(lease / 1000))
  else
    holdings[holder], gone[holder] = nil, true
  end
end

-- Last, and only what is there: while a slot migrates, a script cannot touch a key again once it has emptied it.
for place = 1, #stored, 2 do
  if gone[stored[place]] then redis.call('HDEL', KEYS[1], stored[place]) end
end

local reply = {}
for holder, holding in pairs(holdings) do reply[#reply + 1] = { holder, holding[1], holding[2] } end
return { now, reply }
