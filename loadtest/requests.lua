-- For wrk. Arguments: the first user's number; how many users there are before they repeat (0 for never); each
-- connection's mean pause, in milliseconds; and then whole requests, of which one is picked at random each time.
-- In those, every @@@@@@@@@@@@ stands for the user's number.
local USER = "@@@@@@@@@@@@"
local first, users
local templates = {}
local sent = 0

function init(arguments)
  first, users = tonumber(arguments[1]), tonumber(arguments[2])
  local pause = tonumber(arguments[3])
  if pause > 0 then
    -- wrk waits whole milliseconds only.
    delay = function() return math.floor(pause + math.random()) end
  end
  for at = 4, #arguments do
    local pieces = {}
    for piece in (arguments[at] .. USER):gmatch("(.-)" .. USER) do table.insert(pieces, piece) end
    table.insert(templates, pieces)
  end
end

function request()
  sent = sent + 1
  local user = string.format("%012d", first + (users > 0 and sent % users or sent))
  return table.concat(templates[math.random(#templates)], user)
end

function done(summary, latency)
  local errors = summary.errors
  io.write(string.format("RESULT %d %d %d %d %d\n", summary.requests, summary.duration,
    errors.connect + errors.read + errors.write + errors.status + errors.timeout,
    latency:percentile(50), latency:percentile(99)))
end
