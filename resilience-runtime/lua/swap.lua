local id, expected, version, value, keep, listed = unpack(ARGV)
local current = redis.call('HGET', KEYS[3], 'version')
if (current or '') ~= expected then
    return { 'conflict', now, entry(KEYS[3]) }
end

-- Out of memory, Redis refuses a script's first write if that can grow, and no later one. So a
-- removal of nothing comes first for a record that exists, and only a new one can be refused.
if current then
    redis.call('ZREM', KEYS[1], '')
end
local written = redis.pcall('HSET', KEYS[3], 'version', version, 'value', value, 'written_at', digits(now), 'listed', listed)
if type(written) == 'table' then
    return string.find(written.err, 'OOM', 1, true) and { 'full', now, false } or written
end

local expires_at = digits(now + keep)
redis.call('PEXPIREAT', KEYS[3], expires_at)
if listed == '1' then
    redis.call('ZADD', KEYS[1], 0, id)
    redis.call('ZADD', KEYS[2], expires_at, id)
    -- More than a write adds, so that the index shrinks with no task to tend it.
    unlist_expired(16)
elseif current then
    unlist(id)
end
return { 'written', now, false }
