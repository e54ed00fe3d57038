-- Moves the pulse on, and returns it. The archive keeps a copy, so a Redis whose own is lower has gone back in
-- time, and gets nothing. ARGV: the archive's copy, and the archive's id.
local state = HERE .. 'log:state'
local pulse = tonumber(call('HGET', state, 'pulse') or 0)
if pulse < tonumber(ARGV[2]) then return false end
pulse = whole(math.max(clock(), pulse + 1))
despite_full()
call('HSET', state, 'pulse', pulse, 'archive', ARGV[3])
call('HDEL', state, 'read_only')
return pulse
