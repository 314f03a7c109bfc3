-- Goes before the scripts on records. Where they use an index, KEYS[1] has the listed ids in order,
-- and KEYS[2] has them by expiry.
local time = redis.call('TIME')
local now = time[1] * 1000 + math.floor(time[2] / 1000)

local function digits(number)
    return string.format('%.0f', number)
end

local function entry(key)
    local fields = redis.call('HMGET', key, 'version', 'value', 'written_at', 'listed')
    return fields[1] and { fields[1], fields[2], fields[3], now, fields[4] }
end

-- This deletes an index that it empties. While a slot migrates, a script fails midway if it then
-- touches the missing key, so nothing may use the index after this.
local function unlist(...)
    redis.call('ZREM', KEYS[1], ...)
    redis.call('ZREM', KEYS[2], ...)
end

-- Redis expires the records, but not their ids in the index.
local function unlist_expired(limit)
    local ids = redis.call('ZRANGEBYSCORE', KEYS[2], '-inf', '(' .. digits(now), 'LIMIT', 0, limit)
    if #ids > 0 then
        unlist(unpack(ids))
    end
    return #ids
end
