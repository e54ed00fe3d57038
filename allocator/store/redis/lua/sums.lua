-- A phase's sums are one hash on each route. A field is column, metric, group, slot and page; its value is
-- up to PAGE little-endian doubles, one an epoch. The field `stamp` changes whenever any other does.
if held_still() then return redis.error_reply(STILL) end
local USERS, NONZERO, TOTAL, SQUARES, DELAYS, LARGE_SQUARES = 0, 1, 2, 3, 4, 5
local PAGE = 32
local gathered = {}

local function add(sums, column, metric, group, slot, index, amount)
  local fields = gathered[sums] or {}
  gathered[sums] = fields
  local field = struct.pack('>BBBBI4', column, metric, group, slot, math.floor(index / PAGE))
  local amounts = fields[field] or {}
  fields[field] = amounts
  amounts[index % PAGE] = (amounts[index % PAGE] or 0) + amount
end

local function add_users(sums, cell, count)
  local group, slot, epoch = struct.unpack('>BBI3', cell)
  add(sums, USERS, 0, group, slot, epoch, count)
end

local function close_sums()
  for sums, fields in pairs(gathered) do
    local key = HERE .. sums
    for field, amounts in pairs(fields) do
      local page = call('HGET', key, field) or ''
      for index, amount in pairs(amounts) do
        local before = index * 8
        page = page .. string.rep('\0', before + 8 - #page)
        local sum = struct.unpack('<d', page, before + 1) + amount
        page = string.sub(page, 1, before) .. struct.pack('<d', sum) .. string.sub(page, before + 9)
      end
      call('HSET', key, field, page)
    end
    call('HINCRBY', key, 'stamp', 1)
  end
end

