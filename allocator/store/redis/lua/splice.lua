-- One step of joining the stream onto an archive that has more of the log than Redis knew. Some entries are in
-- the archive already, and the others have numbers that it may have given to other batches. So each is dropped,
-- or appended again under a new number. Returns 1 until all have been. `log:archived_segments` names the
-- segments whose offsets have been set to where the archive leaves off.
-- ARGV: a volume's size in bytes, and an empty batch of definitions.
local STEP = {'splice:boundary', 'splice:archived', 'splice:has_upgrade'}
local boundary, archived, has_upgrade = unpack(call('HMGET', LOG_STATE, unpack(STEP)))
local upgraded = call('HGET', LOG_STATE, 'upgraded')

local function is_wanted(number, field, segment, start)
  -- A Redis from before an upgrade may have been upgraded a second time.
  if field == 'carried' and has_upgrade then return false end
  -- A batch in format 1 has no origin.
  if not segment then return tonumber(number) > tonumber(archived) end
  -- A journal that was drained again may have been divided differently. Whatever does not begin just where the
  -- archive leaves off is dropped, and the journal drained from there.
  return not call('HGET', HERE .. 'log:archived_segments', segment) or offset_of(segment) == start
end

local bytes = 0
for _ = 1, 200 do
  local entry = call('XRANGE', HERE .. 'log', '-', boundary .. '-0', 'COUNT', 1)[1]
  if not entry then
    -- The log must end in a batch that can be read, whatever numbers were passed over.
    local last = append('definitions', ARGV[3])
    call('HSET', LOG_STATE, 'archived', archived, 'tallied', whole(last))
    call('HDEL', LOG_STATE, unpack(STEP))
    call('UNLINK', HERE .. 'log:archived_segments')
    return 0
  end
  local number, field, batch, _, origin = entry[1]:match('%d+'), unpack(entry[2])
  local segment, start, finish = (origin or ''):match('(%S+) (%d+) (%d+)')
  call('XTRIM', HERE .. 'log', 'MINID', number .. '-1')
  if is_wanted(number, field, segment, start) then
    local renumbered = append(field, batch, segment and origin)
    if number == upgraded and not has_upgrade then call('HSET', LOG_STATE, 'upgraded', whole(renumbered)) end
    if call('HGET', HERE .. 'log:archived_segments', segment or '') then
      call('HSET', HERE .. 'offsets', segment, finish)
    end
    -- The batches of one stretch stay in one volume.
    if not segment or start ~= finish then cut(tonumber(ARGV[2])) end
  end
  bytes = bytes + #batch
  if bytes > 1000000 then break end
end
return 1
