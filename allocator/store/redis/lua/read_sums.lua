-- Returns a phase's head, and a piece of the sums that it names. ARGV: the key, the piece's index from 1.
local head = call('HGET', HERE .. ARGV[2], 'head')
if not head then return false end
return {head, call('HGET', HERE .. ARGV[2], string.match(head, ' (%a) ') .. ARGV[3])}
