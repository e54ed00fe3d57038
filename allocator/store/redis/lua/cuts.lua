-- Cuts the log if its uncut batches have waited long enough. Returns the oldest cuts, each followed by the
-- description of its volume if that has been written. ARGV: how long a batch may wait, in milliseconds;
-- -1 cuts nothing.
local since, urgent = unpack(call('HMGET', LOG_STATE, 'since', 'urgent'))
local longest_wait = urgent and math.min(tonumber(ARGV[2]), 1000) or tonumber(ARGV[2])
if ARGV[2] ~= '-1' and clock() - tonumber(since or 0) >= longest_wait then cut(0) end
local found = {}
for _, described in ipairs(call('ZRANGE', HERE .. 'log:cuts', 0, 63)) do
  found[#found + 1] = described
  found[#found + 1] = call('HGET', HERE .. 'log:written', described)
end
return found
