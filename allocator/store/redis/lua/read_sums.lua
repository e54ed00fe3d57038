-- For each name of sums, returns this route's stamp, and the fields and pages of some shards, each joined.
-- A lone Redis writes only the first shard's sums, but holds others' if its data came from a Cluster.
-- ARGV: the shards as bytes (none, for stamps alone), names.
local shards, replies = {string.byte(ARGV[2], 1, -1)}, {}
for at = 3, #ARGV do
  local fields, pages = {}, {}
  for _, shard in ipairs(shards) do
    local entries = call('HGETALL', PREFIXES[shard + 1] .. ARGV[at])
    for entry = 1, #entries, 2 do
      if entries[entry] ~= 'stamp' then
        local page = entries[entry + 1]
        fields[#fields + 1] = entries[entry] .. string.char(#page / 8)
        pages[#pages + 1] = page
      end
    end
  end
  local stamp = tonumber(call('HGET', HERE .. ARGV[at], 'stamp') or 0)
  replies[at - 2] = {stamp, table.concat(fields), table.concat(pages)}
end
return replies
