-- Replaces or deletes an experiment if nobody else has since it was read, and rings the bell.
-- Returns the new revision, 0 for a lost race, -1 if the journal's offset is not the stretch's start, or the key
-- of an experiment whose layer range overlaps.
-- ARGV: key, old token, new token, document ('' to delete), layer claim as JSON or '', whether to check that,
-- generation, history entry or '', epoch number, epoch, the time of a deletion; the journal's segment or '',
-- start and end; and for the log, each batch's field and the batch.
local key, old_token, token, document, claim, checks_layer, generation = unpack(ARGV, 2, 8)
local entry, epoch_number, epoch, deleted_at, segment, start, finish = unpack(ARGV, 9, 15)
local own, FIRST_BATCH = 'x:' .. generation .. ':', 16
if (call('HGET', HERE .. 'tokens', key) or '') ~= old_token then return 0 end
if segment ~= '' and offset_of(segment) ~= start then return -1 end

if checks_layer == '1' and claim ~= '' and claim ~= call('HGET', HERE .. 'layers', key) then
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
  call('ZADD', HERE .. 'deleted', whole(clock()), own)
  call('HSET', HERE .. 'tombstones', generation, deleted_at, 'key:' .. key, deleted_at)
else
  call('HSET', HERE .. 'experiments', key, document)
  call('HSET', HERE .. 'tokens', key, token)
  call('HSET', HERE .. own .. 'epochs', epoch_number, epoch)
  if entry ~= '' then call('RPUSH', HERE .. own .. 'history', entry) end
end
if claim == '' then call('HDEL', HERE .. 'layers', key) else call('HSET', HERE .. 'layers', key, claim) end
if log_is_open() then append_stretch(FIRST_BATCH, segment, start, finish) end

local revision = call('HINCRBY', HERE .. 'catalog', 'revision', 1)
call('HSET', HERE .. 'catalog', 'token', token)
call('XADD', HERE .. 'bell', 'MAXLEN', 1, whole(revision) .. '-0', 'key', key)
return revision
