-- Enters logged answers in the ledger. Running it again changes nothing.
-- A row is the time of enrolment (6 bytes) and the cell (5). A claim's row has no time, and gives way.
-- ARGV: book, expiry, and rows of digest (8) and row (11); repeated.
if held_still() then return redis.error_reply(STILL) end
local NO_TIME = string.rep('\0', 6)
for job = 2, #ARGV, 3 do
  local locate, rows = open_table(ARGV[job] .. 'u', ARGV[job + 1]), ARGV[job + 2]
  for at = 1, #rows, 19 do
    local digest = sub(rows, at, at + 7)
    local key, part = locate(digest)
    local old = call('HGET', key, digest)
    if not old or sub(old, 1, 6) == NO_TIME then
      call('HSET', key, digest, sub(rows, at + 8, at + 18))
      note_added(part, key)
    end
  end
end
close_tables()
return 1
