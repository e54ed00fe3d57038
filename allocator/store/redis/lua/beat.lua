-- Records a member's value with Redis's own time, so that silence is judged by one clock.
-- ARGV: roll, member, value.
return call('HSET', HERE .. ARGV[2], ARGV[3], ARGV[4] .. ' ' .. whole(clock()))
