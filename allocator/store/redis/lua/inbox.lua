-- The inbox holds batches of events until they are counted. `fresh` and `parked` order their ids by the
-- time up to which enrolments must be in the ledger first. An id ends with its number of events.
local BATCHES, CLAIMS, STATE = HERE .. 'inbox:batches', HERE .. 'inbox:claims', HERE .. 'inbox:state'

local function events_in(id)
  return tonumber(string.match(id, '%d+$'))
end

local function store(queue, id, due, batch)
  if call('HSETNX', BATCHES, id, batch) == 0 then return end
  call('ZADD', HERE .. 'inbox:' .. queue, due, id)
  call('HINCRBY', STATE, queue, events_in(id))
  call('HINCRBY', STATE, 'bytes', #batch)
end

-- Counts outcomes by the hour, and keeps a day of them.
local function tally(counts)
  local key = HERE .. 'inbox:tally:' .. math.floor(clock() / 3600000)
  for outcome, count in pairs(cjson.decode(counts)) do
    if count > 0 then call('HINCRBY', key, outcome, count) end
  end
  call('EXPIRE', key, 90000)
end

