-- Appends a stretch of one journal to the log and moves that journal's offset, so a replay adds nothing.
-- Returns 'appended', 'full', or 'misplaced' if the offset is not the stretch's start; and the offset.
-- ARGV: segment ('' for none), start, end, the stream's limit in bytes, how many events there are, their
-- tallies, a JSON array of notes on refused ones, the batches' field; then the batches.
if not log_is_open() then return redis.error_reply('UPGRADING') end
local segment, FIRST_BATCH = ARGV[2], 10
if segment ~= '' then
  local offset = call('HGET', HERE .. 'offsets', segment) or '0'
  if offset ~= ARGV[3] then return {'misplaced', tonumber(offset)} end
end
if ARGV[FIRST_BATCH] and tonumber(call('HGET', LOG_STATE, 'bytes') or 0) > tonumber(ARGV[5]) then
  return {'full', tonumber(ARGV[3])}
end

if segment ~= '' then call('HSET', HERE .. 'offsets', segment, ARGV[4]) end
for at = FIRST_BATCH, #ARGV do append(ARGV[9], ARGV[at]) end
if ARGV[6] ~= '0' then call('HINCRBY', LOG_STATE, 'events', ARGV[6]) end
tally(ARGV[7])
local notes = cjson.decode(ARGV[8])
if #notes > 0 then
  call('LPUSH', HERE .. 'inbox:refused', unpack(notes))
  call('LTRIM', HERE .. 'inbox:refused', 0, 99)
end
return {'appended', tonumber(ARGV[4])}
