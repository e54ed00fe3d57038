-- Lists the oldest cut's volume and trims its batches from the stream, unless another node did so first.
-- The trim comes first: a full Redis allows it, and then lets the script finish.
-- ARGV: the cut, its last batch, its bytes, and the volume's name.
local volume = call('HGET', HERE .. 'log:written', ARGV[2])
if call('ZRANGE', HERE .. 'log:cuts', 0, 0)[1] ~= ARGV[2] then return 0 end
if not volume or cjson.decode(volume).name ~= ARGV[5] then return 0 end
call('XTRIM', HERE .. 'log', 'MINID', ARGV[3] .. '-1')
call('HSET', LOG_STATE, 'archived', ARGV[3])
call('HINCRBY', LOG_STATE, 'bytes', whole(0 - ARGV[4]))
call('HINCRBY', LOG_STATE, 'cut_bytes', whole(0 - ARGV[4]))
call('ZADD', HERE .. 'log:volumes', ARGV[3], volume)
call('ZREM', HERE .. 'log:cuts', ARGV[2])
call('HDEL', HERE .. 'log:written', ARGV[2])
return 1
