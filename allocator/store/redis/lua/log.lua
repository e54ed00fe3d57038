-- The log's stream holds numbered batches. An entry's one field is named for the batch's kind.
local LOG_STATE = HERE .. 'log:state'

-- What an upgrade carries over must come first in the log.
local function log_is_open()
  return not UPGRADING or call('HGET', LOG_STATE, 'upgraded_at')
end

local function append(field, batch)
  local number = call('HINCRBY', LOG_STATE, 'last', 1)
  call('XADD', HERE .. 'log', whole(number) .. '-0', field, batch)
  call('HINCRBY', LOG_STATE, 'bytes', #batch)
  return number
end

