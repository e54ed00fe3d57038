-- One step of joining the stream onto an archive that has more of the log than Redis knew. Some entries are in
-- the archive already, and the others have numbers that it may have given to other batches. So each is dropped,
-- or appended again under a new number. Returns 1 until all have been. `log:adopted` has the offset that each
-- journal had reached in those volumes. ARGV: a volume's size in bytes, and an empty batch of definitions.
local boundary, adopted, cut_at, has_upgrade, upgraded = unpack(call('HMGET', LOG_STATE,
  'splice:boundary', 'splice:adopted', 'splice:cut_at', 'splice:has_upgrade', 'upgraded'))

local function is_archived(number, field, time, segment, start)
  -- A Redis from before an upgrade may have been upgraded a second time.
  if field == 'carried' and has_upgrade == '1' then return true end
  if number <= tonumber(adopted) and time <= tonumber(cut_at) then return true end
  -- A journal that was drained again may have been divided differently. Whatever does not begin just where the
  -- archive ends is drained once more.
  return segment and call('HGET', HERE .. 'log:adopted', segment) and offset_of(segment) ~= start
end

local bytes = 0
for _ = 1, 200 do
  local entry = call('XRANGE', HERE .. 'log', '-', boundary .. '-0', 'COUNT', 1)[1]
  if not entry then
    -- The log must end in a batch that can be read, whatever numbers were passed over.
    append('definitions', ARGV[3])
    call('HSET', LOG_STATE, 'archived', adopted, 'tallied', call('HGET', LOG_STATE, 'last'))
    call('HDEL', LOG_STATE, 'splice:boundary', 'splice:adopted', 'splice:cut_at', 'splice:has_upgrade')
    call('UNLINK', HERE .. 'log:adopted')
    return 0
  end
  local number, field, batch, origin = entry[1]:match('%d+'), entry[2][1], entry[2][2], entry[2][4] or '0'
  local time, place = origin:match('^(%d+)(.*)')
  local segment, start, finish = place:match(' (%S+) (%d+) (%d+)')
  call('XTRIM', HERE .. 'log', 'MINID', number .. '-1')
  if not is_archived(tonumber(number), field, tonumber(time), segment, start) then
    local renumbered = append(field, batch, place)
    if number == upgraded and tonumber(number) > tonumber(adopted) then
      call('HSET', LOG_STATE, 'upgraded', whole(renumbered))
    end
    if segment and offset_of(segment) == start then call('HSET', HERE .. 'offsets', segment, finish) end
    if not segment or start ~= finish then cut(tonumber(ARGV[2])) end
  end
  bytes = bytes + #batch
  if bytes > 1000000 then break end
end
return 1
