-- Returns the pulse, or 0 where the archive is only read. If the catalog is not as the caller last saw it, its
-- token, its revision, the ledger's era and every experiment's token follow. Tokens are random: after a
-- failover a revision can come round twice.
local pulse, read_only = unpack(call('HMGET', HERE .. 'log:state', 'pulse', 'read_only'))
pulse = not read_only and pulse or 0
local token, revision, era = unpack(call('HMGET', HERE .. 'catalog', 'token', 'revision', 'era'))
if (token or 'empty') == ARGV[2] then return {pulse} end
return {pulse, token or 'empty', revision or 0, era or '', call('HGETALL', HERE .. 'tokens')}
