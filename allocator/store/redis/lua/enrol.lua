-- Enters logged answers in the ledger, and returns how many units this moved to another cell. A unit's earliest
-- answer stands, as in the reports, so neither the order of calls nor their repetition matters.
-- A row is the time of enrolment (6 bytes) and the cell (5). A claim's row has no time, and gives way.
-- ARGV: book, expiry, and rows of digest (8) and row (11); repeated.
local moved = 0
for job = 2, #ARGV, 3 do
  local locate, rows = open_table(ARGV[job] .. 'u', ARGV[job + 1]), ARGV[job + 2]
  for at = 1, #rows, 19 do
    local digest = sub(rows, at, at + 7)
    local key, part = locate(digest)
    local row = sub(rows, at + 8, at + 18)
    local old = call('HGET', key, digest)
    local old_time = old and struct.unpack('>I6', old) or 0
    if old_time == 0 then note_added(part, key) end
    if old_time == 0 or struct.unpack('>I6', row) < old_time then
      call('HSET', key, digest, row)
      if old and sub(old, 7) ~= sub(row, 7) then moved = moved + 1 end
    end
  end
end
close_tables()
return moved
