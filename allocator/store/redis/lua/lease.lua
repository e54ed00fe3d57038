-- Takes or extends a lease, and returns whether the caller holds it. ARGV: name, holder, milliseconds.
local key = HERE .. ARGV[2]
if (call('GET', key) or ARGV[3]) ~= ARGV[3] then return 0 end
despite_full()
call('SET', key, ARGV[3], 'PX', ARGV[4])
return 1
