-- Returns the heartbeat, or 0 where the archive is only read. If the catalog is not as the caller last saw it,
-- its token, its revision, the ledger's version and every experiment's token follow. Tokens are random: after a
-- failover a revision can come round twice.
local heartbeat, read_only = unpack(call('HMGET', HERE .. 'log:state', 'heartbeat', 'read_only'))
heartbeat = not read_only and heartbeat or 0
local token, revision, version = unpack(call('HMGET', HERE .. 'catalog', 'token', 'revision', 'ledger_version'))
if (token or 'empty') == ARGV[2] then return {heartbeat} end
return {heartbeat, token or 'empty', revision or 0, version or '', call('HGETALL', HERE .. 'tokens')}
