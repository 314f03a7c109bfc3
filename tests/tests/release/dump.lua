-- Every key of a Redis database, as the commands that `load.rs` reads.
local function time(number) return string.format('@%.0f', number) end
local function bytes(text) return '%' .. text:gsub('.', function(byte) return string.format('%02x', byte:byte()) end) end
local forms = { version = bytes, value = bytes, written_at = time }

local lines, keys = {}, redis.call('KEYS', '*')
local function add(...) lines[#lines + 1] = table.concat({ ... }, ' ') end
table.sort(keys)
for _, key in ipairs(keys) do
    local kind = redis.call('TYPE', key).ok
    if kind == 'hash' then
        local fields = redis.call('HGETALL', key)
        for i = 2, #fields, 2 do fields[i] = (forms[fields[i - 1]] or tostring)(fields[i]) end
        add('HSET', key, unpack(fields))
    elseif kind == 'zset' then
        local members = redis.call('ZRANGE', key, 0, -1, 'WITHSCORES')
        for i = 2, #members, 2 do add('ZADD', key, members[i] == '0' and 0 or time(members[i]), members[i - 1]) end
    else
        add('SET', key, redis.call('GET', key))
    end
    local expires_at = redis.call('PEXPIRETIME', key)
    if expires_at > 0 then add('PEXPIREAT', key, time(expires_at)) end
end
return lines
