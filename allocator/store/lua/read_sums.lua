-- For each name of sums, returns the stamps of its hashes added up, and with ARGV[3] set their fields and
-- pages too, each joined. ARGV: this route's shards as bytes, '1' or '', names.
local shards, replies = {string.byte(ARGV[2], 1, -1)}, {}
for at = 4, #ARGV do
  local stamp, fields, pages = 0, {}, {}
  for _, shard in ipairs(shards) do
    local key = PREFIXES[shard + 1] .. ARGV[at]
    local changes = call('HGET', key, 'stamp')
    if changes then
      stamp = stamp + changes
      local entries = ARGV[3] == '1' and call('HGETALL', key) or {}
      for entry = 1, #entries, 2 do
        if entries[entry] ~= 'stamp' then
          local page = entries[entry + 1]
          fields[#fields + 1] = entries[entry] .. string.char(#page / 8)
          pages[#pages + 1] = page
        end
      end
    end
  end
  replies[at - 3] = {stamp, table.concat(fields), table.concat(pages)}
end
return replies
