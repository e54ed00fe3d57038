-- Stores one piece of a phase's sums. Pieces go to the side that readers are not on, and the last one turns
-- `head`, which is the sums' version, their side and their number of pieces.
-- ARGV goes on: the key, the version, the piece's index from 1, how many there are, the piece.
local key, version, index, count = HERE .. ARGV[6], ARGV[7], ARGV[8], ARGV[9]
local old_side, old_count = string.match(call('HGET', key, 'head') or '- b 0', ' (%a) (%d+)$')
local side = old_side == 'a' and 'b' or 'a'
call('HSET', key, side .. index, version .. ARGV[10])
if index == count then
  call('HSET', key, 'head', version .. ' ' .. side .. ' ' .. count)
  for old = 1, tonumber(old_count) do call('HDEL', key, old_side .. old) end
end
return 1
