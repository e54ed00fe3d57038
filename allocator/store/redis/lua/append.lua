-- Appends a stretch of one journal to the log and moves that journal's offset, so a replay adds nothing.
-- Per-request draws have no ledger to make them count once, so they are counted here.
-- Returns the offset, which is -1 if the stream is full, and the batch's number, which is 0 if none was added.
-- ARGV: journal, from, to, batch, the stream's limit in bytes; then sums, cell and count, repeated.
local journal, batch = ARGV[2], ARGV[5]
local offset = call('HGET', HERE .. 'offsets', journal) or '0'
if offset ~= ARGV[3] then return {tonumber(offset), 0} end
if tonumber(call('HGET', HERE .. 'log:state', 'bytes') or 0) > tonumber(ARGV[6]) then return {-1, 0} end

call('HSET', HERE .. 'offsets', journal, ARGV[4])
local number = 0
if batch ~= '' then
  number = call('HINCRBY', HERE .. 'log:state', 'last', 1)
  call('XADD', HERE .. 'log', whole(number) .. '-0', 'batch', batch)
  call('HINCRBY', HERE .. 'log:state', 'bytes', #batch)
end
for at = 7, #ARGV, 3 do add_users(ARGV[at], ARGV[at + 1], tonumber(ARGV[at + 2])) end
close_sums()
return {tonumber(ARGV[4]), number}
