-- The log's stream holds numbered batches. An entry's first field is named for the batch's kind. Its second,
-- `origin`, is a journal's segment and its offset before and after the batch. One that no journal has is given
-- a segment to itself, so that every batch is known by its origin, whatever its number.
local LOG_STATE = HERE .. 'log:state'

-- What an upgrade carries over must come first in the log.
local function log_is_open()
  return not UPGRADING or call('HGET', LOG_STATE, 'upgraded_at')
end

local function append(field, batch, origin)
  local number, now = call('HINCRBY', LOG_STATE, 'last', 1), whole(clock())
  origin = origin or ('%s-%.0f 0 1'):format(now, number)
  call('XADD', HERE .. 'log', whole(number) .. '-0', field, batch, 'origin', origin)
  call('HINCRBY', LOG_STATE, 'bytes', #batch)
  call('HSETNX', LOG_STATE, 'since', now)
  -- A node that has only the archive to go by should not miss a pause.
  if field == 'definitions' then call('HSET', LOG_STATE, 'urgent', 1) end
  return number
end

-- Appends ARGV's pairs of field and batch, from `first` on, as one stretch of a journal's segment, or of none
-- if that is ''. Only the last batch moves the offset.
local function append_stretch(first, segment, start, finish)
  if segment ~= '' then call('HSET', HERE .. 'offsets', segment, finish) end
  for at = first, #ARGV, 2 do
    local origin = table.concat({segment, start, at + 1 == #ARGV and finish or start}, ' ')
    append(ARGV[at], ARGV[at + 1], segment ~= '' and origin or nil)
  end
end

local function offset_of(segment)
  return call('HGET', HERE .. 'offsets', segment) or '0'
end

-- A cut is a run of batches that is to be one volume of the archive. Any node may write it.
local function cut(least_bytes)
  local state = call('HMGET', LOG_STATE, 'last', 'archived', 'cut', 'bytes', 'cut_bytes', 'since')
  for at = 1, #state do state[at] = tonumber(state[at] or 0) end
  local last, archived, cut_to, bytes, cut_bytes, since = unpack(state)
  local after = math.max(archived, cut_to)
  if last == after or bytes - cut_bytes < least_bytes then return end
  call('HDEL', LOG_STATE, 'since', 'urgent')
  call('HSET', LOG_STATE, 'cut', whole(last), 'cut_bytes', whole(bytes))
  local described = '{"first":%.0f,"last":%.0f,"size":%.0f,"since":%.0f,"at":%.0f}'
  call('ZADD', HERE .. 'log:cuts', whole(last), described:format(after + 1, last, bytes - cut_bytes, since, clock()))
end

