-- Returns the next cursor (0 at the end), the stride, and some of one shard's values of a table, joined.
-- The stride is the table's size when the scan began. Each step reads one bucket of that size together
-- with all that have split from it, so a table that grows meanwhile gives no value twice.
-- ARGV: the table with its shard's prefix, cursor, stride (0 at first).
local part = open_shard(ARGV[2], '0')
local cursor, stride = tonumber(ARGV[3]), tonumber(ARGV[4])
if stride == 0 then stride = part.size end
local chunks, count = {}, 0
while cursor < stride and count < 2000 do
  for bucket = cursor, part.size * FANOUT - 1, stride do
    if bucket < part.size or bucket % part.size < part.split then
      local values = call('HVALS', part.name .. bucket)
      chunks[#chunks + 1], count = table.concat(values), count + #values
    end
  end
  cursor = cursor + 1
end
return {cursor % stride, stride, table.concat(chunks)}
