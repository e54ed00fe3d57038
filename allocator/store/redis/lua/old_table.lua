-- Returns the next cursor (-1 at the end), and some of a table's digests and values, joined. The cursor is
-- 16 times a bucket, plus a shard.
-- ARGV: the table, the cursor, and the step from one of this route's shards to the next.
local shard, bucket = ARGV[3] % 16, math.floor(ARGV[3] / 16)
local chunks, count = {}, 0
while shard < 16 and count < 4000 do
  local part = open_shard(PREFIXES[shard + 1] .. ARGV[2], '0')
  if bucket < part.size or bucket % part.size < part.split then
    local entries = call('HGETALL', part.name .. bucket)
    chunks[#chunks + 1], count = table.concat(entries), count + #entries
  end
  bucket = bucket + 1
  if bucket == part.size * FANOUT then shard, bucket = shard + ARGV[4], 0 end
end
return {shard < 16 and 16 * bucket + shard or -1, table.concat(chunks)}
