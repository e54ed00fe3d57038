-- Counts what became of events by the hour, and keeps a day of it. `counts` is a JSON object.
local function tally(counts)
  local key, counted = HERE .. 'inbox:tally:' .. math.floor(clock() / 3600000), false
  for outcome, count in pairs(cjson.decode(counts)) do
    if count > 0 then counted = call('HINCRBY', key, outcome, count) end
  end
  if counted then call('EXPIRE', key, 90000) end
end

