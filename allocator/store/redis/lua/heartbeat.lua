-- Moves the heartbeat on, and returns it. The archive keeps a copy, so a Redis whose own is lower has gone back in
-- time, and gets nothing. ARGV: the archive's copy, and the archive's id.
local state = HERE .. 'log:state'
local heartbeat = tonumber(call('HGET', state, 'heartbeat') or 0)
if heartbeat < tonumber(ARGV[2]) then return false end
heartbeat = whole(math.max(clock(), heartbeat + 1))
despite_full()
call('HSET', state, 'heartbeat', heartbeat, 'archive', ARGV[3])
call('HDEL', state, 'read_only')
return heartbeat
