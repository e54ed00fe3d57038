-- Takes or extends a lease, and returns whether the caller holds it. ARGV: name, holder, milliseconds.
local key = HERE .. 'lease:' .. ARGV[2]
if (call('GET', key) or ARGV[3]) ~= ARGV[3] then return 0 end
-- Extending by expiry alone works on a full Redis, where the archiver is what frees memory.
if call('PEXPIRE', key, ARGV[4]) == 0 then call('SET', key, ARGV[3], 'PX', ARGV[4]) end
return 1
