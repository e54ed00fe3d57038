-- Enters logged answers in the ledger, and counts each unit once. Running it again changes nothing.
-- A row is the time of enrolment (6 bytes) and the cell (5).
-- ARGV: sums, book, expiry, cell, whether claims are likely, and rows of digest (8) and row (11); repeated.
for job = 2, #ARGV, 6 do
  local locate = open_table(ARGV[job + 1] .. 'u', ARGV[job + 2])
  local cell, claimed, rows = ARGV[job + 3], ARGV[job + 4] == '1', ARGV[job + 5]
  local new = 0
  for at = 1, #rows, 19 do
    local digest, row = sub(rows, at, at + 7), sub(rows, at + 8, at + 18)
    local key, part = locate(digest)
    local old = claimed and call('HGET', key, digest)
    if not old and call('HSETNX', key, digest, row) == 0 then old = call('HGET', key, digest) end
    local since = old and struct.unpack('>I6', old) or 0
    if since == 0 then
      if old then call('HSET', key, digest, row) end
      note_added(part, key)
      new = new + 1
    elseif struct.unpack('>I6', row) < since then
      -- Journals arrive in any order, and the window opens with the first answer.
      call('HSET', key, digest, sub(row, 1, 6) .. sub(old, 7))
    end
  end
  if new > 0 then add_users(ARGV[job], cell, new) end
end
close_tables()
close_sums()
return 1
