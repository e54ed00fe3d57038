-- Returns what follows a batch: some of the archive's volumes, or else some of the stream's entries.
-- ARGV: that batch, the last that is wanted, and about how many bytes of entries.
local volumes = call('ZRANGEBYSCORE', HERE .. 'log:volumes', '(' .. ARGV[2], '+inf', 'LIMIT', 0, 1000)
local entries, bytes, after = {}, 0, ARGV[2] .. '-0'
while #volumes == 0 and bytes < tonumber(ARGV[4]) and #entries < 1500 do
  local found = call('XRANGE', HERE .. 'log', '(' .. after, ARGV[3] .. '-0', 'COUNT', 2)
  if #found == 0 then break end
  for _, entry in ipairs(found) do
    local length = #entries
    entries[length + 1], entries[length + 2], entries[length + 3] = entry[1], entry[2][1], entry[2][2]
    after, bytes = entry[1], bytes + #entry[2][2]
  end
end
return {volumes, entries}
