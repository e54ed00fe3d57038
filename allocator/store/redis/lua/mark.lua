-- Notes that a counter's cache is about to read the log up to its present end, and returns that end and how
-- many events it has had. A Redis that goes back in time loses the note together with the batches, whose
-- numbers it then gives to others: if the note is behind what the cache has read, nothing is returned.
-- ARGV: the cache's id, and the last batch that it has read.
local marked = call('HGET', HERE .. 'counter:marks', ARGV[2]) or '0'
if tonumber(marked) < tonumber(ARGV[3]) then return false end
local last, events = unpack(call('HMGET', HERE .. 'log:state', 'last', 'events'))
if (last or '0') ~= marked then call('HSET', HERE .. 'counter:marks', ARGV[2], last) end
return {tonumber(last or 0), tonumber(events or 0)}
