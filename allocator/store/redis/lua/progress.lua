-- Says how far the published sums have got, and adds the tallies of the events that led there.
-- ARGV goes on: the tallies, and the progress.
tally(ARGV[6])
call('HSET', HERE .. 'counter', 'progress', ARGV[7])
call('HSET', HERE .. 'log:state', 'tallied', ARGV[5])
call('HDEL', HERE .. 'counter', 'failure')
return 1
