-- ARGV: the record that is expected, the new one, and the milliseconds to keep it. An absent record is empty.
local record = redis.call('GET', KEYS[1]) or ''
if record == ARGV[1] and record ~= ARGV[2] then
  record = ARGV[2]
  redis.call('SET', KEYS[1], record, 'PX', ARGV[3])
end
return { now, record }
