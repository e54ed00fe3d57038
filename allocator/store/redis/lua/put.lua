-- Stores all of a request's events or none. Returns 'stored', 'busy' or 'full'.
-- ARGV: most fresh events, most bytes, arrival, tallies, a JSON array of notes on refused events; then id
-- and batch, repeated.
if ARGV[7] then
  local fresh, bytes = unpack(call('HMGET', STATE, 'fresh', 'bytes'))
  if tonumber(bytes or 0) > tonumber(ARGV[3]) then return 'full' end
  if tonumber(fresh or 0) > tonumber(ARGV[2]) then return 'busy' end
end
for at = 7, #ARGV, 2 do store('fresh', ARGV[at], ARGV[4], ARGV[at + 1]) end
tally(ARGV[5])
local notes = cjson.decode(ARGV[6])
if #notes > 0 then
  call('LPUSH', HERE .. 'inbox:refused', unpack(notes))
  call('LTRIM', HERE .. 'inbox:refused', 0, 99)
end
return 'stored'
