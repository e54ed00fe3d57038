-- Ends a refill of the ledger, unless another has been called for since. ARGV: generation, the refill's token.
if call('HGET', HERE .. 'refills', ARGV[2]) ~= ARGV[3] then return 0 end
return call('HDEL', HERE .. 'refills', ARGV[2])
