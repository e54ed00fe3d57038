-- Returns each digest's value in a table, joined, with 11 zeros where it has none.
-- ARGV: table and digests; repeated.
local NONE, values, count = string.rep('\0', 11), {}, 0
for job = 2, #ARGV, 2 do
  local locate, digests = open_table(ARGV[job], '0'), ARGV[job + 1]
  for at = 1, #digests, 8 do
    local digest = sub(digests, at, at + 7)
    count = count + 1
    values[count] = call('HGET', (locate(digest)), digest) or NONE
  end
end
return table.concat(values)
