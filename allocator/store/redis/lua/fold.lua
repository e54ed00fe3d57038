-- Counts events in one metric each, and returns a byte for each: unmatched, matched or duplicate.
-- A unit's state is its total, its group and slot, and the delay bucket of its first event.
-- ARGV: sums, book, expiry, metric, 'value' or 'conversion', window, source, skew, events;
-- repeated. An event is digest (8), time, value, token (8, zeros if none) and its ticket's ledger row (11).
-- The source is where enrolments come from, 'ledger' or 'ticket'; or 'seen', which only looks for tokens.
local UNMATCHED, MATCHED, DUPLICATE = '\0', '\1', '\2'
local NO_TOKEN = string.rep('\0', 8)
local HOLDOUT, LARGE = 2, 2 ^ 24

local function delay_bucket(milliseconds)
  if milliseconds < 1000 then return 0 end
  local _, exponent = math.frexp(milliseconds / 1000)
  return math.min(exponent, PAGE - 1)
end

local function count(job, digest, row, delay, value)
  local _, group, slot, epoch = struct.unpack('>I6BBI3', row)
  local sums, metric = job.sums, job.metric
  local key, part = job.states(digest)
  local state, bucket = call('HGET', key, digest), delay_bucket(delay)
  local old, first = 0, nil
  if state then old, _, _, first = struct.unpack('<dBBB', state) else note_added(part, key) end

  local new = 1
  if job.summed then
    new = old + value
    -- Refunds of 0.1 and 0.2 must cancel a purchase of 0.3.
    if math.abs(new) < 1e-12 * math.abs(value) then new = 0 end
    add(sums, TOTAL, metric, group, slot, epoch, new - old)
    -- Whole multiples of LARGE are summed apart and exactly, so a huge value's refund leaves no trace.
    local large = math.floor(new * new / LARGE) - math.floor(old * old / LARGE)
    add(sums, SQUARES, metric, group, slot, epoch, new * new % LARGE - old * old % LARGE)
    if large ~= 0 then add(sums, LARGE_SQUARES, metric, group, slot, epoch, large * LARGE) end
  end
  if (old == 0) ~= (new == 0) then add(sums, NONZERO, metric, group, slot, epoch, new == 0 and -1 or 1) end
  if first and first <= bucket then
    bucket = first
  elseif group < HOLDOUT then
    if first then add(sums, DELAYS, metric, 0, slot, first, -1) end
    add(sums, DELAYS, metric, 0, slot, bucket, 1)
  end
  if new ~= old or bucket ~= first then
    call('HSET', key, digest, struct.pack('<dBBB', new, group, slot, bucket))
  end
end

local function fold(job, digest, row, time, value, token)
  local since = struct.unpack('>I6', row)
  if since == 0 or time < since - job.skew then return UNMATCHED end
  if time > since + job.window then return MATCHED end
  if token ~= NO_TOKEN then
    local key, part = job.seen(token)
    if call('HSETNX', key, token, '') == 0 then return DUPLICATE end
    note_added(part, key)
  end
  if value > 0 or (value < 0) == job.summed then count(job, digest, row, time - since, value) end
  return MATCHED
end

local statuses, done = {}, 0
for at = 2, #ARGV, 9 do
  local book, expires, metric, rows = ARGV[at + 1], ARGV[at + 2], ARGV[at + 3], ARGV[at + 8]
  local job = {
    sums = ARGV[at],
    states = open_table(book .. 'm' .. metric .. ':', expires),
    seen = open_table(book .. 'e' .. metric .. ':', expires),
    metric = tonumber(metric),
    summed = ARGV[at + 4] == 'value',
    window = tonumber(ARGV[at + 5]),
    skew = tonumber(ARGV[at + 7]),
  }
  local source = ARGV[at + 6]
  local units = source == 'ledger' and open_table(book .. 'u', expires)
  for event = 1, #rows, 43 do
    local digest, row, status = sub(rows, event, event + 7), nil, UNMATCHED
    if units then
      row = call('HGET', (units(digest)), digest)
    elseif source == 'ticket' then
      row = sub(rows, event + 32, event + 42)
    else
      local token = sub(rows, event + 24, event + 31)
      if call('HEXISTS', (job.seen(token)), token) == 1 then status = DUPLICATE end
    end
    done = done + 1
    statuses[done] = row and fold(job, digest, row, struct.unpack('<ddc8', rows, event + 8)) or status
  end
end
close_tables()
close_sums()
return table.concat(statuses)
