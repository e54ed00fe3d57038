-- Runs commands together. ARGV: for each, its length and then its words.
local replies, at = {}, 2
while ARGV[at] do
  local last = at + ARGV[at]
  replies[#replies + 1] = call(unpack(ARGV, at + 1, last))
  at = last + 1
end
return replies
