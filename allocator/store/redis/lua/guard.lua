-- KEYS[1] holds the store's id, and ARGV[1] is the one that the caller knows. If they differ, Redis has
-- lost its data, and going on would hand enrolled users a fresh draw. An id begins with its data's format.
local call = redis.call
local STAMPED = call('GET', KEYS[1])
local UPGRADING = STAMPED ~= ARGV[1]
if UPGRADING and STAMPED ~= '1' .. string.sub(ARGV[1], 2) then
  local interim = string.match(STAMPED or '', '~(%a+)') or ''
  return redis.error_reply((interim == 'recovering' and 'RECOVERING ' or 'STORELOST ') .. interim .. ' now')
end
local HERE = string.sub(KEYS[1], 1, -6)

local function clock()
  local time = call('TIME')
  return time[1] * 1000 + math.floor(time[2] / 1000)
end

-- Lua prints only 14 digits of a number.
local function whole(number)
  return string.format('%.0f', number)
end

-- A full Redis judges a script by its first write. Those that free memory begin with one that it allows.
local function despite_full()
  call('DEL', KEYS[2])
end

