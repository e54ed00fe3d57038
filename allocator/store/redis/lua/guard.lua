-- KEYS[1] holds the store's id, and ARGV[1] is the one that the caller knows. If they differ, Redis has
-- lost its data, and going on would hand enrolled users a fresh draw. An id begins with its data's format.
local call = redis.call
local STAMPED = call('GET', KEYS[1])
local UPGRADING = STAMPED ~= ARGV[1]
if UPGRADING and STAMPED ~= '1' .. string.sub(ARGV[1], 2) then
  return redis.error_reply('STORELOST the store id differs')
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

-- While a backup reads the ledger and the archive, the scripts that would change them refuse.
local STILL = 'STILL a backup is being taken'
local function held_still()
  return call('EXISTS', HERE .. BACKUP_LEASE) == 1
end

