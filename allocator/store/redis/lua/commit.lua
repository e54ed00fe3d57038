-- Lists a volume of the archive and trims its batches from the stream, unless another node did so first.
-- The trim comes first: a full Redis allows it, and then lets the script finish.
-- ARGV: the last batch archived before, the volume's last batch, their bytes, the volume's description, and
-- the archive's id, which the first volume fixes.
if held_still() then return redis.error_reply(STILL) end
local state = HERE .. 'log:state'
if (call('HGET', state, 'archived') or '0') ~= ARGV[2] then return 0 end
if (call('HGET', state, 'archive') or ARGV[6]) ~= ARGV[6] then return 0 end
call('XTRIM', HERE .. 'log', 'MINID', ARGV[3] .. '-1')
call('HSET', state, 'archived', ARGV[3], 'archive', ARGV[6])
call('HINCRBY', state, 'bytes', '-' .. ARGV[4])
call('ZADD', HERE .. 'log:volumes', ARGV[3], ARGV[5])
return 1
