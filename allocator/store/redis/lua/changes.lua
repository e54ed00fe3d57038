-- Returns nothing if the catalog is as the caller last saw it, else its token, its revision and every
-- experiment's token. Tokens are random: after a failover a revision can come round twice.
local token, revision = unpack(call('HMGET', HERE .. 'catalog', 'token', 'revision'))
if (token or 'empty') == ARGV[2] then return false end
return {token or 'empty', revision or 0, call('HGETALL', HERE .. 'tokens')}
