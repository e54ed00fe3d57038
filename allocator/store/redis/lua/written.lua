-- Notes a cut's volume, unless another was written first or Redis has lost the cut, and with it the batches
-- that were read. ARGV: the cut, its last batch, and the volume's description.
if call('ZRANGEBYSCORE', HERE .. 'log:cuts', ARGV[3], ARGV[3])[1] ~= ARGV[2] then return 0 end
despite_full()
return call('HSETNX', HERE .. 'log:written', ARGV[2], ARGV[4])
