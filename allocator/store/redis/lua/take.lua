-- Lends out batches that are due, as id and batch in turn. One that is not finished in time is lent again.
-- ARGV: queue, the time up to which enrolments are in, about how many events, the loan in milliseconds.
local now, taken, events = clock(), {}, 0
for _, id in ipairs(call('ZRANGEBYSCORE', HERE .. 'inbox:' .. ARGV[2], '-inf', ARGV[3], 'LIMIT', 0, 2000)) do
  if events >= tonumber(ARGV[4]) then break end
  if tonumber(call('HGET', CLAIMS, id) or 0) < now then
    call('HSET', CLAIMS, id, whole(now + ARGV[5]))
    taken[#taken + 1] = id
    taken[#taken + 1] = call('HGET', BATCHES, id)
    events = events + events_in(id)
  end
end
return taken
