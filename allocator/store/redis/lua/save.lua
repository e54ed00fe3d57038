-- Replaces or deletes an experiment if nobody else has since it was read, and rings the bell.
-- Returns the new revision, 0 for a lost race, or the key of an experiment whose layer range overlaps.
-- ARGV: key, old token, new token, document ('' to delete), layer claim as JSON or '', the prefix of its own
-- keys, history entry or '', epoch number, epoch, and for the log the definition ('' if it is as before)
-- and the epoch.
local key, token, document, claim, own = ARGV[2], ARGV[4], ARGV[5], ARGV[6], HERE .. ARGV[7]
if (call('HGET', HERE .. 'tokens', key) or '') ~= ARGV[3] then return 0 end

if claim ~= '' and claim ~= call('HGET', HERE .. 'layers', key) then
  local wanted, claims = cjson.decode(claim), call('HGETALL', HERE .. 'layers')
  for at = 1, #claims, 2 do
    local held = cjson.decode(claims[at + 1])
    if claims[at] ~= key and held.key == wanted.key
        and held.range[1] < wanted.range[2] and wanted.range[1] < held.range[2] then
      return claims[at]
    end
  end
end

if document == '' then
  -- Deleting first lets this through when Redis is full.
  call('HDEL', HERE .. 'experiments', key)
  call('HDEL', HERE .. 'tokens', key)
  call('ZADD', HERE .. 'deleted', whole(clock()), ARGV[7])
else
  call('HSET', HERE .. 'experiments', key, document)
  call('HSET', HERE .. 'tokens', key, token)
  if call('HGET', own .. 'epochs', ARGV[9]) ~= ARGV[10] then
    call('HSET', own .. 'epochs', ARGV[9], ARGV[10])
    if log_is_open() then append('epochs', ARGV[12]) end
  end
  if ARGV[8] ~= '' then call('RPUSH', own .. 'history', ARGV[8]) end
end
if claim == '' then call('HDEL', HERE .. 'layers', key) else call('HSET', HERE .. 'layers', key, claim) end
if ARGV[11] ~= '' and log_is_open() then append('definitions', ARGV[11]) end

local revision = call('HINCRBY', HERE .. 'catalog', 'revision', 1)
call('HSET', HERE .. 'catalog', 'token', token)
call('XADD', HERE .. 'bell', 'MAXLEN', 1, whole(revision) .. '-0', 'key', key)
return revision
