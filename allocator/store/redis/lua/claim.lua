-- Returns each unit's cell, in order and joined, with zeros where it has none. A unit without one takes
-- the cell offered, unless that is zeros. A claim has no time, and counts only once its answer is logged.
-- A full or read-only Redis refuses new claims, but still tells returning users' cells. So does a ledger in
-- which an absence says nothing: one that has gone back in time, is being refilled, or has yet to be
-- backfilled, which in format 1 it never needed.
-- ARGV: the highest heartbeat that the caller has seen here; then generation, book, expiry, the key that must
-- exist or '', and rows of digest (8) and cell (5); repeated.
local NONE, REFUSED, NO_TIME = string.rep('\0', 5), string.rep('\255', 5), string.rep('\0', 6)
local cells, count = {}, 0
local is_behind = tonumber(call('HGET', HERE .. 'log:state', 'heartbeat') or 0) < tonumber(ARGV[2])
for job = 3, #ARGV, 5 do
  local generation, book, expires, required, rows = unpack(ARGV, job, job + 4)
  local locate = open_table(book .. 'u', expires)
  local is_backfilled = required == '' or UPGRADING or call('EXISTS', HERE .. required) == 1
  local complete = is_backfilled and not is_behind and not call('HGET', HERE .. 'refills', generation)
  for at = 1, #rows, 13 do
    local digest, cell = sub(rows, at, at + 7), sub(rows, at + 8, at + 12)
    local key, part = locate(digest)
    local is_offered = cell ~= NONE
    local stored = complete and is_offered and redis.pcall('HSETNX', key, digest, NO_TIME .. cell) == 1
    if not stored then
      local row = call('HGET', key, digest)
      if row then
        cell = sub(row, 7)
      elseif is_offered or not complete then
        cell = REFUSED
      end
    elseif part.written then
      part.written[key] = true
    end
    count = count + 1
    cells[count] = cell
  end
end
close_tables()
return table.concat(cells)
