-- Lists one volume in place of several, if those are still the ones listed.
-- ARGV: the first batch and the last, the volume's description; then the names of those it replaces.
local listed = call('ZRANGEBYSCORE', HERE .. 'log:volumes', ARGV[2], ARGV[3])
if #listed ~= #ARGV - 4 then return 0 end
for at, volume in ipairs(listed) do
  if cjson.decode(volume).name ~= ARGV[at + 4] then return 0 end
end
call('ZREM', HERE .. 'log:volumes', unpack(listed))
call('ZADD', HERE .. 'log:volumes', ARGV[3], ARGV[4])
return 1
