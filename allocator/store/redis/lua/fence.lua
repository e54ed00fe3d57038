-- Gives this route an interim id, which shuts every other process out, unless its id has changed since it
-- was read or somebody is still at work under it.
-- ARGV: unused, the id that was read or '', the interim id, the lease's key, and its milliseconds.
if (redis.call('GET', KEYS[1]) or '') ~= ARGV[2] or redis.call('EXISTS', ARGV[4]) == 1 then return 0 end
redis.call('SET', ARGV[4], 'held', 'PX', ARGV[5])
redis.call('SET', KEYS[1], ARGV[3])
return 1
