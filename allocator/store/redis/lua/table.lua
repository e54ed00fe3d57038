-- A table maps 8-byte digests to short values. It is many small hashes, which Redis packs tightly, and it
-- grows by linear hashing: one bucket after another splits FANOUT ways, to keep an average of LOAD in
-- each. Its shape follows from its count alone. A digest's last byte picks the shard, its first three
-- the bucket.
local FANOUT, LOAD = 4, 16
local byte, sub, format = string.byte, string.sub, string.format
local opened = {}

local function shape(count)
  local size = 1
  while count >= LOAD * size * FANOUT do size = size * FANOUT end
  return size, math.max(0, math.floor((count - LOAD * size) / (LOAD * (FANOUT - 1))))
end

local function open_shard(name, expires)
  local part = opened[name]
  if not part then
    local size, split = shape(tonumber(call('GET', name .. 'n') or 0))
    part = {name = name, size = size, split = split, added = 0}
    if expires ~= '0' then part.expires, part.written = expires, {} end
    opened[name] = part
  end
  return part
end

-- Returns a function from a digest to its bucket's key and its shard's part of the table. Whoever adds a
-- field raises `part.added`, and notes the key in `part.written` where that exists.
local function open_table(name, expires)
  local parts = {}
  return function(digest)
    local a, b, c, _, _, _, _, last = byte(digest, 1, 8)
    local shard = last % 16 + 1
    local part = parts[shard]
    if not part then
      part = open_shard(PREFIXES[shard] .. name, expires)
      parts[shard] = part
    end
    local hash, size = a + b * 256 + c * 65536, part.size
    local bucket = hash % size
    if bucket < part.split then bucket = hash % (size * FANOUT) end
    return format('%s%d', part.name, bucket), part
  end
end

local function note_added(part, key)
  part.added = part.added + 1
  if part.written then part.written[key] = true end
end

local function split_next(part)
  local key, wider = part.name .. part.split, part.size * FANOUT
  local entries, children = call('HGETALL', key), {}
  for at = 1, #entries, 2 do
    local a, b, c = byte(entries[at], 1, 3)
    local bucket = (a + b * 256 + c * 65536) % wider
    local child = children[bucket] or {}
    children[bucket] = child
    local length = #child
    child[length + 1], child[length + 2] = entries[at], entries[at + 1]
  end
  call('DEL', key)
  for bucket, child in pairs(children) do
    for at = 1, #child, 1000 do
      call('HSET', part.name .. bucket, unpack(child, at, math.min(at + 999, #child)))
    end
    if part.written then part.written[part.name .. bucket] = true end
  end
  part.split = part.split + 1
  if part.split == part.size then part.size, part.split = wider, 0 end
end

local function close_tables()
  for name, part in pairs(opened) do
    if part.added > 0 then
      local size, split = shape(call('INCRBY', name .. 'n', part.added))
      while part.size < size or part.split < split do split_next(part) end
      if part.written then part.written[name .. 'n'] = true end
    end
    for key in pairs(part.written or {}) do call('PEXPIREAT', key, part.expires) end
  end
end

