-- Only the counter that holds the lease may publish, and only what it read from the log that Redis has now.
-- ARGV begins: the lease, its holder, the cache's id, and the last batch counted.
local marked = tonumber(call('HGET', HERE .. 'counter:marks', ARGV[4]) or 0)
if call('GET', HERE .. ARGV[2]) ~= ARGV[3] or marked < tonumber(ARGV[5]) then return 0 end

