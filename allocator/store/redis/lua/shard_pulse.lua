-- Moves a shard's pulse on and returns it, unless it is below the copy that the first shard keeps. ARGV: that copy.
if tonumber(call('GET', HERE .. 'pulse') or 0) < tonumber(ARGV[2]) then return false end
return call('INCRBY', HERE .. 'pulse', 1)
