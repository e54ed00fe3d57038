-- Appends a stretch of one journal to the log and moves that journal's offset, so a replay adds nothing.
-- Returns 'appended', 'full', or 'misplaced' if the offset is not the stretch's start; and the offset.
-- ARGV: segment ('' for none), start, end, the stream's limit and a volume's size in bytes, how many events
-- there are, their tallies, a JSON array of notes on refused ones; then each batch's field and the batch.
if not log_is_open() then return redis.error_reply('UPGRADING') end
local segment, start, finish, FIRST_BATCH = ARGV[2], ARGV[3], ARGV[4], 10
if segment ~= '' and offset_of(segment) ~= start then return {'misplaced', tonumber(offset_of(segment))} end
if ARGV[FIRST_BATCH] and tonumber(call('HGET', LOG_STATE, 'bytes') or 0) > tonumber(ARGV[5]) then
  return {'full', tonumber(start)}
end

append_stretch(FIRST_BATCH, segment, start, finish)
cut(tonumber(ARGV[6]))
if ARGV[7] ~= '0' then call('HINCRBY', LOG_STATE, 'events', ARGV[7]) end
tally(ARGV[8])
local notes = cjson.decode(ARGV[9])
if #notes > 0 then
  call('LPUSH', HERE .. 'inbox:refused', unpack(notes))
  call('LTRIM', HERE .. 'inbox:refused', 0, 99)
end
return {'appended', tonumber(finish)}
