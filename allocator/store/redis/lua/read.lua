-- Returns what follows a batch: some of the archive's volumes, or else some of the stream's entries.
-- ARGV: that batch, the last that is wanted, and about how many bytes of entries.
local volumes = call('ZRANGEBYSCORE', HERE .. 'log:volumes', '(' .. ARGV[2], '+inf', 'LIMIT', 0, 1000)
local entries, bytes, after = {}, 0, ARGV[2] .. '-0'
while #volumes == 0 and bytes < tonumber(ARGV[4]) and #entries < 500 do
  local found = call('XRANGE', HERE .. 'log', '(' .. after, ARGV[3] .. '-0', 'COUNT', 2)
  if #found == 0 then break end
  for _, entry in ipairs(found) do
    local field, batch, _, origin = unpack(entry[2])
    entries[#entries + 1] = {entry[1], field, batch, origin or ''}
    after, bytes = entry[1], bytes + #batch
  end
end
return {volumes, entries}
