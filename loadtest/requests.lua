-- For wrk. Arguments: a whole request, in which @@@@@@@@@@@@ stands for a user's number; the first number; how
-- many users there are before they repeat (0 for never); and each connection's mean pause, in milliseconds.
local before, after, first, users
local sent = 0

function init(arguments)
  before, after = arguments[1]:match("^(.-)@@@@@@@@@@@@(.*)$")
  first, users = tonumber(arguments[2]), tonumber(arguments[3])
  local pause = tonumber(arguments[4])
  if pause > 0 then
    -- wrk waits whole milliseconds only.
    delay = function() return math.floor(pause + math.random()) end
  end
end

function request()
  sent = sent + 1
  return before .. string.format("%012d", first + (users > 0 and sent % users or sent)) .. after
end

function done(summary, latency)
  local errors = summary.errors
  io.write(string.format("RESULT %d %d %d %d %d\n", summary.requests, summary.duration,
    errors.connect + errors.read + errors.write + errors.status + errors.timeout,
    latency:percentile(50), latency:percentile(99)))
end
