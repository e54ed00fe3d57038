-- Moves a shard's heartbeat on and returns it, unless it is below the copy that the first shard keeps. ARGV: that copy.
if tonumber(call('GET', HERE .. 'heartbeat') or 0) < tonumber(ARGV[2]) then return false end
return call('INCRBY', HERE .. 'heartbeat', 1)
