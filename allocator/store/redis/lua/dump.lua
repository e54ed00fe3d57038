-- Returns the name, type and contents of each key that exists. ARGV: keys.
local found = {}
for at = 2, #ARGV do
  local key, contents = ARGV[at], nil
  local kind = call('TYPE', key).ok
  if kind == 'string' then
    contents = {call('GET', key)}
  elseif kind == 'hash' then
    contents = call('HGETALL', key)
  elseif kind == 'list' then
    contents = call('LRANGE', key, 0, -1)
  elseif kind == 'zset' then
    contents = call('ZRANGE', key, 0, -1, 'WITHSCORES')
  elseif kind ~= 'none' then
    return redis.error_reply('ERR ' .. key .. ' is a ' .. kind .. ', which a backup cannot hold')
  end
  if contents then found[#found + 1] = {key, kind, contents} end
end
return found
