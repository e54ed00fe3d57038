-- Drops counted batches, and parks those of their events that may yet find an enrolment.
-- ARGV: queue, tallies, the parked batch's id ('' for none), when it is due, the batch; then the ids.
local queue, dropped = ARGV[2], 0
for at = 7, #ARGV do
  local id = ARGV[at]
  if call('ZREM', HERE .. 'inbox:' .. queue, id) == 1 then
    call('HINCRBY', STATE, queue, -events_in(id))
    call('HINCRBY', STATE, 'bytes', -call('HSTRLEN', BATCHES, id))
    call('HDEL', BATCHES, id)
    call('HDEL', CLAIMS, id)
    dropped = dropped + 1
  end
end
if dropped > 0 then
  if ARGV[4] ~= '' then store('parked', ARGV[4], ARGV[5], ARGV[6]) end
  tally(ARGV[3])
end
return dropped
